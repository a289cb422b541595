// Vectors of WIDTH floats whose last lanes may lie outside a tensor.
// Constants: WIDTH.
#include "vectors.h"

#if WIDTH == 1
#define ITEM_KERNEL kernel
#else
#define ITEM_KERNEL CPU_KERNEL
#endif

// The first `count` lanes, or all if there are no more. The others read as zero.
#define DEFINE_PARTIAL_ACCESS(type, load, store)                             \
    INLINE floats load(const global type *p, int count) {                    \
        if (count >= WIDTH) return LOAD(type, WIDTH, p);                     \
        FloatLanes values = {(floats)(0.0f)};                                \
        for (int i = 0; i < count; ++i) values.at[i] = LOAD(type, 1, p + i); \
        return values.all;                                                   \
    }                                                                        \
    INLINE void store(floats value, global type *p, int count) {             \
        if (count >= WIDTH) {                                                \
            STORE(type, WIDTH, value, p);                                    \
            return;                                                          \
        }                                                                    \
        const FloatLanes values = {value};                                   \
        for (int i = 0; i < count; ++i) STORE(type, 1, values.at[i], p + i); \
    }
DEFINE_PARTIAL_ACCESS(float, load_some_float, store_some_float)
DEFINE_PARTIAL_ACCESS(half, load_some_half, store_some_half)
#define LOAD_SOME(type, pointer, count) PASTE(load_some_, type)(pointer, count)
#define STORE_SOME(type, value, pointer, count) PASTE(store_some_, type)(value, pointer, count)
