// Softmax on any device. A work-item owns one line.
// Constants: those of softmax.h.
#include "softmax.h"

kernel void softmax(SOFTMAX_ARGUMENTS) {
    const int line = get_global_id(0);
    if (line >= LINES) return;
    source += source_offset + SOURCE_OF(line);
    target += target_offset + TARGET_OF(line);
    float most = -INFINITY, sum = 0.0f, lost = 0.0f, ties = 0.0f;
    for (int i = 0; i < LENGTH; ++i) most = fmax(most, LOAD(SOURCE_TYPE, 1, source + i * STEP));
    for (int i = 0; i < LENGTH; ++i) {  // Kahan's sum
        const float shifted = SHIFTED(LOAD(SOURCE_TYPE, 1, source + i * STEP), most);
        const float term = TERM(shifted, exp(shifted)) - lost, before = sum;
        ties += TIE(shifted);
        sum += term;
        lost = (sum - before) - term;
    }
    const float factor = FACTOR(sum, ties);
    for (int i = 0; i < LENGTH; ++i) {
        const float shifted = SHIFTED(LOAD(SOURCE_TYPE, 1, source + i * STEP), most);
        STORE(TARGET_TYPE, 1, FINISH(KEPT(shifted, exp(shifted)), factor), target + i * INNER);
    }
}
