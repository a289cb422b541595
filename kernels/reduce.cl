// target[outer, part, inner] = scale * the sum of TERM(source[outer, row, inner]) over the rows of one part.
// Shapes and strides are (outer, row or part, inner, unused). What a work-item owns is said at each kernel.
// Constants: SOURCE_TYPE, TARGET_TYPE, WIDTH, TERM (an expression of `x` that is 0 at 0), GROUP.
#include "lanes.h"

// Sums are taken in blocks, so that the rounding error of a long row stays small.
#define BLOCK 128

#define PARAMS                                                                                       \
    TENSOR(const SOURCE_TYPE, source), int4 shape, int4 source_strides, TENSOR(TARGET_TYPE, target), \
        int4 target_strides, int parts, float scale

INLINE floats term(floats x) { return TERM; }

// Declares, for one sum, where its `terms` start, how many `rows` they are, and where its `result` goes.
#define SEEK(outer, part, inner)                                                                    \
    const int share = CEIL_DIV(shape.s1, parts), rows = min(share, shape.s1 - part * share);        \
    const global SOURCE_TYPE *terms = source + source_offset + outer * source_strides.s0 +          \
                                      part * share * source_strides.s1 + inner * source_strides.s2; \
    global TARGET_TYPE *result =                                                                    \
        target + target_offset + outer * target_strides.s0 + part * target_strides.s1 + inner * target_strides.s2;

// A work-item owns WIDTH sums that are neighbours along `inner`, where the source is adjacent unless WIDTH is 1.
ITEM_KERNEL void reduce_columns(PARAMS) {
    const int item = get_global_id(0), vectors = CEIL_DIV(shape.s2, WIDTH);
    const int inner = item % vectors * WIDTH, part = item / vectors % parts, outer = item / vectors / parts;
    if (outer >= shape.s0) return;
    SEEK(outer, part, inner)
    const int count = min(WIDTH, shape.s2 - inner);
    floats total = 0.0f;
    for (int first = 0; first < rows; first += BLOCK) {
        floats sum = 0.0f;
        for (int row = first; row < min(first + BLOCK, rows); ++row)
            sum += term(LOAD_SOME(SOURCE_TYPE, terms + row * source_strides.s1, count));
        total += sum;
    }
    const FloatLanes results = {total * scale};
    for (int i = 0; i < count; ++i) STORE(TARGET_TYPE, 1, results.at[i], result + i * target_strides.s2);
}

#if WIDTH > 1
// A work-item owns `run` sums, whose terms are adjacent.
CPU_KERNEL void reduce_rows(PARAMS, int run) {
    const int start = get_global_id(0) * run, end = min(start + run, shape.s0 * parts * shape.s2);
    for (int index = start; index < end; ++index) {
        const int inner = index % shape.s2, part = index / shape.s2 % parts, outer = index / shape.s2 / parts;
        SEEK(outer, part, inner)
        floats total = 0.0f;
        for (int first = 0; first < rows; first += BLOCK * WIDTH) {
            floats sum = 0.0f;
            for (int row = first; row < min(first + BLOCK * WIDTH, rows); row += WIDTH)
                sum += term(LOAD_SOME(SOURCE_TYPE, terms + row, rows - row));
            total += sum;
        }
        STORE(TARGET_TYPE, 1, sum_of_lanes(total) * scale, result);
    }
}
#else
// A team of work-items (a power of two, GROUP at most) owns one sum.
kernel void reduce_in_teams(PARAMS, int team) {
    local float sums[GROUP];
    const int place = get_local_id(0), member = place & (team - 1);
    const int index = get_group_id(0) * (GROUP / team) + place / team;
    const int inner = index % shape.s2, part = index / shape.s2 % parts, outer = index / shape.s2 / parts;
    const bool exists = outer < shape.s0;
    SEEK((exists ? outer : 0), part, inner)
    float sum = 0.0f;
    for (int row = member; row < rows; row += team) sum += term(LOAD(SOURCE_TYPE, 1, terms + row * source_strides.s1));
    sums[place] = sum;
    for (int distance = team / 2; distance > 0; distance /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (member < distance) sums[place] += sums[place + distance];
    }
    if (exists && member == 0) STORE(TARGET_TYPE, 1, sums[place] * scale, result);
}
#endif
