// Pooling of dense NCHW images with a small window, on a GPU. A work-item owns ROWS outputs of one column, or, where
// rows are whole aligned vectors, ROWS x COLUMNS outputs. It reads each of their cells once.
// Constants: those of pool.h with a fixed window and a WIDTH of 1, ROWS, COLUMNS, and RUN, the cells in one load,
// which divides COLUMNS * STRIDE_W.
#include "pool.h"

#define SPAN_H ((ROWS - 1) * STRIDE_H + KERNEL_H)
#define SPAN_W(columns) (((columns) - 1) * STRIDE_W + KERNEL_W)
// Without padding, the strides end less than one of them past the row. Both ends are whole runs, so none leaves it.
#define RUNS_MAY_LEAVE (CROSSES && (PAD_W || PAD_END_W || RUN < STRIDE_W))

// Fills `cells` from the window that would begin at `start` without padding. Outside the plane they change nothing.
INLINE void load_cells(float *cells, const global TYPE *line, bool in_plane, int start, int width, int columns) {
    const int in_runs = columns > 1 ? columns * STRIDE_W : 0;
    UNROLL for (int first = 0; first < COLUMNS * STRIDE_W; first += RUN) {
        if (first >= in_runs) continue;
        const int column = LESSER(start + first, width - RUN);
        const union {
            VECTOR(RUN) all;
            float at[RUN];
        } run = {LOAD_ALIGNED(TYPE, RUN, line + column)};
        const bool inside = !(BLANKS_OUTSIDE || RUNS_MAY_LEAVE) || (in_plane & (column == start + first));
        UNROLL for (int i = 0; i < RUN; ++i)
            if (PAD_W + first + i < SPAN_W(columns)) cells[PAD_W + first + i] = inside ? run.at[i] : NEUTRAL;
    }
    UNROLL for (int c = 0; c < SPAN_W(COLUMNS); ++c) {
        if (c >= SPAN_W(columns) || INSIDE(c - PAD_W, in_runs)) continue;
        const int wanted = start + c - PAD_W, column = CROSSES ? NEAREST(wanted, width) : wanted;
        const float value = LOAD(TYPE, 1, line + column);
        cells[c] = !BLANKS_OUTSIDE || (in_plane & (column == wanted)) ? value : NEUTRAL;
    }
}

INLINE void store_row(POOL_PARAMETERS, const Pooled *row, int plane, int z, int y, int x, int columns) {
    const int at = ((plane * OUT_D + z) * OUT_H + y) * OUT_W + x;
    union {
        VECTOR(COLUMNS) all;
        float at[COLUMNS];
    } values;
    UNROLL for (int j = 0; j < COLUMNS; ++j)
        if (j < columns) values.at[j] = result(row[j], SHARE(y, x + j) * SHARE_OF_SLICES(z));
    if (columns > 1) STORE_ALIGNED(TYPE, COLUMNS, values.all, target + at);
    else STORE(TYPE, 1, values.at[0], target + at);
#if MASK
    UNROLL for (int j = 0; j < COLUMNS; ++j)
        if (j < columns) values.at[j] = MASK_BITS(row[j].where, plane);
    if (columns > 1) STORE_ALIGNED(float, COLUMNS, values.all, (global float *)mask + at);
    else STORE(float, 1, values.at[0], (global float *)mask + at);
#endif
}

// Adds the cells of one slice, which begins at row `first_row` of its volume.
INLINE void pool_slice(POOL_PARAMETERS, Pooled (*tile)[COLUMNS], int first_row, int y, int x, int columns) {
    const int top = START(y, H), left = START(x, W);
    UNROLL for (int r = 0; r < SPAN_H; ++r) {
        const int row = CROSSES || r >= KERNEL_H ? NEAREST(top + r, IN_H) : top + r, line = (first_row + row) * IN_W;
        float cells[SPAN_W(COLUMNS)];
        load_cells(cells, source + line, row == top + r, x * STRIDE_W, IN_W, columns);
        UNROLL for (int j = 0; j < COLUMNS; ++j) {
            if (j >= columns) continue;
            Pooled part = no_cells();
            UNROLL for (int k = 0; k < KERNEL_W; k += DILATION_W)
                take(&part, cells[j * STRIDE_W + k], line + left + j * STRIDE_W + k);
            UNROLL for (int i = 0; i < ROWS; ++i) {
                if (!DEEP && r == i * STRIDE_H) tile[i][j] = part;
                else if (IS_TAP(r - i * STRIDE_H, H)) merge(&tile[i][j], part);
            }
        }
    }
}

INLINE void pool_tile(POOL_PARAMETERS, int columns) {
    uint item = get_global_id(0);
    const int x = take_digit(&item, OUT_W / columns) * columns, y = take_digit(&item, CEIL_DIV(OUT_H, ROWS)) * ROWS;
    const int z = take_digit(&item, OUT_D), plane = item;
    if (item >= IMAGES * CHANNELS) return;
    source += plane * VOLUME;
    Pooled tile[ROWS][COLUMNS];
    UNROLL for (int i = 0; i < ROWS * COLUMNS; ++i) tile[i / COLUMNS][i % COLUMNS] = no_cells();
    FOR_EACH_SLICE(slice, z) pool_slice(POOL_VALUES, tile, slice * IN_H, y, x, columns);
    UNROLL for (int i = 0; i < ROWS; ++i)
        if (!i || y + i < OUT_H) store_row(POOL_VALUES, tile[i], plane, z, y + i, x, columns);
}

kernel void pool_aligned(POOL_ARGUMENTS) {
    SEEK_TENSORS;
    pool_tile(POOL_VALUES, COLUMNS);
}

kernel void pool_unaligned(POOL_ARGUMENTS) {
    SEEK_TENSORS;
    pool_tile(POOL_VALUES, 1);
}
