// Pooling of channels-last images with a small window. A tile is ROWS x COLUMNS outputs of WIDTH channels, and reads
// each cell once. A work-item owns one tile on a GPU, and `bands` rows of tiles in all channels on a CPU.
// Constants: those of pool.h with a fixed window, ROWS and COLUMNS.
#include "pool.h"

#define SPAN_H ((ROWS - 1) * STRIDE_H + KERNEL_H)
#define SPAN_W ((COLUMNS - 1) * STRIDE_W + KERNEL_W)
// A cell outside the plane is read from the border. That cannot change a maximum, unless the window is empty.
#define BLANKS_OUTSIDE (CROSSES && (METHOD != POOL_MAX || MASK || STRIDE_H > KERNEL_H || STRIDE_W > KERNEL_W))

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

INLINE void pool_tile(POOL_PARAMETERS, int image, int channel, int y, int x) {
    const int top = y * STRIDE_H - PAD_H, left = x * STRIDE_W - PAD_W;
    Pooled tile[ROWS][COLUMNS];
    UNROLL for (int i = 0; i < ROWS * COLUMNS; ++i) tile[i / COLUMNS][i % COLUMNS] = no_cells();
    UNROLL for (int r = 0; r < SPAN_H; ++r) {
        const int row = CROSSES || r >= KERNEL_H ? NEAREST(top + r, IN_H) : top + r;
        const global TYPE *line = source + (image * IN_H + row) * IN_W * IN_PITCH + channel;
        floats cells[SPAN_W];
        UNROLL for (int c = 0; c < SPAN_W; ++c) {
            const int column = CROSSES || c >= KERNEL_W ? NEAREST(left + c, IN_W) : left + c;
            cells[c] = LOAD_CHANNELS(TYPE, WIDTH, line + column * IN_PITCH);
            if (BLANKS_OUTSIDE) cells[c] = blank_unless((row == top + r) & (column == left + c), cells[c]);
        }
        UNROLL for (int j = 0; j < COLUMNS; ++j) {
            Pooled part = no_cells();
            UNROLL for (int k = 0; k < KERNEL_W; ++k)
                take(&part, cells[j * STRIDE_W + k], row * IN_W + left + j * STRIDE_W + k);
            UNROLL for (int i = 0; i < ROWS; ++i) {
                if (r == i * STRIDE_H) tile[i][j] = part;
                else if (INSIDE(r - i * STRIDE_H, KERNEL_H)) merge(&tile[i][j], part);
            }
        }
    }
    UNROLL for (int i = 0; i < ROWS; ++i) {
        UNROLL for (int j = 0; j < COLUMNS; ++j) {
            if ((i && y + i >= OUT_H) || (j && x + j >= OUT_W)) continue;
            const int pixel = (image * OUT_H + y + i) * OUT_W + x + j;
            STORE_CHANNELS(TYPE, WIDTH, result(tile[i][j], SHARE(y + i, x + j)), target + pixel * OUT_PITCH + channel);
            IF_MASK(store_masks(POOL_VALUES, tile[i][j].where, image, channel, y + i, x + j));
        }
    }
}

#if ON_GPU

kernel void pool_pixels(POOL_ARGUMENTS) {
    SEEK_TENSORS;
    uint item = get_global_id(0);
    const int channel = take_digit(&item, CEIL_DIV(CHANNELS, WIDTH)) * WIDTH;
    const int x = take_digit(&item, CEIL_DIV(OUT_W, COLUMNS)) * COLUMNS;
    const int y = take_digit(&item, CEIL_DIV(OUT_H, ROWS)) * ROWS;
    if (item < IMAGES) pool_tile(POOL_VALUES, item, channel, y, x);
}

#else

// The last vector of a pixel begins at `last_channel`, and may overlap the one before.
CPU_KERNEL void pool_pixels(POOL_ARGUMENTS, int bands, int last_channel) {
    SEEK_TENSORS;
    const int per_image = CEIL_DIV(OUT_H, ROWS), first = get_global_id(0) * bands;
    for (int band = first; band < LESSER(first + bands, IMAGES * per_image); ++band) {
        const int image = band / per_image, y = band % per_image * ROWS;
        for (int x = 0; x < OUT_W; x += COLUMNS)
            for (int channel = 0; channel < CHANNELS; channel += WIDTH)
                pool_tile(POOL_VALUES, image, LESSER(channel, last_channel), y, x);
    }
}

#endif
