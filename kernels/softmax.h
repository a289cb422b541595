// What all softmax kernels share. The blob is outer x length x inner, and a line runs along the middle axis.
// The target is dense. Constants: SOURCE_TYPE, TARGET_TYPE, WIDTH, LOG.
#include "vectors.h"

#define SOFTMAX_ARGUMENTS TENSOR(const SOURCE_TYPE, source), TENSOR(TARGET_TYPE, target), int4 sizes, int4 strides
#define OUTER sizes.s0
#define LENGTH sizes.s1
#define INNER sizes.s2
#define LINES sizes.s3
#define STEP strides.s1

#define SOURCE_OF(line) ((line) / INNER * strides.s0 + (line) % INNER * strides.s2)
#define TARGET_OF(line) ((line) / INNER * LENGTH * INNER + (line) % INNER)

// A kernel keeps KEPT of each value between its passes, and FINISH makes the result of that and the line's FACTOR.
#if LOG
#define KEPT(shifted, power) (shifted)
#define FACTOR(sum) log(sum)
#define FINISH(kept, factor) ((kept) - (factor))
#else
#define KEPT(shifted, power) (power)
#define FACTOR(sum) (1.0f / (sum))
#define FINISH(kept, factor) ((kept) * (factor))
#endif
