// Pooling of any kind, on any device. A work-item owns one output.
// Constants: those of pool.h, and PLANAR (dense NCHW, otherwise channels-last).
#include "pool.h"

kernel void pool(POOL_ARGUMENTS) {
    SEEK_TENSORS;
    uint item = get_global_id(0);
    if (item >= IMAGES * CHANNELS * OUT_H * OUT_W) return;
#if PLANAR
    target += item;
    const int x = take_digit(&item, OUT_W), y = take_digit(&item, OUT_H);
    source += item * IN_H * IN_W;
    const int channel = take_digit(&item, CHANNELS), image = item, step = 1;
#else
    const int channel = take_digit(&item, CHANNELS);
    target += item * OUT_PITCH + channel;
    const int x = take_digit(&item, OUT_W), y = take_digit(&item, OUT_H), image = item, step = IN_PITCH;
    source += image * IN_H * IN_W * IN_PITCH + channel;
#endif
    const int top = y * STRIDE_H - PAD_H, left = x * STRIDE_W - PAD_W;
    float total = NEUTRAL, weight = 0.0f;
    int where = -1;
    for (int row = FIRST_CELL(top); row < END_CELL(top, KERNEL_H, IN_H); ++row) {
        float row_total = NEUTRAL, row_weight = 0.0f;  // sums by rows lose less in a large window
        for (int column = FIRST_CELL(left); column < END_CELL(left, KERNEL_W, IN_W); ++column) {
            const int cell = row * IN_W + column;
            const float value = LOAD(TYPE, 1, source + cell * step);
            if (MASK && value > total && value > row_total) where = cell;
            TAKE(row_total, row_weight, value);
        }
        total = MERGE(total, row_total);
        weight += row_weight;
    }
    STORE(TYPE, 1, RESULT(total, weight, SHARE(top, left)), target);
#if MASK
    *MASK_AT(image, channel, y, x) = MASK_VALUE(where, image, channel);
#endif
}
