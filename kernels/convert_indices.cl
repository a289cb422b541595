// Copies indices to another integer type, in which one that does not fit stays out of range. A work-item owns one.
// Constants: SOURCE_TYPE, TARGET_TYPE.
#include "common.h"

kernel void convert_indices(TENSOR(const SOURCE_TYPE, source), TENSOR(TARGET_TYPE, target), int count) {
    const int at = get_global_id(0);
    if (at < count) target[target_offset + at] = PASTE(PASTE(convert_, TARGET_TYPE), _sat)(source[source_offset + at]);
}
