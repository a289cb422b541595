// Lists the `most` best of what suppress.cl has kept of an image, by class and then by falling score. Among equal
// scores the first win. A row is the image, the class, the score and the box. A row before them begins with their
// count. A work-group owns one image. Constants: GROUP, CLASSES.
#include "ranking.h"

#define KEPT_ROW 5
#define LISTED_ROW 7
#define KEY_BITS 32
#define DIGIT_BITS (GROUP == 1 ? 1 : 4)
#define TRIALS ((1 << DIGIT_BITS) - 1)
#define ALL_TRIALS (KEY_BITS / DIGIT_BITS * TRIALS)

// Keys sort like scores. That of a spare row is 0.
INLINE uint key_of(float score) { return isnan(score) ? 0 : in_order(score); }

// How many rows of a class have a key above the bound.
INLINE int rows_above(const global float *rows, int depth, uint bound) {
    int count = 0;
    for (int step = 1 << (31 - clz(depth | 1)); step; step /= 2)
        if (count + step <= depth && key_of(rows[(count + step - 1) * KEPT_ROW]) > bound) count += step;
    return count;
}

RANKING_KERNEL void list_best(TENSOR(const float, kept), int depth, TENSOR(float, target), int most) {
    SHARED int counts[ALL_TRIALS + 1], ends[CLASSES], ties[CLASSES];
    const int image = get_group_id(0);
    kept += kept_offset + image * CLASSES * depth * KEPT_ROW;
    target += target_offset + image * (1 + most) * LISTED_ROW;
    FOR_EACH(i, 0, ALL_TRIALS + 1) counts[i] = 0;
    SYNC();
    // Looking at every row also brings them into the cache side by side, where the searches would wait for each.
    int own = 0;
#if GROUP > 1
#pragma unroll 8
#endif
    FOR_EACH(row, 0, CLASSES * depth) own += !isnan(kept[row * KEPT_ROW]);
    ADD(counts + ALL_TRIALS, own);
    SYNC();

    // Digit by digit, a key that at most `most` rows are above, and if those are fewer, the least such key.
    uint bound = counts[ALL_TRIALS] <= most ? 0 : UINT_MAX;
    int above = 0;
    _Pragma("nounroll") for (int bit = KEY_BITS - DIGIT_BITS; bit >= 0; bit -= DIGIT_BITS) {
        // A barrier in a loop that may end early crashes Intel's compiler.
        const bool is_open = bound && above < most;
        const uint highest = bound - (1u << bit);
        SHARED int *tried = counts + bit / DIGIT_BITS * TRIALS;
        FOR_EACH(i, 0, is_open ? CLASSES * TRIALS : 0) {
            const uint trial = i % TRIALS;
            ADD(tried + trial, rows_above(kept + i / TRIALS * depth * KEPT_ROW, depth, highest - (trial << bit)));
        }
        SYNC();
        UNROLL for (uint trial = 0; trial < TRIALS; ++trial)
            if (is_open && tried[trial] <= most) bound = highest - (trial << bit), above = tried[trial];
    }
    FOR_EACH(label, 0, CLASSES) {
        const global float *rows = kept + label * depth * KEPT_ROW;
        ends[label] = rows_above(rows, depth, bound);
        ties[label] = bound && above < most ? rows_above(rows, depth, bound - 1) - ends[label] : 0;
    }
    SYNC();
    if (ITEM == 0) {
        int count = 0, room = most - above;
        for (int label = 0; label < CLASSES; ++label) {
            const int tied = min(ties[label], room);
            room -= tied;
            ends[label] = count += ends[label] + tied;
        }
        target[0] = count;
    }
    SYNC();
    int label = 0;
    FOR_EACH(row, 0, ends[CLASSES - 1]) {
        while (ends[label] <= row) ++label;
        const global float *from = kept + (label * depth + row - (label ? ends[label - 1] : 0)) * KEPT_ROW;
        global float *to = target + (1 + row) * LISTED_ROW;
        to[0] = image, to[1] = label;
        UNROLL for (int i = 0; i < KEPT_ROW; ++i) to[2 + i] = from[i];
    }
}
