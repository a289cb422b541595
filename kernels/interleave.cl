// Deals WAYS runs of a row out in turn: target[i * WAYS + way] = source[way * apart + i], for i below `length`.
// A work-item owns `rows_each` rows. Constants: TYPE, WAYS, and WIDTH, which is at most `length`.
#include "common.h"

typedef union {
    VECTOR(WIDTH) vectors[WAYS];
    float lanes[WAYS * WIDTH];
} Block;

CPU_KERNEL void interleave(int rows, int rows_each, int length, int apart, TENSOR(const TYPE, source), int source_pitch,
                           TENSOR(TYPE, target), int target_pitch) {
    const int first = get_global_id(0) * rows_each, end = min(first + rows_each, rows);
    for (int row = first; row < end; ++row) {
        for (int next = 0; next < length; next += WIDTH) {
            const int i = min(next, length - WIDTH);  // the last vector overlaps the one before
            const global TYPE *from = source + source_offset + row * source_pitch + i;
            global TYPE *to = target + target_offset + row * target_pitch + i * WAYS;
            Block runs, dealt;
            UNROLL for (int way = 0; way < WAYS; ++way) runs.vectors[way] = LOAD(TYPE, WIDTH, from + way * apart);
            UNROLL for (int at = 0; at < WAYS * WIDTH; ++at)
                dealt.lanes[at] = runs.lanes[at % WAYS * WIDTH + at / WAYS];
            UNROLL for (int way = 0; way < WAYS; ++way) STORE(TYPE, WIDTH, dealt.vectors[way], to + way * WIDTH);
        }
    }
}
