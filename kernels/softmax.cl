// Softmax on any device. A work-item owns one line.
// Constants: those of softmax.h.
#include "softmax.h"

kernel void softmax(SOFTMAX_ARGUMENTS) {
    const int line = get_global_id(0);
    if (line >= LINES) return;
    source += source_offset + SOURCE_OF(line);
    target += target_offset + TARGET_OF(line);
    float most = -INFINITY, sum = 0.0f, lost = 0.0f;
    for (int i = 0; i < LENGTH; ++i) most = fmax(most, LOAD(SOURCE_TYPE, 1, source + i * STEP));
    for (int i = 0; i < LENGTH; ++i) {  // Kahan's sum
        const float term = exp(LOAD(SOURCE_TYPE, 1, source + i * STEP) - most) - lost, before = sum;
        sum += term;
        lost = (sum - before) - term;
    }
    const float factor = FACTOR(sum);
    for (int i = 0; i < LENGTH; ++i) {
        const float shifted = LOAD(SOURCE_TYPE, 1, source + i * STEP) - most;
        STORE(TARGET_TYPE, 1, FINISH(KEPT(shifted, exp(shifted)), factor), target + i * INNER);
    }
}
