// Pooling with large windows, on a CPU. A work-item owns `tasks` consecutive tasks. In dense NCHW a task is one
// output, with vectors along the window's rows. Channels-last it is BLOCK vectors of channels of one output.
// Constants: those of pool.h and writer.h, PLANAR and BLOCK.
#include "pool.h"
#include "writer.h"

#define SEGMENT 8  // vectors that are pooled apart, so that a long sum loses less
#define AHEAD 1024

#if PLANAR

// Whole planes are read once and in order.
INLINE void fetch_ahead(const global TYPE *cell, bool is_whole) {
    if (is_whole) PREFETCH_ONCE(cell + AHEAD);
    else PREFETCH(cell + AHEAD);
}

// The cells from `cell` up to `end`. `readable` cells follow the start of the plane in the blob.
INLINE void take_run(Pooled *pooled, const global TYPE *plane, int cell, int end, int readable, bool is_whole) {
    for (; cell + SEGMENT * WIDTH <= end; cell += SEGMENT * WIDTH) {
        Pooled part = no_cells();
        UNROLL for (int i = 0; i < SEGMENT * WIDTH; i += WIDTH) {
            fetch_ahead(plane + cell + i, is_whole);
            take(&part, LOAD(TYPE, WIDTH, plane + cell + i), cell + i + LANE);
        }
        merge(pooled, part);
    }
    for (; cell + WIDTH <= end; cell += WIDTH) {
        fetch_ahead(plane + cell, is_whole);
        take(pooled, LOAD(TYPE, WIDTH, plane + cell), cell + LANE);
    }
    if (cell >= end) return;
    fetch_ahead(plane + cell, is_whole);
    floats rest;
    if (cell + WIDTH <= readable) {
        rest = LOAD(TYPE, WIDTH, plane + cell);
    } else {
        FloatLanes lanes = {(floats)NEUTRAL};
        for (int lane = 0; lane < end - cell; ++lane) lanes.at[lane] = LOAD(TYPE, 1, plane + cell + lane);
        rest = lanes.all;
    }
    take(pooled, LANE < end - cell ? rest : NEUTRAL, cell + LANE);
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
    for (int plane = first; plane < LESSER(first + tasks, planes); ++plane) {
        Pooled lanes = no_cells();
        take_run(&lanes, source + plane * cells, 0, cells, (planes - plane) * cells, true);
        store_lanes(POOL_VALUES, lanes, SHARE_OF_PLANE, plane, plane);
    }
}

CPU_KERNEL void pool_windows(POOL_ARGUMENTS, int tasks) {
    SEEK_TENSORS;
    const int planes = IMAGES * CHANNELS, cells = IN_H * IN_W, first = get_global_id(0) * tasks;
    int x = first % OUT_W, y = first / OUT_W % OUT_H, plane = first / OUT_W / OUT_H;
    for (int output = first; output < LESSER(first + tasks, planes * OUT_H * OUT_W); ++output) {
        const Box box = cells_of(sizes, window, y, x);
        Pooled lanes = no_cells();
        for (int line = box.top * IN_W; line < box.bottom * IN_W; line += IN_W)
            take_run(&lanes, source + plane * cells, line + box.left, line + box.right, (planes - plane) * cells,
                     false);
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
