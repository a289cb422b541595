// A net's first convolution: a few channels with any strides, into a channels-last target.
// A work-item owns a run of output rows. It copies what a SEGMENT of a row reads into a zero-padded patch, where
// every tap of every pixel then lies at a constant offset.
// A POOL_SIDE adds a MAX pooling. A work-item then owns rows of the pooled tensor, and the target is only a ring of
// one window's rows for each work-item, which stays in the cache.
// Constants: those of register_tile.h; TARGET_TYPE; DEPTH; SEGMENT; WINDOW_, STRIDE_ and DILATION_ Y and X; POOL_SIDE.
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

#define CONVOLUTION_PARAMS                                                                            \
    TENSOR(const float, source), int4 source_shape, int4 source_strides, TENSOR(TARGET_TYPE, target), \
    int4 target_shape, int target_pitch, TENSOR(const float, weights), TENSOR(const float, bias), int2 pad
#define CONVOLUTION_ARGS                                                                                    \
    source, source_offset, source_shape, source_strides, target, target_offset, target_shape, target_pitch, \
    weights, weights_offset, bias, bias_offset, pad

// Row `row` of the batch's results, stored as row `place` of the target.
INLINE void convolve_row(int row, int place, CONVOLUTION_PARAMS EPILOGUE_PARAMS) {
    vec storage[WINDOW_Y * DEPTH * LINE / WIDTH];
    float *patch = (float *)storage;
    const int outputs = target_shape.s1, columns = target_shape.s3, count = PIXELS;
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
        global TARGET_TYPE *results = target + target_offset + ((long)place * columns + first) * target_pitch;
        for (int block = 0; block < outputs; block += BLOCK)
            for (int x = 0; x < length; x += PIXELS) {
                vec sums[PIXELS][VECTORS];
                EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] = LOAD_ALIGNED(float, WIDTH, bias + block + v * WIDTH);
                sum_window(sums, patch + x * STRIDE_X, weights + block * (WINDOW_Y * WINDOW_X * DEPTH));
                EACH_PIXEL(p) if (x + p < length) EACH_VECTOR(v) if (v == 0 || block + v * WIDTH < outputs) {
                    const int pixel = row * columns + first + x + p, channel = block + v * WIDTH;
                    const vec result = EPILOGUE(sums[p][v], pixel, channel);
                    STORE_ALIGNED(TARGET_TYPE, WIDTH, result, results + (long)(x + p) * target_pitch + channel);
                }
            }
    }
}

#if POOL_SIDE
// One pooled row. `rows` are those of its windows, and a NaN never wins.
NOINLINE void pool_row(const global TARGET_TYPE *rows[POOL_SIDE], int4 shape, long pitch, global TARGET_TYPE *pooled,
                       int columns, long pooled_pitch, int stride, int left, float least) {
    for (int x = 0; x < columns; ++x, left += stride, pooled += pooled_pitch) {
        long cells[POOL_SIDE];
        UNROLL for (int i = 0; i < POOL_SIDE; ++i) cells[i] = clamp(left + i, 0, shape.s3 - 1) * pitch;
        _Pragma("nounroll") for (int channel = 0; channel < shape.s1; channel += WIDTH) {
            vec most = least;
            UNROLL for (int y = 0; y < POOL_SIDE; ++y) UNROLL for (int i = 0; i < POOL_SIDE; ++i) {
                const vec value = LOAD_ALIGNED(TARGET_TYPE, WIDTH, rows[y] + cells[i] + channel);
                most = value > most ? value : most;
            }
            STORE_ALIGNED(TARGET_TYPE, WIDTH, most, pooled + channel);
        }
    }
}

// A cell outside the plane is read from the border, which cannot change a maximum.
CPU_KERNEL void picture(CONVOLUTION_PARAMS, int rows_per_item, TENSOR(TARGET_TYPE, pooled), int4 pooled_shape,
                        int pooled_pitch, int2 pool_stride, int2 pool_pad, float pool_least EPILOGUE_PARAMS) {
    const int begin = get_global_id(0) * rows_per_item, ring = get_global_id(0) * POOL_SIDE, height = target_shape.s2;
    const int end = min(begin + rows_per_item, pooled_shape.s0 * pooled_shape.s2);
    for (int row = begin, newest = -1; row < end; ++row) {
        const global TARGET_TYPE *rows[POOL_SIDE];
        const int top = row % pooled_shape.s2 * pool_stride.s0 - pool_pad.s0;
        _Pragma("nounroll") for (int y = 0; y < POOL_SIDE; ++y) {
            const int needed = row / pooled_shape.s2 * height + clamp(top + y, 0, height - 1);
            const int place = ring + needed % POOL_SIDE;
            if (needed > newest) convolve_row(newest = needed, place, CONVOLUTION_ARGS EPILOGUE_ARGS);
            rows[y] = target + target_offset + (long)place * target_shape.s3 * target_pitch;
        }
        pool_row(rows, target_shape, target_pitch, pooled + pooled_offset + (long)row * pooled_shape.s3 * pooled_pitch,
                 pooled_shape.s3, pooled_pitch, pool_stride.s1, -pool_pad.s1, pool_least);
    }
}
#else
CPU_KERNEL void picture(CONVOLUTION_PARAMS, int rows_per_item EPILOGUE_PARAMS) {
    const int begin = get_global_id(0) * rows_per_item;
    const int end = min(begin + rows_per_item, target_shape.s0 * target_shape.s2);
    for (int row = begin; row < end; ++row) convolve_row(row, row, CONVOLUTION_ARGS EPILOGUE_ARGS);
}
#endif
