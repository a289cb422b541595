// What all softmax kernels share. The blob is outer x length x inner, and a line runs along the middle axis.
// The target is dense. Constants: SOURCE_TYPE, TARGET_TYPE, WIDTH, LOG, BETA.
#include "vectors.h"

#define SOFTMAX_ARGUMENTS TENSOR(const SOURCE_TYPE, source), TENSOR(TARGET_TYPE, target), int4 sizes, int4 strides
#define OUTER sizes.s0
#define LENGTH sizes.s1
#define INNER sizes.s2
#define LINES sizes.s3
#define STEP strides.s1

#define SOURCE_OF(line) ((line) / INNER * strides.s0 + (line) % INNER * strides.s2)
#define TARGET_OF(line) ((line) / INNER * LENGTH * INNER + (line) % INNER)

#define SHIFTED(value, most) (((value) - (most)) * BETA)

// A kernel keeps KEPT of each value between its passes, and FINISH makes the result of that and the line's FACTOR.
// For a logarithm the greatest values are counted as ties, apart from the sum, in which their ones would hide tiny terms.
#if LOG
#define KEPT(shifted, power) (shifted)
#define TERM(shifted, power) ((shifted) == 0.0f ? 0.0f : (power))
#define TIE(shifted) ((shifted) == 0.0f ? (floats)1.0f : 0.0f)
#define FACTOR(sum, ties) log1p((ties) - 1.0f + (sum))
#define FINISH(kept, factor) ((kept) - (factor))
#else
#define KEPT(shifted, power) (power)
#define TERM(shifted, power) (power)
#define TIE(shifted) 0.0f
#define FACTOR(sum, ties) (1.0f / (sum))
#define FINISH(kept, factor) ((kept) * (factor))
#endif
