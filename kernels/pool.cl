// Pooling of any kind, on any device. A work-item owns one output.
// Constants: those of pool.h with a WIDTH of 1, and PLANAR (dense NCHW, otherwise channels-last).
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
    const Box box = cells_of(sizes, window, y, x);
    Pooled pooled = no_cells();
    for (int row = box.top; row < box.bottom; ++row) {
        Pooled part = no_cells();  // sums by rows lose less in a large window
        for (int cell = row * IN_W + box.left; cell < row * IN_W + box.right; ++cell)
            take(&part, LOAD(TYPE, 1, source + cell * step), cell);
        merge(&pooled, part);
    }
    STORE(TYPE, 1, result(pooled, SHARE(y, x)), target);
    IF_MASK(store_masks(POOL_VALUES, pooled.where, image, channel, y, x));
}
