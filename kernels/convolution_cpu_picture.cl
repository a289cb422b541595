// A net's first convolution: a few channels with any strides, into a channels-last target.
// A work-item owns a run of output rows. It copies what a SEGMENT of a row reads into a zero-padded patch, where
// every tap of every pixel then lies at a constant offset.
// Constants: those of register_tile.h; TARGET_TYPE; DEPTH; SEGMENT; WINDOW_, STRIDE_ and DILATION_ Y and X.
#include "register_tile.h"

#define SPAN ((SEGMENT - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1)
#define LINE (CEIL_DIV(SPAN, WIDTH) * WIDTH)
typedef vec __attribute__((aligned(4))) loose_vec;

// Columns `left` to `left + span` of one row of one channel. `width` is 0 if there is no such row.
NOINLINE void fill_line(float *line, const global float *row, int step, int left, int span, int width) {
    const int begin = clamp(-left, 0, span), end = clamp(width - left, begin, span);
    if (begin > 0) for (int i = 0; i < begin; i += WIDTH) *(vec *)(line + i) = 0.0f;
    if (end < span) for (int i = end / WIDTH * WIDTH; i < span; i += WIDTH) *(vec *)(line + i) = 0.0f;
    if (step == 1 && end - begin >= WIDTH) {
        for (int i = begin; i < end - WIDTH; i += WIDTH) *(loose_vec *)(line + i) = LOAD(float, WIDTH, row + left + i);
        *(loose_vec *)(line + end - WIDTH) = LOAD(float, WIDTH, row + left + end - WIDTH);
    } else {
        for (int i = begin; i < end; ++i) line[i] = row[(left + i) * step];
    }
}

// Weights are packed as block x height x width x DEPTH x BLOCK.
INLINE void sum_window(vec sums[PIXELS][VECTORS], const float *patch, const global float *weights) {
    const int count = PIXELS;
    _Pragma("nounroll") for (int y = 0; y < WINDOW_Y; ++y, patch += DEPTH * LINE)
        _Pragma("nounroll") for (int x = 0; x < WINDOW_X; ++x)
            UNROLL for (int c = 0; c < DEPTH; ++c, weights += BLOCK)
                MULTIPLY_ADD(patch[c * LINE + x * DILATION_X + p * STRIDE_X], weights);
}

CPU_KERNEL void picture(TENSOR(const float, source), int4 source_shape, int4 source_strides,
                        TENSOR(TARGET_TYPE, target), int4 target_shape, int target_pitch, TENSOR(const float, weights),
                        TENSOR(const float, bias), int2 pad, int rows_per_item EPILOGUE_PARAMS) {
    vec storage[WINDOW_Y * DEPTH * LINE / WIDTH];
    float *patch = (float *)storage;
    const int outputs = target_shape.s1, columns = target_shape.s3, count = PIXELS;
    const int begin = get_global_id(0) * rows_per_item;
    const int end = min(begin + rows_per_item, target_shape.s0 * target_shape.s2);
    for (int row = begin; row < end; ++row) {
        const global float *image = source + source_offset + row / target_shape.s2 * source_strides.s0;
        const int top = row % target_shape.s2 * STRIDE_Y - pad.s0;
        for (int first = 0; first < columns; first += SEGMENT) {
            const int length = min(SEGMENT, columns - first);
            const int span = SPAN - (SEGMENT - length) / PIXELS * PIXELS * STRIDE_X;
            _Pragma("nounroll") for (int line = 0; line < WINDOW_Y * DEPTH; ++line) {
                const int y = top + line / DEPTH * DILATION_Y;
                fill_line(patch + line * LINE, image + line % DEPTH * source_strides.s1 + (long)y * source_strides.s2,
                          source_strides.s3, first * STRIDE_X - pad.s1, span,
                          (uint)y < (uint)source_shape.s2 ? source_shape.s3 : 0);
            }
            for (int block = 0; block < outputs; block += BLOCK)
                for (int x = 0; x < length; x += PIXELS) {
                    vec sums[PIXELS][VECTORS];
                    EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] = LOAD_ALIGNED(float, WIDTH, bias + block + v * WIDTH);
                    sum_window(sums, patch + x * STRIDE_X, weights + block * (WINDOW_Y * WINDOW_X * DEPTH));
                    EACH_PIXEL(p) if (x + p < length) EACH_VECTOR(v) if (v == 0 || block + v * WIDTH < outputs) {
                        const int pixel = row * columns + first + x + p, channel = block + v * WIDTH;
                        global TARGET_TYPE *place = target + target_offset + (long)pixel * target_pitch + channel;
                        STORE_ALIGNED(TARGET_TYPE, WIDTH, EPILOGUE(sums[p][v], pixel, channel), place);
                    }
                }
        }
    }
}
