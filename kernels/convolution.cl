// Convolution or its transpose by the definition. A work-item owns one output value.
// Shapes and strides are (N, C, H, W) and pairs are (height, width). The target is channels-last.
// Constants: SOURCE_TYPE, TARGET_TYPE, TRANSPOSED.
#include "epilogue.h"
#include "indices.h"

kernel void convolution(TENSOR(const SOURCE_TYPE, source), int4 source_shape, int4 source_strides,
                        TENSOR(TARGET_TYPE, target), int4 target_shape, int target_pitch,
                        TENSOR(const float, weights), TENSOR(const float, bias), int groups, int2 window, int2 stride,
                        int2 pad, int2 dilation EPILOGUE_PARAMS) {
    const int item = get_global_id(0);
    const int channel = item % target_shape.s1, pixel = item / target_shape.s1;
    const int x = pixel % target_shape.s3, y = pixel / target_shape.s3 % target_shape.s2;
    const int image = pixel / target_shape.s3 / target_shape.s2;
    if (image >= target_shape.s0) return;

    const int depth = source_shape.s1 / groups, taps = window.s0 * window.s1;
    const int group = channel / (target_shape.s1 / groups);
    source += source_offset + image * source_strides.s0 + group * depth * source_strides.s1;
    weights += weights_offset + channel * depth * taps;

    float sum = 0.0f;
    for (int tap_y = 0; tap_y < window.s0; ++tap_y) {
        const int row = input_position(TRANSPOSED, y, tap_y, stride.s0, pad.s0, dilation.s0);
        if (row < 0 || row >= source_shape.s2) continue;
        for (int tap_x = 0; tap_x < window.s1; ++tap_x) {
            const int column = input_position(TRANSPOSED, x, tap_x, stride.s1, pad.s1, dilation.s1);
            if (column < 0 || column >= source_shape.s3) continue;
            const global SOURCE_TYPE *cell = source + row * source_strides.s2 + column * source_strides.s3;
            const global float *tap = weights + tap_y * window.s1 + tap_x;
            for (int c = 0; c < depth; ++c) sum += LOAD(SOURCE_TYPE, 1, cell + c * source_strides.s1) * tap[c * taps];
        }
    }
    const float result = EPILOGUE(sum + bias[bias_offset + channel], pixel, channel);
    STORE(TARGET_TYPE, 1, result, target + target_offset + pixel * target_pitch + channel);
}
