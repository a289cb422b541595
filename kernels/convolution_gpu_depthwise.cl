// Depthwise convolution. A work-item owns WIDTH channels of BLOCK_Y x BLOCK_X outputs, and loads each input once.
// Weights are packed as runs x taps x RUN vectors, so that one address serves all taps.
// Constants: those above; TYPE; WINDOW_, STRIDE_ and DILATION_ with Y and X.
#include "convolution_gpu.h"

#define SPAN_Y ((BLOCK_Y - 1) * STRIDE_Y + WINDOW_Y)
#define SPAN_X ((BLOCK_X - 1) * STRIDE_X + WINDOW_X)

typedef VECTOR(WIDTH) Vector;

kernel void depthwise(int turn, TENSOR(const TYPE, source), int source_pitch, int2 source_size,
                      TENSOR(const float, weights), TENSOR(const float, bias), TENSOR(TYPE, target), int target_pitch,
                      int2 target_size, int images, Divisor vectors, Divisor blocks_x, Divisor blocks_y,
                      int2 pad EPILOGUE_PARAMS) {
    int image = TURNED_ITEM;
    const int channel = WIDTH * divide_off(&image, vectors);
    const int first_x = block_start(divide_off(&image, blocks_x), BLOCK_X, DILATION_X);
    const int first_y = block_start(divide_off(&image, blocks_y), BLOCK_Y, DILATION_Y);
    if (image >= images) return;
    const uint start = source_offset + image * source_size.s0 * source_size.s1 * source_pitch + channel;
    const global float *taps =
        AT(weights, (uint)weights_offset + channel / (WIDTH * RUN) * (WINDOW_Y * WINDOW_X - 1) * WIDTH * RUN + channel);

    Vector sums[BLOCK_Y][BLOCK_X];
    UNROLL for (int i = 0; i < BLOCK_Y * BLOCK_X; ++i)
        sums[i / BLOCK_X][i % BLOCK_X] = LOAD_ALIGNED(float, WIDTH, bias + bias_offset + channel);

    UNROLL for (int row = 0; row < SPAN_Y; ++row) {
        const int y = first_y * STRIDE_Y - pad.s0 + row * DILATION_Y;
        Vector line[SPAN_X];
        UNROLL for (int column = 0; column < SPAN_X; ++column) {
            const int x = first_x * STRIDE_X - pad.s1 + column * DILATION_X;
            const uint place = start + ((uint)y * source_size.s1 + x) * source_pitch;
            line[column] = LOAD_OR_ZERO(TYPE, WIDTH, AT(source, place), is_inside(y, x, source_size));
        }
        UNROLL for (int i = 0; i < BLOCK_Y; ++i) {
            const int tap_y = row - i * STRIDE_Y;
            if (tap_y < 0 || tap_y >= WINDOW_Y) continue;
            UNROLL for (int tap_x = 0; tap_x < WINDOW_X; ++tap_x) {
                const Vector weight = LOAD_ALIGNED(float, WIDTH, taps + (tap_y * WINDOW_X + tap_x) * WIDTH * RUN);
                UNROLL for (int j = 0; j < BLOCK_X; ++j) sums[i][j] += line[j * STRIDE_X + tap_x] * weight;
            }
        }
    }

    UNROLL for (int i = 0; i < BLOCK_Y * BLOCK_X; ++i) {
        const int y = first_y + i / BLOCK_X * DILATION_Y, x = first_x + i % BLOCK_X * DILATION_X;
        const int pixel = (image * target_size.s0 + y) * target_size.s1 + x;
        COMPUTE_NOW(sums[i / BLOCK_X][i % BLOCK_X]);
        if (is_inside(y, x, target_size))
            STORE_ALIGNED(TYPE, WIDTH, EPILOGUE(sums[i / BLOCK_X][i % BLOCK_X], pixel, channel),
                          AT(target, (uint)target_offset + pixel * target_pitch + channel));
    }
}
