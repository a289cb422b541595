// 3x3 convolution at stride 1 by Winograd's method, between channels-last tensors: each TILE x TILE outputs take
// (TILE + 2)^2 multiplications for a pair of channels, not 9 TILE^2. With dilation, a tile's pixels lie that far apart.
// A work-item owns a run of tiles by a run of blocks of output channels. It takes a chunk of tiles through all three
// steps in its own scratch space, which stays in the cache.
// Constants: those of register_tile.h; TARGET_TYPE; TILE (2 or 4); DILATION_Y and _X; and for TILE 4, NEAR and FAR,
// which with their negatives, 0 and infinity are the interpolation points.
#include "register_tile.h"

#define SIDE (TILE + 2)
#define POINTS (SIDE * SIDE)
#define EACH_LINE(i) UNROLL for (int i = 0; i < SIDE; ++i)

// Both transforms work in place on the entries of `m` that lie `step` apart.
#if TILE == 4
INLINE void forward_line(vec *m, const int step) {
    const vec d0 = m[0], d1 = m[step], d2 = m[2 * step], d3 = m[3 * step], d4 = m[4 * step], d5 = m[5 * step];
    const float near2 = NEAR * NEAR, far2 = FAR * FAR;
    const vec near_even = d4 - far2 * d2, near_odd = d3 - far2 * d1;
    const vec far_even = d4 - near2 * d2, far_odd = d3 - near2 * d1;
    m[0] = (near2 * far2) * d0 + (d4 - (near2 + far2) * d2);
    m[step] = near_even + NEAR * near_odd;
    m[2 * step] = near_even - NEAR * near_odd;
    m[3 * step] = far_even + FAR * far_odd;
    m[4 * step] = far_even - FAR * far_odd;
    m[5 * step] = (near2 * far2) * d1 + (d5 - (near2 + far2) * d3);
}

INLINE void backward_line(vec *m, const int step) {
    const vec near_sum = m[step] + m[2 * step], near_gap = m[step] - m[2 * step];
    const vec far_sum = m[3 * step] + m[4 * step], far_gap = m[3 * step] - m[4 * step];
    m[0] += near_sum + far_sum;
    m[step] = NEAR * near_gap + FAR * far_gap;
    m[2 * step] = (NEAR * NEAR) * near_sum + (FAR * FAR) * far_sum;
    m[3 * step] = (NEAR * NEAR * NEAR) * near_gap + ((FAR * FAR * FAR) * far_gap + m[5 * step]);
}
#else
INLINE void forward_line(vec *m, const int step) {
    const vec d0 = m[0], d1 = m[step], d2 = m[2 * step], d3 = m[3 * step];
    m[0] = d2 - d0;
    m[step] = d2 + d1;
    m[2 * step] = d2 - d1;
    m[3 * step] = d3 - d1;
}

INLINE void backward_line(vec *m, const int step) {
    m[0] += m[step] + m[2 * step];
    m[step] += m[3 * step] - m[2 * step];
}
#endif

// The column, row and image of a tile's first output. `grid` counts tiles along x and y.
INLINE int3 tile_corner(uint tile, int2 grid) {
    const int x = tile % grid.x, y = tile / grid.x % grid.y;
    return (int3)(x / DILATION_X * (TILE * DILATION_X) + x % DILATION_X,
                  y / DILATION_Y * (TILE * DILATION_Y) + y % DILATION_Y, tile / grid.x / grid.y);
}

// One tile of the source, all channels, to `spectrum`, where points lie `point_step` apart.
INLINE void transform_source(const global float *source, int4 shape, long pitch, int3 corner, global float *spectrum,
                             long point_step, const bool checked) {
    source += ((long)(corner.z * shape.s2 + corner.y) * shape.s3 + corner.x) * pitch;
    const long row_step = DILATION_Y * shape.s3 * pitch, column_step = DILATION_X * pitch;
    _Pragma("nounroll") for (int channel = 0; channel < shape.s1; channel += WIDTH) {
        vec m[POINTS];
        EACH_LINE(y) {
            const bool row_exists = (uint)(corner.y + y * DILATION_Y) < (uint)shape.s2;
            EACH_LINE(x) {
                const bool exists = !checked || (row_exists && (uint)(corner.x + x * DILATION_X) < (uint)shape.s3);
                const global float *cell = source + y * row_step + x * column_step + channel;
                m[y * SIDE + x] = exists ? LOAD_ALIGNED(float, WIDTH, cell) : (vec)0.0f;
            }
            forward_line(m + y * SIDE, 1);
        }
        EACH_LINE(x) {
            forward_line(m + x, SIDE);
            EACH_LINE(y) STORE_ALIGNED(float, WIDTH, m[y * SIDE + x], spectrum + (y * SIDE + x) * point_step + channel);
        }
    }
}

