// Vectors of WIDTH lanes, so that one text serves every width from 1 to 16.
#ifndef VECTORS_H
#define VECTORS_H
#include "indices.h"

#if WIDTH == 1
#define WIDE(name) name
#define LANE 0
#else
#define WIDE(name) PASTE(name, WIDTH)
#define LANE PASTE(LANES_, WIDTH)
#endif
#define LANES_2 (int2)(0, 1)
#define LANES_4 (int4)(0, 1, 2, 3)
#define LANES_8 (int8)(0, 1, 2, 3, 4, 5, 6, 7)
#define LANES_16 (int16)(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15)

// The even or odd lanes of two vectors. Clang makes one instruction of its own built-in, and three of the swizzles.
#if defined(__clang__) && WIDTH == 16
#define EVENS(a, b) __builtin_shufflevector(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
#define ODDS(a, b) __builtin_shufflevector(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31)
#else
#define EVENS(a, b) (floats)((a).even, (b).even)
#define ODDS(a, b) (floats)((a).odd, (b).odd)
#endif

// The same within every four lanes: two of `a`, then two of `b`.
#define EACH_QUAD(DO, ...) PASTE(EACH_QUAD_, WIDTH)(DO, __VA_ARGS__)
#define EACH_QUAD_4(DO, ...) DO(0, __VA_ARGS__)
#define EACH_QUAD_8(DO, ...) DO(0, __VA_ARGS__), DO(4, __VA_ARGS__)
#define EACH_QUAD_16(DO, ...) EACH_QUAD_8(DO, __VA_ARGS__), DO(8, __VA_ARGS__), DO(12, __VA_ARGS__)
#ifdef __clang__
#define QUAD_LANES(lane, first) lane + first, lane + first + 2, WIDTH + lane + first, WIDTH + lane + first + 2
#define QUAD_EVENS(a, b) __builtin_shufflevector(a, b, EACH_QUAD(QUAD_LANES, 0))
#define QUAD_ODDS(a, b) __builtin_shufflevector(a, b, EACH_QUAD(QUAD_LANES, 1))
#else
#define QUAD_LANES(lane, first) (uint4)(0, 2, WIDTH, WIDTH + 2) + lane + first
#define QUAD_EVENS(a, b) shuffle2(a, b, (uints)(EACH_QUAD(QUAD_LANES, 0)))
#define QUAD_ODDS(a, b) shuffle2(a, b, (uints)(EACH_QUAD(QUAD_LANES, 1)))
#endif

typedef WIDE(float) floats;
typedef WIDE(int) ints;
typedef WIDE(uint) uints;
typedef floats __attribute__((aligned(4), may_alias)) loose_floats;
#define as_floats WIDE(as_float)
#define as_ints WIDE(as_int)
#define as_uints WIDE(as_uint)

typedef union {
    floats all;
    float at[WIDTH];
} FloatLanes;

typedef union {
    ints all;
    int at[WIDTH];
} IntLanes;

// Unlike min and max, these are never calls. If either is NaN they give `b`.
#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))
#define PLUS(a, b) ((a) + (b))

#define FOLD_1(type, op, v) return v
#define FOLD_2(type, op, v) return op(v.lo, v.hi)
#define FOLD_4(type, op, v) const type##2 two = op(v.lo, v.hi); FOLD_2(type, op, two)
#define FOLD_8(type, op, v) const type##4 four = op(v.lo, v.hi); FOLD_4(type, op, four)
#define FOLD_16(type, op, v) const type##8 eight = op(v.lo, v.hi); FOLD_8(type, op, eight)
INLINE float sum_of_lanes(floats v) { PASTE(FOLD_, WIDTH)(float, PLUS, v); }
INLINE float greatest_lane(floats v) { PASTE(FOLD_, WIDTH)(float, GREATER, v); }
INLINE int least_lane(ints v) { PASTE(FOLD_, WIDTH)(int, LESSER, v); }

INLINE floats sigmoid(floats x) { return 1.0f / (1.0f + exp(-x)); }

#endif
