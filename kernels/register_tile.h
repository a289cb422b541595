// The heart of the CPU convolutions: sums for up to PIXELS rows by VECTORS vectors of WIDTH outputs, in registers.
// Every loop here unrolls, and `count` is a constant wherever it is passed, so the arrays never touch memory.
// Weights are packed as depth x (VECTORS * WIDTH).
#include "epilogue.h"

typedef VECTOR(WIDTH) vec;
#define BLOCK (VECTORS * WIDTH)
// A smaller tile for what is left of a range. It still has enough sums to hide the latency of an fma.
#define FEW_PIXELS (PIXELS >= 6 ? PIXELS / 3 : 2)

#define EACH_PIXEL(p) UNROLL for (int p = 0; p < PIXELS; ++p) if (p < count)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < VECTORS; ++v)

// OpenCL's own prefetch() does nothing on the CPU runtimes.
#if PREFETCH
#define FETCH_SOON(pointer) __builtin_prefetch((const global char *)(pointer), 0, 2)
#else
#define FETCH_SOON(pointer)
#endif

INLINE void multiply_add(vec sums[PIXELS][VECTORS], const int count, const float values[PIXELS],
                         const global float *weights) {
    vec row[VECTORS];
    EACH_VECTOR(v) row[v] = LOAD_ALIGNED(float, WIDTH, weights + v * WIDTH);
    EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] = fma((vec)values[p], row[v], sums[p][v]);
}

// Adds `depth` products to each sum. Meanwhile `ahead` moves through memory that is needed later, `pace` floats a step.
INLINE void accumulate(vec sums[PIXELS][VECTORS], const int count, const global float *rows[PIXELS],
                       const global float *weights, long depth, const global float **ahead, long pace) {
    const global float *later = *ahead;
    _Pragma("nounroll") for (long c = 0; c < depth; ++c, weights += BLOCK, later += pace) {
        float values[PIXELS];
        EACH_PIXEL(p) values[p] = rows[p][c];
        FETCH_SOON(later);
        multiply_add(sums, count, values, weights);
    }
    *ahead = later;
}
