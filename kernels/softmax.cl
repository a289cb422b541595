// Softmax over the middle axis of outer x length x inner, on any device. A work-item owns one line along that axis.
// Constants: TYPE, LOG.
#include "common.h"

kernel void softmax(TENSOR(const TYPE, source), TENSOR(TYPE, target), int outer, int length, int inner) {
    const int item = get_global_id(0);
    if (item >= outer * inner) return;
    const int first = item / inner * length * inner + item % inner;
    source += source_offset + first;
    target += target_offset + first;
    float most = -INFINITY, sum = 0.0f, lost = 0.0f;
    for (int i = 0; i < length; ++i) most = fmax(most, LOAD(TYPE, 1, source + i * inner));
    for (int i = 0; i < length; ++i) {
        const float term = exp(LOAD(TYPE, 1, source + i * inner) - most) - lost, before = sum;
        sum += term;
        lost = (sum - before) - term;
    }
    for (int i = 0; i < length; ++i) {
        const float shifted = LOAD(TYPE, 1, source + i * inner) - most;
        STORE(TYPE, 1, LOG ? shifted - log(sum) : exp(shifted) / sum, target + i * inner);
    }
}
