// Convolution or its transpose without local memory, for groups too narrow or too odd for a matrix product.
// A work-item owns four channels of PIXELS pixels in a run. Weights are taps x inputs of a group x channels.
// Constants: PIXELS, which is 1 if TRANSPOSED; SOURCE_TYPE, TARGET_TYPE; INPUTS and OUTPUTS, of one group; LANES;
// WINDOW_, STRIDE_ and DILATION_ with Y and X.
#include "convolution_gpu.h"
#include "indices.h"

// What the four channels read.
#define OWN_INPUTS 0      // each the input of its own number, as in a depthwise convolution
#define SHARED_VECTORS 1  // the same inputs, which are whole vectors
#define SHARED_SCALARS 2  // the same inputs
#define OWN_GROUPS 3      // each the inputs of its own group

// Adds one tap. `at` holds the place of each pixel's input, or -1, and `starts` that of each channel's group in it.
INLINE void add_tap(float4 *sums, const global SOURCE_TYPE *source, const int *at, int4 starts, int channel_stride,
                    const global float4 *weights, int vectors) {
    _Pragma("unroll 2") for (int input = 0; input < INPUTS; input += LANES == SHARED_VECTORS ? 4 : 1) {
        const global float4 *w = weights + input * vectors;
#if LANES == SHARED_VECTORS
        const float4 w1 = w[vectors], w2 = w[2 * vectors], w3 = w[3 * vectors];
#endif
        const float4 w0 = *w;
        UNROLL for (int i = 0; i < PIXELS; ++i) {
            const global SOURCE_TYPE *p = source + (at[i] + input * channel_stride);
#if LANES == OWN_INPUTS
            sums[i] += LOAD_OR_ZERO(SOURCE_TYPE, 4, p + starts.x, at[i] >= 0) * w0;
#elif LANES == SHARED_VECTORS
            const float4 values = LOAD_OR_ZERO(SOURCE_TYPE, 4, p + starts.x, at[i] >= 0);
            sums[i] = sums[i] + values.x * w0 + values.y * w1 + values.z * w2 + values.w * w3;
#elif LANES == SHARED_SCALARS
            sums[i] += (at[i] >= 0 ? LOAD(SOURCE_TYPE, 1, p + starts.x) : 0.0f) * w0;
#else
            if (at[i] >= 0)
                sums[i] += w0 * (float4)(LOAD(SOURCE_TYPE, 1, p + starts.x), LOAD(SOURCE_TYPE, 1, p + starts.y),
                                         LOAD(SOURCE_TYPE, 1, p + starts.z), LOAD(SOURCE_TYPE, 1, p + starts.w));
#endif
        }
    }
}

kernel void direct(TENSOR(const SOURCE_TYPE, source), int4 source_strides, int2 source_size,
                   TENSOR(const float4, weights), TENSOR(const float, bias), TENSOR(TARGET_TYPE, target),
                   int target_pitch, int pixels, int groups, Divisor vectors, Divisor width, Divisor height,
                   int2 pad EPILOGUE_PARAMS) {
    int run = get_global_id(0);
    const int channel = 4 * divide_off(&run, vectors);
    if (run * PIXELS >= pixels) return;
    const int4 starts = min((channel + (int4)(0, 1, 2, 3)) / OUTPUTS, (int4)(groups - 1)) * INPUTS * source_strides.s1;
    weights += weights_offset + channel / 4;

    int images[PIXELS], ys[PIXELS], xs[PIXELS];
    float4 sums[PIXELS];
    UNROLL for (int i = 0; i < PIXELS; ++i) {
        images[i] = min(run * PIXELS + i, pixels - 1);
        xs[i] = divide_off(&images[i], width);
        ys[i] = divide_off(&images[i], height);
        sums[i] = LOAD_ALIGNED(float, 4, bias + bias_offset + channel);
    }

    // Without dilation, only every stride-th tap of a transposed convolution meets an input.
    const int step_y = TRANSPOSED && DILATION_Y == 1 ? STRIDE_Y : 1;
    const int step_x = TRANSPOSED && DILATION_X == 1 ? STRIDE_X : 1;
    for (int tap_y = (ys[0] + pad.s0) % step_y; tap_y < WINDOW_Y; tap_y += step_y) {
        for (int tap_x = (xs[0] + pad.s1) % step_x; tap_x < WINDOW_X; tap_x += step_x) {
            int at[PIXELS];
            UNROLL for (int i = 0; i < PIXELS; ++i) {
                const int y = input_position(TRANSPOSED, ys[i], tap_y, STRIDE_Y, pad.s0, DILATION_Y);
                const int x = input_position(TRANSPOSED, xs[i], tap_x, STRIDE_X, pad.s1, DILATION_X);
                const int place = images[i] * source_strides.s0 + y * source_strides.s2 + x * source_strides.s3;
                at[i] = is_inside(y, x, source_size) ? source_offset + place : -1;
            }
            const int tap = tap_y * WINDOW_X + tap_x;
            add_tap(sums, source, at, starts, source_strides.s1, weights + tap * INPUTS * vectors.s0, vectors.s0);
        }
    }

    target += target_offset + channel;
    UNROLL for (int i = 0; i < PIXELS; ++i) {
        const int pixel = run * PIXELS + i;
        if (pixel < pixels)
            STORE_ALIGNED(TARGET_TYPE, 4, EPILOGUE(sums[i], pixel, channel), target + pixel * target_pitch);
    }
}
