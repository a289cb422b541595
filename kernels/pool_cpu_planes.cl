// Pooling of dense NCHW images with a small stride, on a CPU. A work-item owns `rows` consecutive rows of outputs,
// and makes WIDTH neighbours at a time.
// Constants: those of pool.h with a fixed window, and of writer.h.
#include "pool.h"
#include "writer.h"

#define CHUNKS CEIL_DIV(KERNEL_W, STRIDE_W)  // a chunk is STRIDE_W vectors, and holds that many cells of each window
#define REACH ((CHUNKS - 1 + WIDTH) * STRIDE_W)
#define AHEAD 1024

// Every STRIDE_W-th element of a chunk, from `phase` on.
INLINE floats pick(const floats *chunk, int phase) {
#if STRIDE_W == 1
    return chunk[0];
#elif STRIDE_W == 2
    return phase ? (floats)(chunk[0].odd, chunk[1].odd) : (floats)(chunk[0].even, chunk[1].even);
#else
    FloatLanes picked;
    UNROLL for (int lane = 0; lane < WIDTH; ++lane) {
        const FloatLanes from = {chunk[(lane * STRIDE_W + phase) / WIDTH]};
        picked.at[lane] = from.at[(lane * STRIDE_W + phase) % WIDTH];
    }
    return picked.all;
#endif
}

INLINE floats blank_outside(floats value, ints columns, int width) {
    return CROSSES ? (as_uints(columns) < (uint)width ? value : NEUTRAL) : value;
}

// `corner` is the first window's first cell in its first row, and `cell` is its number in the plane.
// Whole vectors are read, so up to REACH cells of each row are touched, whether or not they belong to the row.
INLINE Pooled pool_neighbours(const global TYPE *corner, int pitch, int rows, int cell, ints lefts, int width) {
    Pooled pooled = no_cells();
#if MASK
    for (int row = 0; row < rows; ++row) {
        UNROLL for (int k = 0; k < KERNEL_W; ++k) {
            floats chunk[STRIDE_W];
            UNROLL for (int v = 0; v < STRIDE_W; ++v)
                chunk[v] = LOAD(TYPE, WIDTH, corner + row * pitch + k / STRIDE_W * STRIDE_W + v * WIDTH);
            const ints cells = cell + row * width + k + LANE * STRIDE_W;
            take(&pooled, blank_outside(pick(chunk, k % STRIDE_W), lefts + k, width), cells);
        }
    }
#else
    // Rows are pooled first, so that the shuffles are paid once.
    UNROLL for (int first = 0; first < KERNEL_W; first += STRIDE_W) {
        floats totals[STRIDE_W], weights[STRIDE_W];
        UNROLL for (int v = 0; v < STRIDE_W; ++v) {
            Pooled column = no_cells();
            for (int row = 0; row < rows; ++row)
                take(&column, LOAD(TYPE, WIDTH, corner + row * pitch + first + v * WIDTH), 0);
            totals[v] = column.total;
            weights[v] = column.weight;
        }
        UNROLL for (int phase = 0; phase < STRIDE_W; ++phase) {
            const ints columns = lefts + first + phase;
            const Pooled part = {blank_outside(pick(totals, phase), columns, width),
                                 blank_outside(pick(weights, phase), columns, width), (ints)0};
            if (first + phase < KERNEL_W) merge(&pooled, part);
        }
    }
#endif
    return pooled;
}

// The same, cell by cell, for the two ends of the blob, past which nothing may be read.
INLINE Pooled pool_carefully(const global TYPE *plane, int top, int rows, ints lefts, int width) {
    Pooled pooled = no_cells();
    _Pragma("nounroll") for (int at = 0; at < rows * KERNEL_W; ++at) {
        const int line = (top + at / KERNEL_W) * width;
        const IntLanes columns = {lefts + at % KERNEL_W};
        FloatLanes values;
        _Pragma("nounroll") for (int lane = 0; lane < WIDTH; ++lane)
            values.at[lane] = INSIDE(columns.at[lane], width) ? LOAD(TYPE, 1, plane + line + columns.at[lane]) : NEUTRAL;
        take(&pooled, values.all, line + columns.all);
    }
    return pooled;
}

CPU_KERNEL void pool_planes(POOL_ARGUMENTS, int rows, int past_cache) {
    SEEK_TENSORS;
    const int first = get_global_id(0) * rows, end = LESSER(first + rows, IMAGES * CHANNELS * OUT_H);
    const int source_size = IMAGES * CHANNELS * IN_H * IN_W;
    floats room[WRITER_ROOM] IF_MASK(, mask_room[WRITER_ROOM]);
    Writer values = open_writer(room, target + first * OUT_W, sizeof(TYPE), past_cache);
    IF_MASK(Writer masks = open_writer(mask_room, mask + first * OUT_W, sizeof(MASK_TYPE), past_cache));
    int plane = first / OUT_H, y = first % OUT_H;
    for (int line = first; line < end; ++line) {
        const Box box = cells_of(sizes, window, y, 0);
        const int height = box.bottom - box.top, origin = plane * IN_H * IN_W;
        for (int x = 0; x < OUT_W; x += WIDTH) {
            const int left = x * STRIDE_W - PAD_W, cell = box.top * IN_W + left, corner = origin + cell;
            const ints lefts = left + LANE * STRIDE_W;
            Pooled pooled;
            if (corner < 0 || corner + (height - 1) * IN_W + REACH > source_size)
                pooled = pool_carefully(source + origin, box.top, height, lefts, IN_W);
            else if (height == KERNEL_H)
                pooled = pool_neighbours(source + corner, IN_W, KERNEL_H, cell, lefts, IN_W);
            else
                pooled = pool_neighbours(source + corner, IN_W, height, cell, lefts, IN_W);
            UNROLL for (int i = 0; i < STRIDE_H * STRIDE_W; ++i)
                PREFETCH(source + origin + box.bottom * IN_W + x * STRIDE_W * STRIDE_H + i * WIDTH + AHEAD);
            const floats areas = WIDE(convert_float)((ints)EXTENT_W(lefts)) * (float)EXTENT_H(y * STRIDE_H - PAD_H);
            const int count = LESSER(OUT_W - x, WIDTH);
            write_lanes(&values, result(pooled, 1.0f / areas), count);
            IF_MASK(write_lanes(
                &masks, as_floats(PASTE(convert_, WIDE(MASK_TYPE))(MASK_VALUE(pooled.where, plane))), count));
        }
        if (++y == OUT_H) y = 0, ++plane;
    }
    close_writer(&values);
    IF_MASK(close_writer(&masks));
}
