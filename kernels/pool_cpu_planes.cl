// Pooling of dense NCHW images with a small stride, on a CPU.
// pool_planes: a work-item owns `rows` consecutive rows of outputs, and makes WIDTH neighbours at a time.
// pool_small_planes: rows that short would leave lanes idle, so a work-item owns `blocks` of WIDTH planes, and gives
//   each plane a lane.
// Constants: those of pool.h with a fixed window, those of writer.h, and SMALL_SIDE, the most rows and columns
// of a small plane.
#include "pool.h"
#include "transpose.h"
#include "writer.h"

#define CHUNKS CEIL_DIV(KERNEL_W, STRIDE_W)  // a chunk is STRIDE_W vectors, and holds that many cells of each window
#define REACH ((CHUNKS - 1 + WIDTH) * STRIDE_W)
#define OVERLAPS (KERNEL_D > STRIDE_D || KERNEL_H > STRIDE_H)
#define AHEAD 1024
#define JUST_AHEAD 96
#define LINE_BYTES 64
#define SMALL (SMALL_SIDE * SMALL_SIDE)

// Every STRIDE_W-th element of a chunk, from `phase` on.
INLINE floats pick(const floats *chunk, int phase) {
#if STRIDE_W == 1
    return chunk[0];
#elif STRIDE_W == 2
    return phase ? ODDS(chunk[0], chunk[1]) : EVENS(chunk[0], chunk[1]);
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

// The lines of cells that a row of windows covers, and how far those of the next slice and row are.
typedef struct {
    int slices, rows, slice_step, row_step;
} Lines;
#define FOR_EACH_LINE(at)                              \
    for (int slice = 0; slice < lines.slices; ++slice) \
        for (int row = 0, at = slice * lines.slice_step; row < lines.rows; ++row, at += lines.row_step)

// `corner` is the first window's first cell in its first line, and `cell` is its number in the plane.
// Whole vectors are read, so up to REACH cells of each line are touched, whether or not they belong to it.
INLINE Pooled pool_neighbours(const global TYPE *corner, Lines lines, int cell, ints lefts, int width) {
    Pooled pooled = no_cells();
#if MASK
    FOR_EACH_LINE(at) {
        UNROLL for (int k = 0; k < KERNEL_W; ++k) {
            if (!IS_TAP(k, W)) continue;
            floats chunk[STRIDE_W];
            UNROLL for (int v = 0; v < STRIDE_W; ++v)
                chunk[v] = LOAD(TYPE, WIDTH, corner + at + k / STRIDE_W * STRIDE_W + v * WIDTH);
            const ints cells = cell + at + k + LANE * STRIDE_W;
            take(&pooled, blank_outside(pick(chunk, k % STRIDE_W), lefts + k, width), cells);
        }
    }
#elif BYTES && METHOD == POOL_MAX && STRIDE_W <= 2
    // Bytes are compared as they are, and only the greatest of each column becomes a float.
    typedef WIDE(TYPE) __attribute__((aligned(1))) Bytes;
    UNROLL for (int k = 0; k < KERNEL_W; k += DILATION_W) {
        Bytes most[2] = {(Bytes)LEAST_BYTE, (Bytes)LEAST_BYTE};
        FOR_EACH_LINE(at) UNROLL for (int v = 0; v < STRIDE_W; ++v) {
            const Bytes cells = ((const global Bytes *)(corner + at + k - k % STRIDE_W))[v];
            most[v] = GREATER(cells, most[v]);
        }
        const Bytes picked = STRIDE_W == 1 ? most[0]
                             : k % 2       ? (Bytes)(most[0].odd, most[1].odd)
                                           : (Bytes)(most[0].even, most[1].even);
        take(&pooled, blank_outside(FROM_INTS(as_floats, WIDE(convert_int)(picked)), lefts + k, width), 0);
    }
#else
    // Lines are pooled first, so that the shuffles are paid once.
    UNROLL for (int first = 0; first < KERNEL_W; first += STRIDE_W) {
        floats totals[STRIDE_W], weights[STRIDE_W];
        UNROLL for (int v = 0; v < STRIDE_W; ++v) {
            Pooled column = no_cells();
            FOR_EACH_LINE(at) take(&column, LOAD(TYPE, WIDTH, corner + at + first + v * WIDTH), 0);
            totals[v] = column.total;
            weights[v] = column.weight;
        }
        UNROLL for (int phase = 0; phase < STRIDE_W; ++phase) {
            const ints columns = lefts + first + phase;
            const Pooled part = {blank_outside(pick(totals, phase), columns, width),
                                 blank_outside(pick(weights, phase), columns, width), (ints)0};
            if (IS_TAP(first + phase, W)) merge(&pooled, part);
        }
    }
#endif
    return pooled;
}

// The same, cell by cell, for the two ends of the blob, past which nothing may be read.
INLINE Pooled pool_carefully(const global TYPE *plane, Lines lines, int start, ints lefts, int width) {
    Pooled pooled = no_cells();
    _Pragma("nounroll") for (int at = 0; at < lines.slices * lines.rows * KERNEL_W; ++at) {
        if (!IS_TAP(at % KERNEL_W, W)) continue;
        const int row = at / KERNEL_W, slice = DEEP ? row / lines.rows : 0;
        const int line = start + slice * lines.slice_step + (row - slice * lines.rows) * lines.row_step;
        const IntLanes columns = {lefts + at % KERNEL_W};
        FloatLanes values;
        _Pragma("nounroll") for (int i = 0; i < WIDTH; ++i)
            values.at[i] = INSIDE(columns.at[i], width) ? LOAD(TYPE, 1, plane + line + columns.at[i]) : NEUTRAL;
        take(&pooled, values.all, line + columns.all);
    }
    return pooled;
}

CPU_KERNEL void pool_planes(POOL_ARGUMENTS, int rows, int past_cache) {
    SEEK_TENSORS;
    const int first = get_global_id(0) * rows, end = LESSER(first + rows, IMAGES * CHANNELS * OUT_D * OUT_H);
    const int source_size = IMAGES * CHANNELS * VOLUME;
    const Lines whole = {CEIL_DIV(KERNEL_D, DILATION_D), CEIL_DIV(KERNEL_H, DILATION_H), IN_H * IN_W * DILATION_D,
                         IN_W * DILATION_H};
    floats room[WRITER_ROOM] IF_MASK(, mask_room[WRITER_ROOM]);
    Writer values = open_writer(room, target + first * OUT_W, (end - first) * OUT_W, sizeof(TYPE), past_cache);
    IF_MASK(Writer masks =
                open_writer(mask_room, mask + first * OUT_W, (end - first) * OUT_W, sizeof(MASK_TYPE), past_cache));
    int plane = first / OUT_H / OUT_D, z = first / OUT_H % OUT_D, y = first % OUT_H;
    for (int line = first; line < end; ++line) {
        const Box box = cells_of(sizes, window, y, 0);
        const int front = DEEP ? FIRST_INSIDE(z, D) : 0, start = (front * IN_H + box.top) * IN_W;
        Lines lines = whole;
        if (CROSSES) lines.rows = CEIL_DIV(box.bottom - box.top, DILATION_H);
        if (CROSSES && DEEP) lines.slices = CEIL_DIV(END_INSIDE(z, D) - front, DILATION_D);
        const global TYPE *cells = source + plane * VOLUME;
        const global TYPE *next = cells + (front * IN_H + box.bottom) * IN_W + (OVERLAPS ? AHEAD : JUST_AHEAD);
        // The columns from which whole vectors can be read.
        const int least = -(plane * VOLUME + start), last_line = (lines.slices - 1) * lines.slice_step;
        const int most = source_size - REACH + least - last_line - (lines.rows - 1) * lines.row_step;
        for (int x = 0; x < OUT_W; x += WIDTH) {
            const int left = START(x, W);
            const ints lefts = left + LANE * STRIDE_W;
            Pooled pooled;
            if (left < least || left > most) pooled = pool_carefully(cells, lines, start, lefts, IN_W);
            else if (lines.rows == whole.rows && lines.slices == whole.slices)
                pooled = pool_neighbours(cells + start + left, whole, start + left, lefts, IN_W);
            else pooled = pool_neighbours(cells + start + left, lines, start + left, lefts, IN_W);
            UNROLL for (int slice = 0; slice < whole.slices; ++slice)
                UNROLL for (int i = 0; i < STRIDE_H * STRIDE_W * WIDTH; i += LINE_BYTES / sizeof(TYPE)) {
                    const global TYPE *wanted = next + slice * whole.slice_step + x * STRIDE_W * STRIDE_H + i;
                    if (OVERLAPS) PREFETCH(wanted);
                    else PREFETCH_ONCE(wanted);
                }
            const floats areas = WIDE(convert_float)((ints)EXTENT(x + LANE, W)) * (float)EXTENT(y, H);
            const int count = LESSER(OUT_W - x, WIDTH);
            write_lanes(&values, result(pooled, SHARE_OF_SLICES(z) / areas), count);
            IF_MASK(write_lanes(&masks, MASK_BITS(pooled.where, plane), count));
        }
        if (++y == OUT_H) y = 0, ++z;
        if (z == OUT_D) z = 0, ++plane;
    }
    close_writer(&values);
    IF_MASK(close_writer(&masks));
}

// Fills `cells` with a lane for each of WIDTH planes. Past the `readable` elements of the blob, lanes are 0.
INLINE void load_planes(floats *cells, const global TYPE *planes, int count, int readable) {
    if (WIDTH * (count + 1) > readable) {
        for (int cell = 0; cell < count; ++cell) cells[cell] = 0.0f;
        for (int lane = 0; lane < WIDTH && lane * count < readable; ++lane)
            for (int cell = 0; cell < count; ++cell)
                ((float *)(cells + cell))[lane] = LOAD(TYPE, 1, planes + lane * count + cell);
        return;
    }
    for (int first = 0; first < count; first += 4) {
        UNROLL for (int line = 0; line < WIDTH; line += 4) PREFETCH(planes + (count + first) * WIDTH + line * 4);
        load_columns(cells + first, planes + first, count);
    }
}

// The windows of one column of outputs, along the rows first. They land OUT_W apart.
// `parts` has one for each row, and empty ones for the padding above and below.
INLINE void pool_column(const floats *cells, int16 sizes, int16 window, int x, Pooled *parts, floats *results,
                        floats *wheres) {
    const int left = x * STRIDE_W - PAD_W;
    for (int row = 0; row < IN_H; ++row) {
        Pooled part = no_cells();
        UNROLL for (int k = 0; k < KERNEL_W; ++k) {
            const int column = CROSSES && !BLANKS_OUTSIDE ? NEAREST(left + k, IN_W) : left + k;
            if (!BLANKS_OUTSIDE || INSIDE(column, IN_W)) take(&part, cells[row * IN_W + column], row * IN_W + column);
        }
        parts[PAD_H + row].total = part.total;
        if (METHOD == POOL_STOCHASTIC) parts[PAD_H + row].weight = part.weight;
        if (MASK) parts[PAD_H + row].where = part.where;
    }
    for (int y = 0; y < OUT_H; ++y) {
        Pooled pooled = no_cells();
        UNROLL for (int k = 0; k < KERNEL_H; ++k) merge(&pooled, parts[y * STRIDE_H + k]);
        results[y * OUT_W] = result(pooled, SHARE(y, x));
        if (MASK) wheres[y * OUT_W] = as_floats(pooled.where);
    }
}

// Writes the first `count` values of `lanes`, plane after plane.
INLINE void store_planes(const floats *lanes, int outputs, int count, floats *rows, Writer *writer) {
    lanes_to_rows(lanes, outputs, (float *)rows);
    for (int at = 0; at < count; at += WIDTH) write_lanes(writer, rows[at / WIDTH], LESSER(count - at, WIDTH));
}

CPU_KERNEL void pool_small_planes(POOL_ARGUMENTS, int blocks, int past_cache) {
    SEEK_TENSORS;
    const int planes = IMAGES * CHANNELS, count = IN_H * IN_W, outputs = OUT_H * OUT_W;
    const int first = get_global_id(0) * blocks * WIDTH, end = LESSER(first + blocks * WIDTH, planes);
    floats cells[SMALL + WIDTH], results[SMALL + WIDTH], room[WRITER_ROOM] IF_MASK(, mask_room[WRITER_ROOM]);
    floats wheres[MASK ? SMALL + WIDTH : 1];
    Pooled parts[PAD_H + SMALL_SIDE * STRIDE_H + KERNEL_H];
    for (int row = 0; row < (OUT_H - 1) * STRIDE_H + KERNEL_H; ++row) parts[row] = no_cells();
    Writer values = open_writer(room, target + first * outputs, (end - first) * outputs, sizeof(TYPE), past_cache);
    IF_MASK(Writer masks =
                open_writer(mask_room, mask + first * outputs, (end - first) * outputs, sizeof(MASK_TYPE), past_cache));
    for (int plane = first; plane < end; plane += WIDTH) {
        const int stored = LESSER(end - plane, WIDTH) * outputs;
        load_planes(cells, source + plane * count, count, (planes - plane) * count);
        for (int x = 0; x < OUT_W; ++x)
            pool_column(cells, sizes, window, x, parts, results + x, wheres + (MASK ? x : 0));
        store_planes(results, outputs, stored, cells, &values);
#if MASK
        for (int at = 0; at < outputs; ++at) wheres[at] = MASK_BITS(as_ints(wheres[at]), plane + LANE);
        store_planes(wheres, outputs, stored, cells, &masks);
#endif
    }
    close_writer(&values);
    IF_MASK(close_writer(&masks));
}
