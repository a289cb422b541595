// Softmax on a GPU. A team of work-items owns one line, and each member every team.size-th vector of it.
// With RESIDENT, a member's vectors are at most HELD and stay in registers. Otherwise the line is read twice,
// HELD vectors at a time.
// Constants: those of softmax.h and team.h, RESIDENT, HELD, and SIDEWAYS: the lanes of a vector are neighbouring
// lines, not neighbours in a line. Vectors are aligned.
#include "softmax.h"
#include "team.h"

#define ALONG (SIDEWAYS ? 1 : WIDTH)

INLINE floats exponential(floats x) {
#if EXCHANGE == BY_WARP
    FloatLanes lanes = {x * M_LOG2E_F};
    UNROLL for (int i = 0; i < WIDTH; ++i) __asm__("ex2.approx.ftz.f32 %0, %1;" : "=f"(lanes.at[i]) : "f"(lanes.at[i]));
    return lanes.all;
#else
    return exp(x);
#endif
}

// What a member keeps of the whole line: one number, or one for each lane.
#if SIDEWAYS
typedef floats Summary;
#define GREATEST_OF(vector) (vector)
#define SUM_OF(vector) (vector)
INLINE floats over_line(Team team, Reduction how, floats value) {
    FloatLanes lanes = {value};
    REDUCING for (int i = 0; i < WIDTH; ++i) lanes.at[i] = over_team(team, how, lanes.at[i]);
    return lanes.all;
}
#else
typedef float Summary;
#define GREATEST_OF greatest_lane
#define SUM_OF sum_of_lanes
#define over_line over_team
#endif

// Fills `held` from position `first` on, with -infinity past the end, and gives the greatest.
INLINE Summary load_held(floats *held, const global SOURCE_TYPE *line, int first, int apart, int length, int step) {
    UNROLL for (int i = 0; i < HELD; ++i) {
        const int at = first + i * apart;
        held[i] = at < length ? LOAD_ALIGNED(SOURCE_TYPE, WIDTH, line + at * step) : (floats)-INFINITY;
    }
    Summary most = -INFINITY;
    UNROLL for (int i = 0; i < HELD; ++i) most = fmax(most, GREATEST_OF(held[i]));
    return most;
}

// Turns `held` into what is kept, gives the sum of the terms, and counts the ties.
INLINE Summary raise_held(floats *held, Summary most, Summary *ties) {
    Summary sum = 0.0f;
    UNROLL for (int i = 0; i < HELD; ++i) {
        const floats shifted = SHIFTED(held[i], most), power = exponential(shifted);
        held[i] = KEPT(shifted, power);
        sum += SUM_OF(TERM(shifted, power));
        if (LOG) *ties += SUM_OF(TIE(shifted));
    }
    return sum;
}

// Turns a sum and its ties, counted from `old`, into those that are counted from a maximum that may be greater.
INLINE void rebase(Summary *sum, Summary *ties, Summary old, Summary most) {
    *sum = (LOG ? *sum + (old < most ? *ties : 0.0f) : *sum) * exp(SHIFTED(old, most));
    if (LOG) *ties = old < most ? 0.0f : *ties;
}

INLINE void store_held(const floats *held, Summary factor, global TARGET_TYPE *line, int first, int apart, int length,
                       int step) {
    UNROLL for (int i = 0; i < HELD; ++i) {
        const int at = first + i * apart;
        if (at < length) STORE_ALIGNED(TARGET_TYPE, WIDTH, FINISH(held[i], factor), line + at * step);
    }
}

TEAM_KERNEL void softmax_teams(SOFTMAX_ARGUMENTS, int across, int team_size, int lines_ahead) {
    local float scratch[GROUP];
    const Team team = join_team(get_group_id(0), across, team_size, scratch);
    const uint wanted = team.task * (WIDTH / ALONG), line = wanted < LINES ? wanted : 0;
    const int length = wanted < LINES ? LENGTH : 0, first = team.member * ALONG, apart = team.size * ALONG;
    const int source_step = ALONG > 1 ? 1 : STEP, target_step = ALONG > 1 ? 1 : INNER;
    source += source_offset + (int)(ALONG > 1 ? line * strides.s0 : SOURCE_OF(line));
    target += target_offset + (int)(ALONG > 1 ? line * LENGTH : TARGET_OF(line));
    floats held[HELD];
    Summary ties = 0.0f;
#if RESIDENT
    const Summary own_most = load_held(held, source, first, apart, length, source_step);
#if EXCHANGE == BY_WARP && ALONG > 1
    // A line that fills a compute unit leaves memory idle while it is summed, so fetch a line that starts soon.
    if (lines_ahead && line + lines_ahead < LINES)
        for (int at = team.member * 32; at < length; at += team.size * 32)
            __asm__ volatile("prefetch.global.L2 [%0];" ::"l"(source + lines_ahead * strides.s0 + at));
#endif
    const Summary sum = over_line(team, SUM, raise_held(held, over_line(team, GREATEST, own_most), &ties));
    store_held(held, FACTOR(sum, over_line(team, SUM, ties)), target, first, apart, length, target_step);
#else
    Summary own_most = -FLT_MAX, own_sum = 0.0f;  // not -infinity, whose difference from itself is NaN
    for (int at = first; at < length; at += HELD * apart) {
        const Summary most = fmax(own_most, load_held(held, source, at, apart, length, source_step));
        rebase(&own_sum, &ties, own_most, most);
        own_sum += raise_held(held, most, &ties);
        own_most = most;
    }
    const Summary most = over_line(team, GREATEST, own_most);
    rebase(&own_sum, &ties, own_most, most);
    const Summary sum = over_line(team, SUM, own_sum), factor = FACTOR(sum, over_line(team, SUM, ties));
    // Backwards, since the end of the line is likeliest to be in the cache still.
    for (int at = first + (LENGTH - 1) / (HELD * apart) * HELD * apart; at >= 0; at -= HELD * apart) {
        load_held(held, source, at, apart, length, source_step);
        raise_held(held, most, &ties);
        store_held(held, factor, target, at, apart, length, target_step);
    }
#endif
}
