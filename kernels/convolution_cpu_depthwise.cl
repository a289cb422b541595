// Depthwise convolution between channels-last tensors.
// A work-item owns a run of output rows. It takes COLUMNS outputs at a time, so that each input is loaded once for
// all the taps of a row that use it. Weights are packed as vector of channels x tap x WIDTH.
// Constants: TARGET_TYPE, WIDTH, COLUMNS, and WINDOW_, STRIDE_ and DILATION_ Y and X.
#include "epilogue.h"

typedef VECTOR(WIDTH) vec;
#define SPAN ((COLUMNS - 1) * STRIDE_X + (WINDOW_X - 1) * DILATION_X + 1)

// Adds one row of taps. `row` points at input column `left`, which like the last few may lie outside if `checked`.
INLINE void add_row(vec sums[COLUMNS], const global float *row, long pitch, const global float *weights, int left,
                    int width, const bool checked) {
    vec taps[WINDOW_X];
    UNROLL for (int tap = 0; tap < WINDOW_X; ++tap) taps[tap] = LOAD_ALIGNED(float, WIDTH, weights + tap * WIDTH);
    UNROLL for (int cell = 0; cell < SPAN; ++cell) {
        if (checked && (uint)(left + cell) >= (uint)width) continue;
        const vec value = LOAD_ALIGNED(float, WIDTH, row + cell * pitch);
        UNROLL for (int tap = 0; tap < WINDOW_X; ++tap) {
            const int spread = cell - tap * DILATION_X;
            if (spread >= 0 && spread % STRIDE_X == 0 && spread / STRIDE_X < COLUMNS)
                sums[spread / STRIDE_X] = fma(value, taps[tap], sums[spread / STRIDE_X]);
        }
    }
}

CPU_KERNEL void depthwise(TENSOR(const float, source), int4 source_shape, int source_pitch, TENSOR(TARGET_TYPE, target),
                          int4 target_shape, int target_pitch, TENSOR(const float, weights), TENSOR(const float, bias),
                          int2 pad, int rows_per_item EPILOGUE_PARAMS) {
    const int height = source_shape.s2, width = source_shape.s3, columns = target_shape.s3;
    const int begin = get_global_id(0) * rows_per_item;
    const int end = min(begin + rows_per_item, target_shape.s0 * target_shape.s2);
    for (int row = begin; row < end; ++row) {
        const int image = row / target_shape.s2, top = row % target_shape.s2 * STRIDE_Y - pad.s0;
        for (int x = 0; x < columns; x += COLUMNS) {
            const int left = x * STRIDE_X - pad.s1, pixel = row * columns + x;
            const bool interior = left >= 0 && left + SPAN <= width;
            const long first_cell = (long)(image * height + top) * width + left;
            const global float *corner = source + source_offset + first_cell * source_pitch;
            for (int channel = 0; channel < target_shape.s1; channel += WIDTH) {
                vec sums[COLUMNS];
                UNROLL for (int i = 0; i < COLUMNS; ++i) sums[i] = LOAD_ALIGNED(float, WIDTH, bias + channel);
                _Pragma("nounroll") for (int tap = 0; tap < WINDOW_Y; ++tap) {
                    if ((uint)(top + tap * DILATION_Y) >= (uint)height) continue;
                    const global float *cells = corner + (long)tap * DILATION_Y * width * source_pitch + channel;
                    const global float *taps = weights + (channel * WINDOW_Y + tap * WIDTH) * WINDOW_X;
                    if (interior) add_row(sums, cells, source_pitch, taps, left, width, false);
                    else add_row(sums, cells, source_pitch, taps, left, width, true);
                }
                UNROLL for (int i = 0; i < COLUMNS; ++i) if (x + i < columns) {
                    global TARGET_TYPE *place = target + target_offset + (long)(pixel + i) * target_pitch + channel;
                    STORE_ALIGNED(TARGET_TYPE, WIDTH, EPILOGUE(sums[i], pixel + i, channel), place);
                }
            }
        }
    }
}
