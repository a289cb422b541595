// Pooling of any kind, on any device. A work-item owns one output.
// Constants: those of pool.h with a WIDTH of 1, and PLANAR (dense NCHW, otherwise channels-last).
#include "pool.h"

kernel void pool(POOL_ARGUMENTS) {
    SEEK_TENSORS;
    uint item = get_global_id(0);
    if (item >= IMAGES * CHANNELS * OUT_D * OUT_H * OUT_W) return;
#if PLANAR
    target += item;
    const int x = take_digit(&item, OUT_W), y = take_digit(&item, OUT_H), z = take_digit(&item, OUT_D);
    source += item * VOLUME;
    const int channel = take_digit(&item, CHANNELS), image = item, step = 1;
#else
    const int channel = take_digit(&item, CHANNELS);
    target += item * OUT_PITCH + channel;
    const int x = take_digit(&item, OUT_W), y = take_digit(&item, OUT_H), z = take_digit(&item, OUT_D);
    const int image = item, step = IN_PITCH;
    source += image * VOLUME * IN_PITCH + channel;
#endif
    const Box box = cells_of(sizes, window, y, x);
    Pooled pooled = no_cells();
    FOR_EACH_SLICE(slice, z) {
        for (int row = slice * IN_H + box.top; row < slice * IN_H + box.bottom; row += DILATION_H) {
            Pooled part = no_cells();  // sums by rows lose less in a large window
            for (int column = box.left; column < box.right; column += DILATION_W)
                take(&part, LOAD(TYPE, 1, source + (row * IN_W + column) * step), row * IN_W + column);
            merge(&pooled, part);
        }
    }
    STORE(TYPE, 1, result(pooled, SHARE(y, x) * SHARE_OF_SLICES(z)), target);
    IF_MASK(store_masks(POOL_VALUES, pooled.where, image, channel, z * OUT_H + y, x));
}
