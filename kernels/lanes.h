// Vectors of WIDTH floats whose last lanes may lie outside a tensor, and work across the lanes of one vector.
// Constants: WIDTH.
#include "common.h"

#if WIDTH == 1
typedef float floats;
typedef int ints;
#define LANE_NUMBERS 0
#define TO_FLOATS convert_float
#define AS_INTS as_int
#define ITEM_KERNEL kernel
#else
typedef PASTE(float, WIDTH) floats;
typedef PASTE(int, WIDTH) ints;
#define LANE_NUMBERS PASTE(FIRST_, WIDTH)((int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15))
#define TO_FLOATS PASTE(convert_float, WIDTH)
#define AS_INTS PASTE(as_int, WIDTH)
#define ITEM_KERNEL CPU_KERNEL
#endif
#define FIRST_4(v) (v).lo.lo
#define FIRST_8(v) (v).lo
#define FIRST_16(v) (v)

typedef union {
    floats whole;
    float lane[WIDTH];
} Lanes;

// The first `count` lanes, or all if there are no more. The others read as zero.
#define DEFINE_PARTIAL_ACCESS(type)                                                \
    INLINE floats load_some_##type(const global type *p, int count) {              \
        if (count >= WIDTH) return LOAD(type, WIDTH, p);                           \
        Lanes values = {(floats)(0.0f)};                                           \
        for (int i = 0; i < count; ++i) values.lane[i] = LOAD(type, 1, p + i);     \
        return values.whole;                                                       \
    }                                                                              \
    INLINE void store_some_##type(floats value, global type *p, int count) {       \
        if (count >= WIDTH) {                                                      \
            STORE(type, WIDTH, value, p);                                          \
        } else {                                                                   \
            const Lanes values = {value};                                          \
            for (int i = 0; i < count; ++i) STORE(type, 1, values.lane[i], p + i); \
        }                                                                          \
    }
DEFINE_PARTIAL_ACCESS(float)
DEFINE_PARTIAL_ACCESS(half)
#define LOAD_SOME(type, pointer, count) PASTE(load_some_, type)(pointer, count)
#define STORE_SOME(type, value, pointer, count) PASTE(store_some_, type)(value, pointer, count)

// Defines `type name(vector)`, which joins all lanes with the macro JOIN(a, b).
#define DEFINE_FOLD(name, type, JOIN)                                      \
    INLINE type name##1(type v) { return v; }                              \
    INLINE type name##2(type##2 v) { return JOIN(v.lo, v.hi); }            \
    INLINE type name##4(type##4 v) { return name##2(JOIN(v.lo, v.hi)); }   \
    INLINE type name##8(type##8 v) { return name##4(JOIN(v.lo, v.hi)); }   \
    INLINE type name##16(type##16 v) { return name##8(JOIN(v.lo, v.hi)); } \
    INLINE type name(type##s v) { return PASTE(name, WIDTH)(v); }
