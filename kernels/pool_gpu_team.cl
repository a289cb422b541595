// Pooling with large windows, on a GPU. A team of work-items owns one output, of WIDTH channels if they lie last.
// Constants: those of pool.h and team.h, PLANAR (dense NCHW, with a WIDTH of 1), RUN, the cells in 16 bytes,
// and STAGED, the runs or columns that a group holds in local memory.
#include "pool.h"
#include "team.h"

#define IN_FLIGHT 4
#define COLUMN_IN_FLIGHT 12

INLINE Pooled gather_team(Team team, Pooled own) {
    FloatLanes total = {own.total}, weight = {own.weight};
    IntLanes where = {own.where};
    REDUCING for (int lane = 0; lane < WIDTH; ++lane) {
        const float mine = total.at[lane];
        total.at[lane] = over_team(team, METHOD == POOL_MAX ? GREATEST : SUM, mine);
        if (METHOD == POOL_STOCHASTIC) weight.at[lane] = over_team(team, SUM, weight.at[lane]);
        if (MASK) {
            const int claim = mine == total.at[lane] ? where.at[lane] : INT_MAX;
            where.at[lane] = as_int(over_team(team, LEAST_INT, as_float(claim)));
        }
    }
    const Pooled all = {total.all, weight.all, where.all};
    return all;
}

// Every team.size-th cell of the box.
INLINE Pooled pool_share(const global TYPE *plane, int width, int step, Box box, Team team) {
    const int columns = max(box.right - box.left, 1);
    const int count = max(box.bottom - box.top, 0) * max(box.right - box.left, 0);
    const int first = box.top * width + box.left, leap = team.size % columns;
    const int advance = team.size / columns * width + leap;
    int column = team.member % columns, cell = first + team.member / columns * width + column;
    Pooled pooled = no_cells();
    for (int at = team.member; at < count; at += IN_FLIGHT * team.size) {
        Pooled part = no_cells();
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
            const bool exists = at + i * team.size < count;
            const floats value = LOAD_ALIGNED(TYPE, WIDTH, plane + (exists ? cell : first) * step);
            take(&part, exists ? value : (floats)NEUTRAL, cell);
            column += leap;
            cell += column < columns ? advance : advance + width - columns;
            column -= column < columns ? 0 : columns;
        }
        merge(&pooled, part);
    }
    return pooled;
}

TEAM_KERNEL void pool_windows(POOL_ARGUMENTS, int across, int team_size) {
    local float scratch[GROUP];
    SEEK_TENSORS;
    const Team team = join_team(get_group_id(0), across, team_size, scratch);
    const uint vectors = CEIL_DIV(CHANNELS, WIDTH), tasks = IMAGES * vectors * OUT_H * OUT_W;
    uint task = min(team.task, tasks - 1);
#if PLANAR
    target += task;
    const int x = take_digit(&task, OUT_W), y = take_digit(&task, OUT_H);
    source += task * IN_H * IN_W;
    const int channel = take_digit(&task, CHANNELS), image = task, step = 1;
#else
    const int channel = take_digit(&task, vectors) * WIDTH;
    target += task * OUT_PITCH + channel;
    const int x = take_digit(&task, OUT_W), y = take_digit(&task, OUT_H), image = task, step = IN_PITCH;
    source += image * IN_H * IN_W * IN_PITCH + channel;
#endif
    const Pooled pooled = gather_team(team, pool_share(source, IN_W, step, cells_of(sizes, window, y, x), team));
    if (team.member == 0 && team.task < tasks) {
        STORE_ALIGNED(TYPE, WIDTH, result(pooled, SHARE(y, x)), target);
        IF_MASK(store_masks(POOL_VALUES, pooled.where, image, channel, y, x));
    }
}

#if PLANAR

// A group owns `run` rows of outputs. It pools each column under them, which reads memory in order, and then across.
TEAM_KERNEL void pool_by_columns(POOL_ARGUMENTS, int run) {
    local float columns[STAGED];
    SEEK_TENSORS;
    const int first = get_group_id(0) * run, count = min(run, IMAGES * CHANNELS * OUT_H - first);
    for (int at = get_local_id(0); at < count * IN_W; at += GROUP) {
        uint plane = at;
        const int x = take_digit(&plane, IN_W);
        plane += first;
        const int y = take_digit(&plane, OUT_H), end = END_INSIDE(y, H);
        const global TYPE *column = source + (plane * IN_H * IN_W + x);
        Pooled pooled = no_cells();
        for (int row = FIRST_INSIDE(y, H); row < end; row += COLUMN_IN_FLIGHT)
            UNROLL for (int i = 0; i < COLUMN_IN_FLIGHT; ++i)
                take(&pooled, row + i < end ? LOAD(TYPE, 1, column + (uint)((row + i) * IN_W)) : NEUTRAL, 0);
        columns[at] = pooled.total;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int at = get_local_id(0); at < count * OUT_W; at += GROUP) {
        uint line = at;
        const int x = take_digit(&line, OUT_W), end = END_INSIDE(x, W);
        Pooled pooled = no_cells();
        for (int column = FIRST_INSIDE(x, W); column < end; ++column)
            merge(&pooled, (Pooled){columns[line * IN_W + column], 0.0f, 0});
        STORE(TYPE, 1, result(pooled, SHARE((first + line) % OUT_H, x)), target + first * OUT_W + at);
    }
}

