// Direct convolution, or its transpose, between channels-last tensors.
// A work-item owns a run of pixels by a run of blocks of output channels, and walks it in register tiles.
// A transposed convolution is STRIDE_Y * STRIDE_X plain ones, one for each phase: the outputs that use the same taps.
// Constants: those of register_tile.h; TARGET_TYPE; WINDOW_, STRIDE_ and DILATION_ Y and X; TRANSPOSED; BORDER,
// whether a tap can fall outside; and FLAT, whether source and target pixels correspond one to one.
#include "register_tile.h"

#define TAPS (WINDOW_Y * WINDOW_X)
#define PHASES_Y (TRANSPOSED ? STRIDE_Y : 1)
#define PHASES_X (TRANSPOSED ? STRIDE_X : 1)

typedef struct {
    const global float *source, *zeros, *weights, *bias;
    Ahead ahead;
    global TARGET_TYPE *target;
    int4 strides;       // of the source: image, channel, row, column
    int2 source_size;   // pairs are (x, y)
    int2 target_size, lattice, phase, pad;
    int target_pitch, outputs, depth, channel;
} Block;

INLINE bool inside(int y, int x, int2 size) { return (uint)y < (uint)size.y && (uint)x < (uint)size.x; }

// Each pixel's first tap as a row, a column and an offset in the source, and its index in the target or -1.
INLINE void locate(const Block *block, const int count, int first, int ys[PIXELS], int xs[PIXELS], long offsets[PIXELS],
                   int pixels[PIXELS]) {
    int x = (uint)first % block->lattice.x, y = (uint)first / block->lattice.x;
    int image = (uint)y / block->lattice.y;
    y -= image * block->lattice.y;
    EACH_PIXEL(p) {
        ys[p] = TRANSPOSED ? y : y * STRIDE_Y - block->pad.y;
        xs[p] = TRANSPOSED ? x : x * STRIDE_X - block->pad.x;
        offsets[p] = image * block->strides.s0 + (long)ys[p] * block->strides.s2 + (long)xs[p] * block->strides.s3;
        pixels[p] = first + p;
#if TRANSPOSED
        const int row = y * STRIDE_Y + block->phase.y, column = x * STRIDE_X + block->phase.x;
        const int2 size = block->target_size;
        pixels[p] = inside(row, column, size) ? (image * size.y + row) * size.x + column : -1;
#endif
        if (++x == block->lattice.x) {
            x = 0;
            if (++y == block->lattice.y) y = 0, ++image;
        }
    }
}

// How far a tap lies from the pixel's own position in the source, or INT_MIN if it serves another phase.
INLINE int tap_shift(int tap, int dilation, int stride, int phase, int pad) {
    const int spread = phase + pad - tap * dilation;
    return !TRANSPOSED ? tap * dilation : spread % stride ? INT_MIN : spread / stride;
}

INLINE void sum_window(vec sums[PIXELS][VECTORS], const int count, Block *block, const int ys[PIXELS],
                       const int xs[PIXELS], const long offsets[PIXELS]) {
    _Pragma("nounroll") for (int tap_y = 0; tap_y < WINDOW_Y; ++tap_y) {
        const int dy = tap_shift(tap_y, DILATION_Y, STRIDE_Y, block->phase.y, block->pad.y);
        if (dy == INT_MIN) continue;
        _Pragma("nounroll") for (int tap_x = 0; tap_x < WINDOW_X; ++tap_x) {
            const int dx = tap_shift(tap_x, DILATION_X, STRIDE_X, block->phase.x, block->pad.x);
            if (dx == INT_MIN) continue;
            const global float *tap = block->source + (long)dy * block->strides.s2 + (long)dx * block->strides.s3;
            const global float *rows[PIXELS];
            EACH_PIXEL(p) {
                const bool exists = !BORDER || inside(ys[p] + dy, xs[p] + dx, block->source_size);
                rows[p] = exists ? tap + offsets[p] : block->zeros;
            }
            const global float *weights = block->weights + (tap_y * WINDOW_X + tap_x) * block->depth * BLOCK;
            accumulate(sums, count, rows, weights, block->depth, &block->ahead);
        }
    }
}

INLINE void tile(Block *block, const int count, int first EPILOGUE_PARAMS) {
    vec sums[PIXELS][VECTORS];
    EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] = LOAD_ALIGNED(float, WIDTH, block->bias + block->channel + v * WIDTH);
    int pixels[PIXELS];
#if FLAT
    const global float *rows[PIXELS];
    EACH_PIXEL(p) rows[p] = block->source + (long)(pixels[p] = first + p) * block->strides.s3;
    accumulate(sums, count, rows, block->weights, block->depth, &block->ahead);
#else
    int ys[PIXELS], xs[PIXELS];
    long offsets[PIXELS];
    locate(block, count, first, ys, xs, offsets, pixels);
    sum_window(sums, count, block, ys, xs, offsets);
#endif
    EACH_VECTOR(v) {
        const int channel = block->channel + v * WIDTH;
        if (v == 0 || channel < block->outputs) EACH_PIXEL(p) if (!TRANSPOSED || pixels[p] >= 0) {
            global TARGET_TYPE *place = block->target + (long)pixels[p] * block->target_pitch + channel;
            STORE_ALIGNED(TARGET_TYPE, WIDTH, EPILOGUE(sums[p][v], pixels[p], channel), place);
        }
    }
}

// `share` is a work-item's pixels and blocks, `group` a group's outputs and inputs, and `depth` the inputs that one
// block reads. `zeros` holds that many.
CPU_KERNEL void convolution(TENSOR(const float, source), int4 source_shape, int4 source_strides,
                            TENSOR(TARGET_TYPE, target), int4 target_shape, int target_pitch,
                            TENSOR(const float, weights), TENSOR(const float, bias), TENSOR(const float, zeros),
                            int2 pad, int2 group, int depth, int2 share EPILOGUE_PARAMS) {
    const int phase = get_global_id(2);
    Block block = {
        .zeros = zeros, .bias = bias, .target = target + target_offset, .strides = source_strides,
        .source_size = source_shape.s32, .target_size = target_shape.s32, .pad = pad.s10,
        .lattice = (int2)(CEIL_DIV(target_shape.s3, PHASES_X), CEIL_DIV(target_shape.s2, PHASES_Y)),
        .phase = (int2)(phase % PHASES_X, phase / PHASES_X),
        .target_pitch = target_pitch, .outputs = target_shape.s1, .depth = depth,
    };
    const int pixel_count = target_shape.s0 * block.lattice.x * block.lattice.y;
    const int begin = get_global_id(1) * share.x, end = min(begin + share.x, pixel_count);
    const int first_block = get_global_id(0) * share.y;
    const long block_size = (long)TAPS * depth * BLOCK;
    block.ahead.end = weights + CEIL_DIV(block.outputs, BLOCK) * block_size;
    block.ahead.pace = pace_for(end - begin);

    for (int index = first_block; index < first_block + share.y && index * BLOCK < block.outputs; ++index) {
        block.channel = index * BLOCK;
        block.source = source + source_offset + min(block.channel / group.x * group.y, source_shape.s1 - depth);
        block.weights = weights + index * block_size;
        block.ahead.next = block.weights + block_size;
        int first = begin;
        for (; first + PIXELS <= end; first += PIXELS) tile(&block, PIXELS, first EPILOGUE_ARGS);
        for (; first + FEW_PIXELS <= end; first += FEW_PIXELS) tile(&block, FEW_PIXELS, first EPILOGUE_ARGS);
        for (; first < end; ++first) tile(&block, 1, first EPILOGUE_ARGS);
    }
}