// For one point: `count` tiles of the spectrum times the weights. Products lie as tile x vector x point x WIDTH.
INLINE void multiply(const int count, const global float *spectrum, long pitch, int depth, const global float *weights,
                     global float *products, Ahead *ahead) {
    vec sums[PIXELS][VECTORS];
    const global float *rows[PIXELS];
    EACH_PIXEL(p) {
        rows[p] = spectrum + p * pitch;
        EACH_VECTOR(v) sums[p][v] = 0.0f;
    }
    accumulate(sums, count, rows, weights, depth, ahead);
    EACH_PIXEL(p) EACH_VECTOR(v)
        STORE_ALIGNED(float, WIDTH, sums[p][v], products + (p * VECTORS + v) * (POINTS + 1) * WIDTH);
}

INLINE void transform_products(const global float *products, vec bias, int channel, int3 corner,
                               global TARGET_TYPE *target, int4 shape, long pitch EPILOGUE_PARAMS) {
    vec m[POINTS];
    EACH_LINE(y) {
        EACH_LINE(x) m[y * SIDE + x] = LOAD_ALIGNED(float, WIDTH, products + (y * SIDE + x) * WIDTH);
        backward_line(m + y * SIDE, 1);
    }
    UNROLL for (int x = 0; x < TILE; ++x) {
        const int column = corner.x + x * DILATION_X;
        if (column >= shape.s3) break;
        backward_line(m + x, SIDE);
        UNROLL for (int y = 0; y < TILE; ++y) if (corner.y + y * DILATION_Y < shape.s2) {
            const int pixel = (corner.z * shape.s2 + corner.y + y * DILATION_Y) * shape.s3 + column;
            const vec result = EPILOGUE(m[y * SIDE + x] + bias, pixel, channel);
            STORE_ALIGNED(TARGET_TYPE, WIDTH, result, target + pixel * pitch + channel);
        }
    }
}

// `share` is a work-item's tiles and blocks. Weights are packed as block x point x depth x BLOCK.
CPU_KERNEL void winograd(TENSOR(const float, source), int4 source_shape, int source_pitch, TENSOR(TARGET_TYPE, target),
                         int4 target_shape, int target_pitch, TENSOR(const float, weights), TENSOR(const float, bias),
                         TENSOR(float, scratch), int scratch_size, int spectrum_pitch, int2 pad, int2 grid, int chunk,
                         int2 share EPILOGUE_PARAMS) {
    const int depth = source_shape.s1, outputs = target_shape.s1;
    // One vector more, here and in the products, keeps the tiles of one point out of each other's cache sets.
    const long tile_step = POINTS * spectrum_pitch + WIDTH, product_step = (POINTS + 1) * WIDTH;
    global float *spectrum = scratch + (get_global_id(1) * get_global_size(0) + get_global_id(0)) * scratch_size;
    global float *products = spectrum + chunk * tile_step;
    const int begin = get_global_id(1) * share.x, end = min(begin + share.x, target_shape.s0 * grid.x * grid.y);
    const int first_block = get_global_id(0) * share.y;

    for (int first = begin; first < end; first += chunk) {
        const int tiles = min(chunk, end - first);
        for (int tile = 0; tile < tiles; ++tile) {
            const int3 corner = tile_corner(first + tile, grid) - (int3)(pad.s1, pad.s0, 0);
            const bool interior = corner.x >= 0 && corner.x + (SIDE - 1) * DILATION_X < source_shape.s3 &&
                                  corner.y >= 0 && corner.y + (SIDE - 1) * DILATION_Y < source_shape.s2;
            const global float *cells = source + source_offset;
            global float *place = spectrum + tile * tile_step;
            if (interior) transform_source(cells, source_shape, source_pitch, corner, place, spectrum_pitch, false);
            else transform_source(cells, source_shape, source_pitch, corner, place, spectrum_pitch, true);
        }
        Ahead ahead = {.end = weights + (long)CEIL_DIV(outputs, BLOCK) * POINTS * depth * BLOCK, .pace = pace_for(tiles)};
        for (int block = first_block; block < first_block + share.y && block * BLOCK < outputs; ++block) {
            for (int point = 0; point < POINTS; ++point) {
                const global float *factors = weights + (long)(block * POINTS + point) * depth * BLOCK;
                ahead.next = factors + depth * BLOCK;
#define MULTIPLY(count) multiply(count, spectrum + tile * tile_step + point * spectrum_pitch, tile_step, depth, \
                                 factors, products + tile * VECTORS * product_step + point * WIDTH, &ahead)
                int tile = 0;
                for (; tile + PIXELS <= tiles; tile += PIXELS) MULTIPLY(PIXELS);
                for (; tile + FEW_PIXELS <= tiles; tile += FEW_PIXELS) MULTIPLY(FEW_PIXELS);
                for (; tile < tiles; ++tile) MULTIPLY(1);
            }
            for (int tile = 0; tile < tiles; ++tile) {
                const int3 corner = tile_corner(first + tile, grid);
                _Pragma("nounroll") for (int v = 0; v < VECTORS && block * BLOCK + v * WIDTH < outputs; ++v) {
                    const int channel = block * BLOCK + v * WIDTH;
                    transform_products(products + (tile * VECTORS + v) * product_step,
                                       LOAD_ALIGNED(float, WIDTH, bias + channel), channel, corner,
                                       target + target_offset, target_shape, target_pitch EPILOGUE_ARGS);
                }
            }
        }
    }
}
