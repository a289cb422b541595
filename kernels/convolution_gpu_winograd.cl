// The two transforms of Winograd's convolution. Between them runs a 1x1 convolution with a group for each point.
// A work-item owns WIDTH channels of one block: SPAN x SPAN inputs or points, and BLOCK x BLOCK outputs.
// Points lie as blocks x points x channels, in float.
// Constants: those above; TYPE; RAGGED, if the inputs are not a multiple of four;
// DILATION_Y, DILATION_X; TO_POINTS and FROM_POINTS, the matrices' entries by rows.
#include "convolution_gpu.h"

typedef VECTOR(WIDTH) Vector;

// One row of a matrix times SPAN vectors that are `step` apart. Once unrolled, the zeros cost nothing.
INLINE Vector combine(const float *factors, const Vector *values, int step) {
    Vector sum = -0.0f;
    UNROLL for (int i = 0; i < SPAN; ++i)
        if (factors[i] != 0.0f) sum += factors[i] * values[i * step];
    return sum;
}

typedef struct {
    int number, image, y, x, channel;
} Block;

INLINE Block own_block(int item, Divisor vectors, Divisor blocks_x, Divisor blocks_y) {
    Block block;
    block.number = item;
    block.channel = WIDTH * divide_off(&block.number, vectors);
    block.image = block.number;
    block.x = block_start(divide_off(&block.image, blocks_x), BLOCK, DILATION_X);
    block.y = block_start(divide_off(&block.image, blocks_y), BLOCK, DILATION_Y);
    return block;
}

kernel void to_points(int turn, TENSOR(const TYPE, source), int pitch, int2 size, int inputs, TENSOR(float, points),
                      int images, Divisor vectors, Divisor blocks_x, Divisor blocks_y, int2 pad) {
    const float matrix[SPAN][SPAN] = {TO_POINTS};
    const Block block = own_block(TURNED_ITEM, vectors, blocks_x, blocks_y);
    if (block.image >= images) return;
    const uint start = source_offset + block.image * size.s0 * size.s1 * pitch + block.channel;
    const int channels = vectors.s0 * WIDTH;
    const uint first_point = points_offset + block.number * SPAN * SPAN * channels + block.channel;

    Vector across[SPAN * SPAN];
    UNROLL for (int i = 0; i < SPAN; ++i) {
        Vector line[SPAN];
        UNROLL for (int j = 0; j < SPAN; ++j) {
            const int y = block.y - pad.s0 + i * DILATION_Y, x = block.x - pad.s1 + j * DILATION_X;
            const uint place = start + ((uint)y * size.s1 + x) * pitch;
            line[j] = LOAD_OR_ZERO(TYPE, WIDTH, AT(source, place), is_inside(y, x, size));
            if (RAGGED) line[j] = block.channel + (int2)(0, 1) < inputs ? line[j] : 0.0f;  // spare ones may be NaN
        }
        UNROLL for (int j = 0; j < SPAN; ++j) across[i * SPAN + j] = combine(matrix[j], line, 1);
    }
    UNROLL for (int i = 0; i < SPAN * SPAN; ++i) {
        const Vector point = combine(matrix[i / SPAN], across + i % SPAN, SPAN);
        STORE_ALIGNED(float, WIDTH, point, AT(points, first_point + i * channels));
    }
}

kernel void from_points(int turn, TENSOR(const float, points), TENSOR(const float, bias), TENSOR(TYPE, target),
                        int pitch, int2 size, int images, Divisor vectors, Divisor blocks_x,
                        Divisor blocks_y EPILOGUE_PARAMS) {
    const float matrix[BLOCK][SPAN] = {FROM_POINTS};
    const Block block = own_block(TURNED_ITEM, vectors, blocks_x, blocks_y);
    if (block.image >= images) return;
    const int channels = vectors.s0 * WIDTH;
    const uint first_point = points_offset + block.number * SPAN * SPAN * channels + block.channel;

    Vector across[SPAN * BLOCK];
    UNROLL for (int i = 0; i < SPAN; ++i) {
        Vector line[SPAN];
        UNROLL for (int j = 0; j < SPAN; ++j)
            line[j] = LOAD_ALIGNED(float, WIDTH, AT(points, first_point + (i * SPAN + j) * channels));
        UNROLL for (int j = 0; j < BLOCK; ++j) across[i * BLOCK + j] = combine(matrix[j], line, 1);
    }
    const Vector shift = LOAD_ALIGNED(float, WIDTH, bias + bias_offset + block.channel);
    UNROLL for (int i = 0; i < BLOCK * BLOCK; ++i) {
        const int y = block.y + i / BLOCK * DILATION_Y, x = block.x + i % BLOCK * DILATION_X;
        const int pixel = (block.image * size.s0 + y) * size.s1 + x;
        const Vector sum = combine(matrix[i / BLOCK], across + i % BLOCK, BLOCK) + shift;
        const uint place = (uint)target_offset + (uint)pixel * pitch + block.channel;
        if (is_inside(y, x, size)) STORE_ALIGNED(TYPE, WIDTH, EPILOGUE(sum, pixel, block.channel), AT(target, place));
    }
}
