// target[outer, row, inner] = source[outer, indices[outer, row, inner], inner], or 0 for an index out of range.
// Shapes and strides are (outer, row, inner, unused). A work-item owns `run` values along `inner`. If WIDTH is above 1
// they share one index, and are adjacent in the source and the target.
// Constants: SOURCE_TYPE, TARGET_TYPE, INDEX_TYPE, WIDTH.
#include "lanes.h"

#define index_from_int(p) (*(p))
#define index_from_float(p) convert_int_sat(*(p))
#define index_from_half(p) convert_int_sat(vload_half(0, p))
#define AT(name, row) \
    (name + name##_offset + outer * name##_strides.s0 + row * name##_strides.s1 + inner * name##_strides.s2)

ITEM_KERNEL void gather(TENSOR(const SOURCE_TYPE, source), int4 source_strides, TENSOR(const INDEX_TYPE, indices),
                        int4 indices_strides, TENSOR(TARGET_TYPE, target), int4 target_strides, int4 shape,
                        int source_rows, int run) {
    if (WIDTH == 1) run = 1;
    const int item = get_global_id(0), runs = CEIL_DIV(shape.s2, run);
    const int first = item % runs * run, row = item / runs % shape.s1, outer = item / runs / shape.s1;
    if (outer >= shape.s0) return;
    int inner = first;
    const int index = PASTE(index_from_, INDEX_TYPE)(AT(indices, row));
    const bool exists = index >= 0 && index < source_rows;
    for (const int end = min(first + run, shape.s2); inner < end; inner += WIDTH) {
        floats value = 0.0f;
        if (exists) value = LOAD_SOME(SOURCE_TYPE, AT(source, index), end - inner);
        STORE_SOME(TARGET_TYPE, value, AT(target, row), end - inner);
    }
}
