// Reductions over teams of work-items. A group of GROUP items serves several tasks with `size` members each, and
// `across` neighbouring items belong to different tasks, so that they can read neighbouring memory.
// All three are powers of two, and every item of the group must make every call.
// Constants: GROUP, and EXCHANGE, the way in which items pass values.
#include "common.h"

#define BY_LOCAL_MEMORY 0
#define BY_SUB_GROUP 1
#define BY_WARP 2

#define TEAM_KERNEL kernel __attribute__((reqd_work_group_size(GROUP, 1, 1)))

// For a loop that reduces in each pass. Some compilers take minutes over many copies of the barriers.
#if EXCHANGE == BY_WARP
#define REDUCING UNROLL
#else
#define REDUCING _Pragma("nounroll")
#endif

typedef struct {
    int across, size, member;
    uint task;
    local float *scratch;  // GROUP floats
} Team;

INLINE Team join_team(uint group, int across, int size, local float *scratch) {
    const int item = get_local_id(0), across_bits = 31 - clz(across), size_bits = 31 - clz(size);
    const uint first_task = group * (GROUP >> size_bits);
    const int task = (item >> (across_bits + size_bits) << across_bits) + (item & (across - 1));
    const Team team = {across, size, (item >> across_bits) & (size - 1), first_task + task, scratch};
    return team;
}

typedef enum { SUM, GREATEST, LEAST_INT } Reduction;  // an int travels as the bits of a float

INLINE float combine(Reduction how, float a, float b) {
    return how == SUM ? a + b : how == GREATEST ? fmax(a, b) : as_float(min(as_int(a), as_int(b)));
}

INLINE float identity(Reduction how) { return how == SUM ? 0.0f : how == GREATEST ? -INFINITY : as_float(INT_MAX); }

#if EXCHANGE == BY_WARP

INLINE float over_warp(Team team, Reduction how, float value) {
    UNROLL for (int step = 16; step; step /= 2) {
        if (step < team.across || step >= team.across * team.size) continue;
        float other;
        __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, 0xffffffff;" : "=f"(other) : "f"(value), "r"(step));
        value = combine(how, value, other);
    }
    return value;
}

INLINE float over_team(Team team, Reduction how, float value) {
    const int item = get_local_id(0), span = team.across * team.size, apart = max(team.across, 32);
    value = over_warp(team, how, value);
    if (span <= apart) return value;
    barrier(CLK_LOCAL_MEM_FENCE);
    team.scratch[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    // The members within a warp share out the results of all the team's warps.
    const local float *results = team.scratch + (item & -span) + (item & (apart - 1));
    const int in_warp = apart >> (31 - clz(team.across));
    value = identity(how);
    for (int at = (team.member & (in_warp - 1)) * apart; at < span; at += in_warp * apart)
        value = combine(how, value, results[at]);
    return over_warp(team, how, value);
}

#elif EXCHANGE == BY_SUB_GROUP && (defined(cl_intel_subgroups) || defined(cl_khr_subgroups))
#ifndef cl_intel_subgroups
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

// Which items form a sub-group is the driver's choice, so here the team must be the whole group.
INLINE float over_team(Team team, Reduction how, float value) {
    value = how == SUM        ? sub_group_reduce_add(value)
            : how == GREATEST ? sub_group_reduce_max(value)
                              : as_float(sub_group_reduce_min(as_int(value)));
    barrier(CLK_LOCAL_MEM_FENCE);
    if (get_sub_group_local_id() == 0) team.scratch[get_sub_group_id()] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    value = identity(how);
    for (int at = 0; at < get_num_sub_groups(); ++at) value = combine(how, value, team.scratch[at]);
    return value;
}

#else

// Up to sixteen members gather the others' values, and then all read theirs. That takes fewer barriers than a tree.
INLINE float over_team(Team team, Reduction how, float value) {
    const int item = get_local_id(0), first = item - team.member * team.across;
    const int gatherers = min(team.size, 16);
    barrier(CLK_LOCAL_MEM_FENCE);
    team.scratch[item] = value;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (team.member < gatherers) {
        for (int at = team.member + gatherers; at < team.size; at += gatherers)
            value = combine(how, value, team.scratch[first + at * team.across]);
        team.scratch[item] = value;
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    value = identity(how);
    for (int at = 0; at < gatherers; ++at) value = combine(how, value, team.scratch[first + at * team.across]);
    return value;
}

#endif
