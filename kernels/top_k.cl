// target[outer, rank, inner] = the row that holds the rank-th largest of source[outer, :, inner]. Among equal values
// the later row comes first. Each rank takes one pass, over the values that come after the previous rank's.
// Shapes and strides are (outer, row or rank, inner, unused). What a work-item owns is said at each kernel.
// Constants: SOURCE_TYPE, WIDTH, GROUP, RANKS (1, or the argument `ranks`).
#include "lanes.h"

#define PARAMS                                                                                                      \
    TENSOR(const SOURCE_TYPE, source), int4 shape, int4 source_strides, TENSOR(float, target), int4 target_strides, \
        int ranks
#define SOURCE_AT(outer, inner) (source + source_offset + outer * source_strides.s0 + inner * source_strides.s2)
#define TARGET_AT(outer, rank, inner) \
    target[target_offset + outer * target_strides.s0 + rank * target_strides.s1 + (inner) * target_strides.s2]

// A value as an int that sorts alike, so that NaN has a place too, and its row.
typedef struct {
    ints key, row;
} Entry;
#define NONE ((Entry){(ints)(INT_MIN), (ints)(-1)})

// Rows are offered in rising order. In the first pass there is no `previous`.
INLINE void offer(Entry *best, floats value, ints row, ints exists, Entry previous, int rank) {
    const ints bits = as_ints(value == 0.0f ? 0.0f : value), key = bits ^ ((bits >> 31) & INT_MAX);
    ints wins = exists && key >= best->key;
    if (rank > 0) wins = wins && (key < previous.key || (key == previous.key && row < previous.row));
    best->key = wins ? key : best->key;
    best->row = wins ? row : best->row;
}

// A work-item owns WIDTH neighbours along `inner`, where the source is adjacent unless WIDTH is 1.
ITEM_KERNEL void top_k_columns(PARAMS) {
    const int item = get_global_id(0), vectors = CEIL_DIV(shape.s2, WIDTH);
    const int inner = item % vectors * WIDTH, outer = item / vectors, count = min(WIDTH, shape.s2 - inner);
    if (outer >= shape.s0) return;
    Entry previous = NONE;
    for (int rank = 0; rank < RANKS; ++rank) {
        Entry best = NONE;
        for (int row = 0; row < shape.s1; ++row)
            offer(&best, LOAD_SOME(SOURCE_TYPE, SOURCE_AT(outer, inner) + row * source_strides.s1, count), row, -1,
                  previous, rank);
        const FloatLanes rows = {WIDE(convert_float)(best.row)};
        for (int i = 0; i < count; ++i) TARGET_AT(outer, rank, inner + i) = rows.at[i];
        previous = best;
    }
}

#if WIDTH > 1
INLINE int largest_lane(ints v) { PASTE(FOLD_, WIDTH)(int, GREATER, v); }

// A work-item owns `run` searches, each among adjacent values. Up to `readable` of them may be loaded.
CPU_KERNEL void top_k_rows(PARAMS, int readable, int run) {
    const int first = get_global_id(0) * run, end = min(first + run, shape.s0 * shape.s2);
    for (int index = first; index < end; ++index) {
        const int inner = index % shape.s2, outer = index / shape.s2;
        Entry previous = NONE;
        for (int rank = 0; rank < RANKS; ++rank) {
            Entry best = NONE;
            for (int row = 0; row < shape.s1; row += WIDTH)
                offer(&best, LOAD_SOME(SOURCE_TYPE, SOURCE_AT(outer, inner) + row, readable - row), row + LANE,
                      row + LANE < shape.s1, previous, rank);
            previous.key = largest_lane(best.key);
            previous.row = largest_lane(best.key == previous.key ? best.row : -1);
            TARGET_AT(outer, rank, inner) = previous.row.s0;
        }
    }
}
#else
// A work-group owns one search.
kernel void top_k_in_groups(PARAMS) {
    local long entries[GROUP];
    const int member = get_local_id(0), inner = get_group_id(0) % shape.s2, outer = get_group_id(0) / shape.s2;
    Entry previous = NONE;
    for (int rank = 0; rank < RANKS; ++rank) {
        Entry best = NONE;
        for (int row = member; row < shape.s1; row += GROUP)
            offer(&best, LOAD(SOURCE_TYPE, 1, SOURCE_AT(outer, inner) + row * source_strides.s1), row, 1,
                  previous, rank);
        entries[member] = upsample(best.key, (uint)(best.row + 1));
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int distance = GROUP / 2; distance > 0; distance /= 2) {
            if (member < distance) entries[member] = max(entries[member], entries[member + distance]);
            barrier(CLK_LOCAL_MEM_FENCE);
        }
        previous.key = entries[0] >> 32;
        previous.row = (int)(entries[0] & INT_MAX) - 1;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member == 0) TARGET_AT(outer, rank, inner) = previous.row;
    }
}
#endif