INLINE void store_plane(POOL_PARAMETERS, Team team, Pooled own) {
    const Pooled pooled = gather_team(team, own);
    if (team.member || team.task >= IMAGES * CHANNELS) return;
    STORE(TYPE, 1, result(pooled, SHARE_OF_PLANE), target + team.task);
    IF_MASK(mask[team.task] = MASK_VALUE(pooled.where, (int)team.task));
}

// Global pooling of small planes. The group copies all of its teams' planes to local memory, in aligned runs.
TEAM_KERNEL void pool_staged_planes(POOL_ARGUMENTS, int across, int team_size) {
    local float scratch[GROUP];
    local uint4 runs[STAGED];
    local TYPE *staged = (local TYPE *)runs;
    const Team team = join_team(get_group_id(0), across, team_size, scratch);
    const int planes = IMAGES * CHANNELS, cells = IN_H * IN_W, item = get_local_id(0);
    const int teams = GROUP >> (31 - clz(team_size)), first = get_group_id(0) * teams;
    const int origin = (source_offset + first * cells) & -RUN;
    const int count = source_offset + min(first + teams, planes) * cells - origin, whole_runs = count / RUN;
    uint4 loaded[STAGED / GROUP];
    UNROLL for (int i = 0; i < STAGED / GROUP; ++i)
        loaded[i] = item + i * GROUP < whole_runs ? ((const global uint4 *)(source + origin))[item + i * GROUP] : 0;
    for (int at = whole_runs * RUN + item; at < count; at += GROUP)
        STORE(TYPE, 1, LOAD(TYPE, 1, source + origin + at), staged + at);
    UNROLL for (int i = 0; i < STAGED / GROUP; ++i)
        if (item + i * GROUP < whole_runs) runs[item + i * GROUP] = loaded[i];
    barrier(CLK_LOCAL_MEM_FENCE);
    staged += source_offset + (int)min(team.task, (uint)planes - 1) * cells - origin;
    Pooled pooled = no_cells();
    _Pragma("unroll 4") for (int cell = team.member; cell < cells; cell += team.size)
        take(&pooled, LOAD(TYPE, 1, staged + cell), cell);
    SEEK_TENSORS;
    store_plane(POOL_VALUES, team, pooled);
}

// Global pooling. A plane may begin anywhere, so the team reads the aligned runs that cover it and blanks the rest.
TEAM_KERNEL void pool_whole_planes(POOL_ARGUMENTS, int across, int team_size) {
    local float scratch[GROUP];
    const Team team = join_team(get_group_id(0), across, team_size, scratch);
    const int planes = IMAGES * CHANNELS, cells = IN_H * IN_W, plane = min(team.task, (uint)planes - 1);
    const int start = source_offset + plane * cells, end = start + cells;
    const int runs_end = min(end, (source_offset + planes * cells) & -RUN);  // the blob's last run may be cut short
    Pooled pooled = no_cells();
    for (int at = (start & -RUN) + team.member * RUN; at < runs_end; at += IN_FLIGHT * team.size * RUN) {
        Pooled part = no_cells();
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
            const int first = at + i * team.size * RUN;
            const union {
                VECTOR(RUN) all;
                float at[RUN];
            } run = {LOAD_ALIGNED(TYPE, RUN, source + (first < runs_end ? first : at))};
            UNROLL for (int j = 0; j < RUN; ++j)
                take(&part, INSIDE(first + j - start, runs_end - start) ? run.at[j] : NEUTRAL, first + j - start);
        }
        merge(&pooled, part);
    }
    for (int at = max(start, runs_end) + team.member; at < end; at += team.size)
        take(&pooled, LOAD(TYPE, 1, source + at), at - start);
    SEEK_TENSORS;
    store_plane(POOL_VALUES, team, pooled);
}

#endif
