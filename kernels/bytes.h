// LOAD and STORE for uchar and char. What is stored must be a whole number that the type holds.
// Constants: BYTES, without which a program is spared these functions.
#ifndef BYTES_H
#define BYTES_H
#include "common.h"
#if BYTES

// A byte in the low bits of 1.5 * 2^23 makes that float greater by its value, which is quicker than a conversion.
// A program that only compares bytes defines BYTE_ZERO as that float, and leaves them there.
#ifndef BYTE_ZERO
#define BYTE_ZERO 0.0f
#endif
#define FROM_INTS(as_floats, ints) (as_floats((ints) + 0x4b400000) - (0x1.8p23f - BYTE_ZERO))
#define TO_INTS(as_ints, floats) as_ints((floats) - (BYTE_ZERO - 0x1.8p23f))

#define load_uchar1(p) FROM_INTS(as_float, (int)*(p))
#define store_uchar1(value, p) (*(p) = TO_INTS(as_int, value))
#define load_char1 load_uchar1
#define store_char1 store_uchar1
#define load_aligned_uchar1 load_uchar1
#define load_aligned_char1 load_uchar1
#define store_aligned_uchar1 store_uchar1
#define store_aligned_char1 store_uchar1

#define DEFINE_BYTE_ACCESS(name, type, n, alignment)                                            \
    typedef type##n __attribute__((aligned(alignment))) name##n##_in_memory;                    \
    INLINE float##n load##name##n(const global type *p) {                                       \
        return FROM_INTS(as_float##n, convert_int##n(*(const global name##n##_in_memory *)p));  \
    }                                                                                           \
    INLINE void store##name##n(float##n value, global type *p) {                                \
        *(global name##n##_in_memory *)p = convert_##type##n(TO_INTS(as_int##n, value));        \
    }
#define DEFINE_BYTES(n)                             \
    DEFINE_BYTE_ACCESS(_uchar, uchar, n, 1)         \
    DEFINE_BYTE_ACCESS(_char, char, n, 1)           \
    DEFINE_BYTE_ACCESS(_aligned_uchar, uchar, n, n) \
    DEFINE_BYTE_ACCESS(_aligned_char, char, n, n)

DEFINE_BYTES(2)
DEFINE_BYTES(4)
DEFINE_BYTES(8)
DEFINE_BYTES(16)

#endif
#endif
