// 3x3 convolution at stride 1 by Winograd's method, between channels-last tensors: each TILE x TILE outputs take
// (TILE + 2)^2 multiplications for a pair of channels, not 9 TILE^2. With dilation, a tile's pixels lie that far apart.
// A work-item owns a run of tiles by a run of blocks of output channels. It takes a chunk of tiles through all three
// steps in its own scratch space, which stays in the cache.
// Constants: those of register_tile.h; TARGET_TYPE; TILE (2 or 4); and for TILE 4, NEAR and FAR, which with their
// negatives, 0 and infinity are the interpolation points.
#include "indices.h"
#include "register_tile.h"

#define SIDE (TILE + 2)
#define POINTS (SIDE * SIDE)
#define EACH_POINT(i) UNROLL for (int i = 0; i < SIDE; ++i)
// A tile outgrows the registers anyway, so its lines are a loop, which is as quick and compiles sooner.
#define EACH_LINE(i, count) _Pragma("nounroll") for (int i = 0; i < count; ++i)

// Both transforms work in place on one line.
#if TILE == 4
INLINE void forward_line(vec m[SIDE]) {
    const vec d0 = m[0], d1 = m[1], d2 = m[2], d3 = m[3], d4 = m[4], d5 = m[5];
    const float near2 = NEAR * NEAR, far2 = FAR * FAR;
    const vec near_even = d4 - far2 * d2, near_odd = d3 - far2 * d1;
    const vec far_even = d4 - near2 * d2, far_odd = d3 - near2 * d1;
    m[0] = (near2 * far2) * d0 + (d4 - (near2 + far2) * d2);
    m[1] = near_even + NEAR * near_odd;
    m[2] = near_even - NEAR * near_odd;
    m[3] = far_even + FAR * far_odd;
    m[4] = far_even - FAR * far_odd;
    m[5] = (near2 * far2) * d1 + (d5 - (near2 + far2) * d3);
}

INLINE void backward_line(vec m[SIDE]) {
    const vec near_sum = m[1] + m[2], near_gap = m[1] - m[2];
    const vec far_sum = m[3] + m[4], far_gap = m[3] - m[4];
    m[0] += near_sum + far_sum;
    m[1] = NEAR * near_gap + FAR * far_gap;
    m[2] = (NEAR * NEAR) * near_sum + (FAR * FAR) * far_sum;
    m[3] = (NEAR * NEAR * NEAR) * near_gap + ((FAR * FAR * FAR) * far_gap + m[5]);
}
#else
INLINE void forward_line(vec m[SIDE]) {
    const vec d0 = m[0], d1 = m[1], d2 = m[2], d3 = m[3];
    m[0] = d2 - d0;
    m[1] = d2 + d1;
    m[2] = d2 - d1;
    m[3] = d3 - d1;
}

INLINE void backward_line(vec m[SIDE]) {
    m[0] += m[1] + m[2];
    m[1] += m[3] - m[2];
}
#endif

// The column, row and image of a tile's first output. `grid` counts tiles, and pairs are (x, y).
INLINE int3 tile_corner(uint tile, int2 grid, int2 dilation) {
    uint x = take_digit(&tile, grid.x), y = take_digit(&tile, grid.y);
    const int2 phase = (int2)(take_digit(&x, dilation.x), take_digit(&y, dilation.y));
    return (int3)((int2)(x, y) * TILE * dilation + phase, tile);
}

