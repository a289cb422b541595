// Pooling of channels-last images with a small window. A tile is ROWS x COLUMNS outputs of WIDTH channels, and reads
// each cell once. A work-item owns one tile on a GPU, and `bands` rows of tiles in all channels on a CPU.
// Constants: those of pool.h with a fixed window, ROWS and COLUMNS.
#include "pool.h"

#define SPAN_H ((ROWS - 1) * STRIDE_H + KERNEL_H)
#define SPAN_W ((COLUMNS - 1) * STRIDE_W + KERNEL_W)

#if ON_GPU
#define LOAD_CHANNELS LOAD_ALIGNED
#define STORE_CHANNELS STORE_ALIGNED
#else
#define LOAD_CHANNELS LOAD
#define STORE_CHANNELS STORE
#endif

INLINE floats blank_unless(bool inside, floats cell) {
    if (!ON_GPU && METHOD != POOL_MAX) return as_floats(as_ints(cell) & -(int)inside);  // a CPU would branch
    return inside ? cell : (floats)NEUTRAL;
}

// Adds the cells of one slice, which begins at row `first_row` of its volume.
INLINE void pool_slice(POOL_PARAMETERS, Pooled (*tile)[COLUMNS], int first_row, int y, int x) {
    const int top = START(y, H), left = START(x, W);
    UNROLL for (int r = 0; r < SPAN_H; ++r) {
        const int row = CROSSES || r >= KERNEL_H ? NEAREST(top + r, IN_H) : top + r;
        const global TYPE *line = source + (first_row + row) * IN_W * IN_PITCH;
        floats cells[SPAN_W];
        UNROLL for (int c = 0; c < SPAN_W; ++c) {
            const int column = CROSSES || c >= KERNEL_W ? NEAREST(left + c, IN_W) : left + c;
            cells[c] = LOAD_CHANNELS(TYPE, WIDTH, line + column * IN_PITCH);
            if (BLANKS_OUTSIDE) cells[c] = blank_unless((row == top + r) & (column == left + c), cells[c]);
        }
        UNROLL for (int j = 0; j < COLUMNS; ++j) {
            Pooled part = no_cells();
            UNROLL for (int k = 0; k < KERNEL_W; k += DILATION_W)
                take(&part, cells[j * STRIDE_W + k], (first_row + row) * IN_W + left + j * STRIDE_W + k);
            UNROLL for (int i = 0; i < ROWS; ++i) {
                if (!DEEP && r == i * STRIDE_H) tile[i][j] = part;
                else if (IS_TAP(r - i * STRIDE_H, H)) merge(&tile[i][j], part);
            }
        }
    }
}

// `layer` counts the slices of all images' results.
INLINE void pool_tile(POOL_PARAMETERS, int layer, int channel, int y, int x) {
    const int image = layer / OUT_D, z = layer % OUT_D;
    source += image * VOLUME * IN_PITCH + channel;
    Pooled tile[ROWS][COLUMNS];
    UNROLL for (int i = 0; i < ROWS * COLUMNS; ++i) tile[i / COLUMNS][i % COLUMNS] = no_cells();
    FOR_EACH_SLICE(slice, z) pool_slice(POOL_VALUES, tile, slice * IN_H, y, x);
    UNROLL for (int i = 0; i < ROWS; ++i) {
        UNROLL for (int j = 0; j < COLUMNS; ++j) {
            if ((i && y + i >= OUT_H) || (j && x + j >= OUT_W)) continue;
            const int pixel = (layer * OUT_H + y + i) * OUT_W + x + j;
            const floats values = result(tile[i][j], SHARE(y + i, x + j) * SHARE_OF_SLICES(z));
            STORE_CHANNELS(TYPE, WIDTH, values, target + pixel * OUT_PITCH + channel);
            IF_MASK(store_masks(POOL_VALUES, tile[i][j].where, image, channel, z * OUT_H + y + i, x + j));
        }
    }
}

#if ON_GPU

kernel void pool_pixels(int turn, POOL_ARGUMENTS) {
    SEEK_TENSORS;
    uint item = TURNED_ITEM;
    const int channel = take_digit(&item, CEIL_DIV(CHANNELS, WIDTH)) * WIDTH;
    const int x = take_digit(&item, CEIL_DIV(OUT_W, COLUMNS)) * COLUMNS;
    const int y = take_digit(&item, CEIL_DIV(OUT_H, ROWS)) * ROWS;
    if (item < IMAGES * OUT_D) pool_tile(POOL_VALUES, item, channel, y, x);
}

#else

// The last vector of a pixel begins at `last_channel`, and may overlap the one before.
CPU_KERNEL void pool_pixels(POOL_ARGUMENTS, int bands, int last_channel) {
    SEEK_TENSORS;
    const int per_image = CEIL_DIV(OUT_H, ROWS), first = get_global_id(0) * bands;
    for (int band = first; band < LESSER(first + bands, IMAGES * OUT_D * per_image); ++band) {
        const int layer = band / per_image, y = band % per_image * ROWS;
        for (int x = 0; x < OUT_W; x += COLUMNS)
            for (int channel = 0; channel < CHANNELS; channel += WIDTH)
                pool_tile(POOL_VALUES, layer, LESSER(channel, last_channel), y, x);
    }
}

#endif
