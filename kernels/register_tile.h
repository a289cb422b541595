// The heart of the CPU convolutions: sums for up to PIXELS rows by VECTORS vectors of WIDTH outputs, in registers.
// Every loop here unrolls, and `count` is a constant wherever it is passed, so the arrays never touch memory.
// Weights are packed as depth x (VECTORS * WIDTH).
#include "cache_hints.h"
#include "epilogue.h"

typedef VECTOR(WIDTH) vec;
#define BLOCK (VECTORS * WIDTH)
// A smaller tile for what is left of a range. It still has enough sums to hide the latency of an fma.
#define FEW_PIXELS (PIXELS > 6 ? PIXELS / 2 : 2)

// With UNROLL, PoCL would unroll this in part before it knows `count`, and the sums would leave the registers.
#define EACH_PIXEL(p) _Pragma("clang loop unroll(full)") for (int p = 0; p < count; ++p)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < VECTORS; ++v)
#ifndef ALONG_DEPTH  // how a loop over input channels is unrolled
#define ALONG_DEPTH _Pragma("nounroll")
#endif

// One product for each of `sums`. `value` is pixel p's input, loaded late so that one register serves them all.
#define MULTIPLY_ADD(value, weights)                                                \
    do {                                                                            \
        FUSE_PRODUCTS                                                               \
        vec factors[VECTORS];                                                       \
        EACH_VECTOR(v) factors[v] = LOAD_ALIGNED(float, WIDTH, weights + v * WIDTH); \
        EACH_PIXEL(p) {                                                             \
            const vec input = value;                                                \
            EACH_VECTOR(v) sums[p][v] += input * factors[v];                        \
        }                                                                           \
    } while (0)

// Weights that are needed later, which are fetched `pace` floats a step while others are in use.
typedef struct {
    const global float *next, *end;
    int pace;
} Ahead;

// Spreads the fetching of one block's weights over all the tiles of `count` pixels.
INLINE int pace_for(int count) { return min(CEIL_DIV(BLOCK, CEIL_DIV(count, PIXELS)), 16); }

// Adds `depth` products to each sum.
INLINE void accumulate(vec sums[PIXELS][VECTORS], const int count, const global float *rows[PIXELS],
                       const global float *weights, long depth, Ahead *ahead) {
    // A hint at a page that is not mapped walks the page tables every time, which can triple a layer's time.
    const bool has_more = ahead->end - ahead->next >= depth * ahead->pace;
    const long pace = has_more ? ahead->pace : 0;
    const global float *later = has_more ? ahead->next : weights;
    ahead->next += depth * pace;
    ALONG_DEPTH for (long c = 0; c < depth; ++c, weights += BLOCK, later += pace) {
        PREFETCH(later);
        MULTIPLY_ADD(rows[p][c], weights);
    }
}