// One tile of the source, all channels, to `spectrum`, where points lie `point_step` apart.
NOINLINE void transform_source(const global float *source, int4 shape, long pitch, int3 corner, int2 dilation,
                               global float *spectrum, long point_step) {
    const bool checked = corner.x < 0 || corner.x + (SIDE - 1) * dilation.x >= shape.s3;
    source += ((long)(corner.z * shape.s2 + corner.y) * shape.s3 + corner.x) * pitch;
    const long row_step = dilation.y * shape.s3 * pitch, column_step = dilation.x * pitch;
    _Pragma("nounroll") for (int channel = 0; channel < shape.s1; channel += WIDTH) {
        vec columns[SIDE][SIDE], line[SIDE];
        EACH_LINE(y, SIDE) {
            const bool row_exists = (uint)(corner.y + y * dilation.y) < (uint)shape.s2;
            const global float *row = source + y * row_step + channel;
            if (row_exists && !checked) EACH_POINT(x) line[x] = LOAD_ALIGNED(float, WIDTH, row + x * column_step);
            else EACH_POINT(x) {
                const bool exists = row_exists && (uint)(corner.x + x * dilation.x) < (uint)shape.s3;
                line[x] = exists ? LOAD_ALIGNED(float, WIDTH, row + x * column_step) : (vec)0.0f;
            }
            forward_line(line);
            EACH_POINT(x) columns[x][y] = line[x];
        }
        EACH_LINE(x, SIDE) {
            EACH_POINT(y) line[y] = columns[x][y];
            forward_line(line);
            EACH_POINT(y) STORE_ALIGNED(float, WIDTH, line[y], spectrum + (y * SIDE + x) * point_step + channel);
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

NOINLINE void transform_products(const global float *products, vec bias, int channel, int3 corner, int2 dilation,
                                 global TARGET_TYPE *target, int4 shape, long pitch EPILOGUE_PARAMS) {
    vec columns[TILE][SIDE], line[SIDE];
    EACH_LINE(y, SIDE) {
        EACH_POINT(x) line[x] = LOAD_ALIGNED(float, WIDTH, products + (y * SIDE + x) * WIDTH);
        backward_line(line);
        UNROLL for (int x = 0; x < TILE; ++x) columns[x][y] = line[x];
    }
    EACH_LINE(x, TILE) {
        const int column = corner.x + x * dilation.x;
        if (column >= shape.s3) break;
        EACH_POINT(y) line[y] = columns[x][y];
        backward_line(line);
        UNROLL for (int y = 0; y < TILE; ++y) if (corner.y + y * dilation.y < shape.s2) {
            const int pixel = (corner.z * shape.s2 + corner.y + y * dilation.y) * shape.s3 + column;
            const vec result = EPILOGUE(line[y] + bias, pixel, channel);
            STORE_ALIGNED(TARGET_TYPE, WIDTH, result, target + pixel * pitch + channel);
        }
    }
}

// `share` is a work-item's tiles and blocks. Weights are packed as block x point x depth x BLOCK.
CPU_KERNEL void winograd(TENSOR(const float, source), int4 source_shape, int source_pitch, TENSOR(TARGET_TYPE, target),
                         int4 target_shape, int target_pitch, TENSOR(const float, weights), TENSOR(const float, bias),
                         TENSOR(float, scratch), int scratch_size, int spectrum_pitch, int2 pad, int2 dilation,
                         int2 grid, int chunk, int2 share EPILOGUE_PARAMS) {
    const int depth = source_shape.s1, outputs = target_shape.s1;
    // One vector more, here and in the products, keeps the tiles of one point out of each other's cache sets.
    const long tile_step = POINTS * spectrum_pitch + WIDTH, product_step = (POINTS + 1) * WIDTH;
    global float *spectrum = scratch + (get_global_id(1) * get_global_size(0) + get_global_id(0)) * scratch_size;
    global float *products = spectrum + chunk * tile_step;
    const int begin = get_global_id(1) * share.x, end = min(begin + share.x, target_shape.s0 * grid.x * grid.y);
    const int first_block = get_global_id(0) * share.y;
    const global float *weights_end = weights + (long)CEIL_DIV(outputs, BLOCK) * POINTS * depth * BLOCK;

    for (int first = begin; first < end; first += chunk) {
        const int tiles = min(chunk, end - first);
        for (int tile = 0; tile < tiles; ++tile) {
            const int3 corner = tile_corner(first + tile, grid, dilation) - (int3)(pad.s1, pad.s0, 0);
            transform_source(source + source_offset, source_shape, source_pitch, corner, dilation,
                             spectrum + tile * tile_step, spectrum_pitch);
        }
        Ahead ahead = {.end = weights_end, .pace = pace_for(tiles)};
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
                const int3 corner = tile_corner(first + tile, grid, dilation);
                _Pragma("nounroll") for (int v = 0; v < VECTORS && block * BLOCK + v * WIDTH < outputs; ++v) {
                    const int channel = block * BLOCK + v * WIDTH;
                    transform_products(products + (tile * VECTORS + v) * product_step,
                                       LOAD_ALIGNED(float, WIDTH, bias + channel), channel, corner, dilation,
                                       target + target_offset, target_shape, target_pitch EPILOGUE_ARGS);
                }
            }
        }
    }
}
