// Pooling with large windows, on a CPU. A work-item owns `tasks` consecutive tasks. In dense NCHW a task is one
// output, with vectors along the window's rows. Channels-last it is BLOCK vectors of channels of one output.
// Constants: those of pool.h and writer.h, PLANAR and BLOCK.
#include "pool.h"
#include "writer.h"

#define SEGMENT 8  // vectors that are pooled apart, so that a long sum loses less
#define AHEAD 1024

#if PLANAR

#define STREAMS 4  // whole planes at a time, far apart, since a core reads several places in memory quicker than one
#define EACH_PLANE(i) UNROLL for (int i = 0; i < STREAMS; ++i) if (i < count)

// Whole planes are read once and in order.
INLINE void fetch_ahead(const global TYPE *cell, bool is_whole) {
    if (is_whole) PREFETCH_ONCE(cell + AHEAD / 2);
    else PREFETCH(cell + AHEAD);
}

INLINE floats few_cells(const global TYPE *cells, int count) {
    FloatLanes lanes = {(floats)NEUTRAL};
    _Pragma("nounroll") for (int lane = 0; lane < count; ++lane) lanes.at[lane] = LOAD(TYPE, 1, cells + lane);
    return lanes.all;
}

// The cells from `cell` up to `end` of `count` planes. `readable` cells follow the start of the last in the blob.
INLINE void take_runs(Pooled *pooled, const global TYPE *const *planes, int count, int cell, int end, int readable,
                      bool is_whole) {
    for (; cell + SEGMENT * WIDTH <= end; cell += SEGMENT * WIDTH) EACH_PLANE(i) {
        Pooled part = no_cells();
        UNROLL for (int step = 0; step < SEGMENT * WIDTH; step += WIDTH) {
            fetch_ahead(planes[i] + cell + step, is_whole);
            take(&part, LOAD(TYPE, WIDTH, planes[i] + cell + step), cell + step + LANE);
        }
        merge(pooled + i, part);
    }
    _Pragma("nounroll") for (; cell + WIDTH <= end; cell += WIDTH) EACH_PLANE(i) {
        fetch_ahead(planes[i] + cell, is_whole);
        take(pooled + i, LOAD(TYPE, WIDTH, planes[i] + cell), cell + LANE);
    }
    if (cell < end) EACH_PLANE(i) {
        fetch_ahead(planes[i] + cell, is_whole);
        const global TYPE *last = planes[i] + cell;
        const floats rest = cell + WIDTH <= readable ? LOAD(TYPE, WIDTH, last) : few_cells(last, end - cell);
        take(pooled + i, LANE < end - cell ? rest : NEUTRAL, cell + LANE);
    }
}

INLINE void store_lanes(POOL_PARAMETERS, Pooled lanes, float share, int plane, int output) {
    const float total = METHOD == POOL_MAX ? greatest_lane(lanes.total) : sum_of_lanes(lanes.total);
    const Pooled pooled = {(floats)total, (floats)sum_of_lanes(lanes.weight), lanes.where};
    STORE(TYPE, 1, result(pooled, share).s0, target + output);
    IF_MASK(mask[output] = MASK_VALUE(least_lane(lanes.total == total ? lanes.where : INT_MAX), plane));
}

CPU_KERNEL void pool_whole_planes(POOL_ARGUMENTS, int tasks) {
    SEEK_TENSORS;
    const int planes = IMAGES * CHANNELS, cells = IN_H * IN_W, first = get_global_id(0) * tasks;
    const int end = LESSER(first + tasks, planes), apart = CEIL_DIV(end - first, STREAMS);
    for (int start = first; start < first + apart; ++start) {
        const int count = start + (STREAMS - 1) * apart < end ? STREAMS : CEIL_DIV(end - start, apart);
        Pooled lanes[STREAMS];
        const global TYPE *starts[STREAMS];
        EACH_PLANE(i) lanes[i] = no_cells(), starts[i] = source + (start + i * apart) * cells;
        take_runs(lanes, starts, count, 0, cells, (planes - start - (count - 1) * apart) * cells, true);
        EACH_PLANE(i) store_lanes(POOL_VALUES, lanes[i], SHARE_OF_PLANE, start + i * apart, start + i * apart);
    }
}

CPU_KERNEL void pool_windows(POOL_ARGUMENTS, int tasks) {
    SEEK_TENSORS;
    const int planes = IMAGES * CHANNELS, cells = IN_H * IN_W, first = get_global_id(0) * tasks;
    int x = first % OUT_W, y = first / OUT_W % OUT_H, plane = first / OUT_W / OUT_H;
    for (int output = first; output < LESSER(first + tasks, planes * OUT_H * OUT_W); ++output) {
        const Box box = cells_of(sizes, window, y, x);
        Pooled lanes = no_cells();
        const global TYPE *start = source + plane * cells;
        for (int line = box.top * IN_W; line < box.bottom * IN_W; line += IN_W)
            take_runs(&lanes, &start, 1, line + box.left, line + box.right, (planes - plane) * cells, false);
        store_lanes(POOL_VALUES, lanes, SHARE(y, x), plane, output);
        if (++x == OUT_W) x = 0, ++y;
        if (y == OUT_H) y = 0, ++plane;
    }
}

#else

// The last vector of a pixel begins at `last_channel`, and may overlap the one before.
CPU_KERNEL void pool_windows(POOL_ARGUMENTS, int tasks, int last_channel) {
    SEEK_TENSORS;
    const int blocks = CEIL_DIV(CHANNELS, BLOCK * WIDTH), first = get_global_id(0) * tasks;
    for (int task = first; task < LESSER(first + tasks, IMAGES * OUT_H * OUT_W * blocks); ++task) {
        uint digits = task;
        const int start = take_digit(&digits, blocks) * BLOCK * WIDTH, pixel = digits;
        const int x = take_digit(&digits, OUT_W), y = take_digit(&digits, OUT_H), image = digits;
        const int vectors = LESSER(CEIL_DIV(CHANNELS - start, WIDTH), BLOCK);
        const Box box = cells_of(sizes, window, y, x);
        Pooled pooled[BLOCK];
        for (int v = 0; v < vectors; ++v) pooled[v] = no_cells();
        for (int line = box.top * IN_W; line < box.bottom * IN_W; line += IN_W) {
            for (int segment = line + box.left; segment < line + box.right; segment += SEGMENT) {
                const int end = LESSER(segment + SEGMENT, line + box.right);
                for (int v = 0; v < vectors; ++v) {
                    const int channel = LESSER(start + v * WIDTH, last_channel);
                    const global TYPE *channels = source + image * IN_H * IN_W * IN_PITCH + channel;
                    Pooled part = no_cells();
                    UNROLL for (int i = 0; i < SEGMENT; ++i)
                        if (segment + i < end)
                            take(&part, LOAD(TYPE, WIDTH, channels + (segment + i) * IN_PITCH), segment + i);
                    merge(&pooled[v], part);
                }
            }
        }
        for (int v = 0; v < vectors; ++v) {
            const int channel = LESSER(start + v * WIDTH, last_channel);
            STORE(TYPE, WIDTH, result(pooled[v], SHARE(y, x)), target + pixel * OUT_PITCH + channel);
            IF_MASK(store_masks(POOL_VALUES, pooled[v].where, image, channel, y, x));
        }
    }
}

#endif
