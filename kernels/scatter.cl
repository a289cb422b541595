// The transpose of gather.cl: target[outer, indices[outer, row, inner], inner] is the sum of source[outer, row, inner].
// A work-item owns one line of the target and adds in the order of the rows, so every run gives the same bits.
// Shapes and strides are (outer, row, inner, unused). The target is dense. Constants: INDEX_TYPE.
#include "common.h"

kernel void scatter_add(TENSOR(const float, source), int4 source_strides, TENSOR(const INDEX_TYPE, indices),
                        int4 indices_strides, TENSOR(float, target), int4 shape, int target_rows) {
    const int inner = get_global_id(0) % shape.s2, outer = get_global_id(0) / shape.s2;
    if (outer >= shape.s0) return;
    source += source_offset + outer * source_strides.s0 + inner * source_strides.s2;
    indices += indices_offset + outer * indices_strides.s0 + inner * indices_strides.s2;
    target += target_offset + outer * target_rows * shape.s2 + inner;
    for (int row = 0; row < target_rows; ++row) target[row * shape.s2] = 0.0f;
    for (int row = 0; row < shape.s1; ++row) {
        const int index = convert_int_sat(indices[row * indices_strides.s1]);
        if (index >= 0 && index < target_rows) target[index * shape.s2] += source[row * source_strides.s1];
    }
}
