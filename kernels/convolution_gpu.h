// What the GPU convolution kernels share. PTX is 1 where inline PTX of compute capability 8.0 may be used.
#include "common.h"
#if PTX || MATRIX_UNITS
#include "convolution_gpu_ptx.h"
#else
#define COMPUTE_NOW(vector)
INLINE uint to_half_pair(float2 values) {
    uint bits;
    vstore_half2(values, 0, (private half *)&bits);
    return bits;
}
INLINE float2 from_half_pair(uint bits) { return vload_half2(0, (const private half *)&bits); }
#endif

INLINE float4 from_four_halves(uint2 bits) { return (float4)(from_half_pair(bits.x), from_half_pair(bits.y)); }
INLINE float8 from_eight_halves(uint4 bits) { return (float8)(from_four_halves(bits.lo), from_four_halves(bits.hi)); }
INLINE uint4 to_eight_halves(float8 x) {
    return (uint4)(to_half_pair(x.s01), to_half_pair(x.s23), to_half_pair(x.s45), to_half_pair(x.s67));
}
#define load_aligned_half8(pointer) from_eight_halves(*(const global uint4 *)(pointer))
#define store_aligned_half8(values, pointer) (*(global uint4 *)(pointer) = to_eight_halves(values))
#include "epilogue.h"

#if MATRIX_UNITS
INLINE uint4 as_operand(uint4 rows) {
    if (WIDTH == 8) return rows;
    return (uint4)(round_to_tf32(rows.x), round_to_tf32(rows.y), round_to_tf32(rows.z), round_to_tf32(rows.w));
}
#endif

// A GPU divides in some twenty instructions. The host describes a divisor as (itself, multiplier, shift, unused).
typedef int4 Divisor;

// Divides `*number` in place, and returns the remainder.
INLINE int divide_off(int *number, Divisor divisor) {
    const uint whole = *number;
    *number = (mul_hi(whole, (uint)divisor.s1) + whole) >> divisor.s2;
    return whole - *number * divisor.s0;
}

// `pointer + index` for an index that is summed in `uint`. Compilers widen each term of a signed sum to 64 bits.
#define AT(pointer, index) ((pointer) + (int)(index))

// Positions and sizes are (y, x).
INLINE bool is_inside(int y, int x, int2 size) { return ((uint)y < (uint)size.s0) & ((uint)x < (uint)size.s1); }

// The first of the `length` outputs, `dilation` apart, that make up block number `block` of an axis.
// Outputs that far apart share their inputs as neighbours do without dilation.
INLINE int block_start(int block, int length, int dilation) {
    return block / dilation * dilation * length + block % dilation;
}

// LOAD_ALIGNED, or zeros. Only the load itself depends on the condition, so that it needs no branch.
#define LOAD_OR_ZERO(type, width, pointer, present) PASTE(PASTE(load_or_zero_, type), width)(pointer, present)
#define DEFINE_LOAD_OR_ZERO(n, Bits, from_bits, of_floats, of_halves) \
    INLINE float##n of_floats(const global float *p, bool present) {  \
        float##n values = 0.0f;                                       \
        if (present) values = *(const global float##n *)p;            \
        return values;                                                \
    }                                                                 \
    INLINE float##n of_halves(const global half *p, bool present) {   \
        Bits bits = 0;                                                \
        if (present) bits = *(const global Bits *)p;                  \
        return from_bits(bits);                                       \
    }
DEFINE_LOAD_OR_ZERO(2, uint, from_half_pair, load_or_zero_float2, load_or_zero_half2)
DEFINE_LOAD_OR_ZERO(4, uint2, from_four_halves, load_or_zero_float4, load_or_zero_half4)
DEFINE_LOAD_OR_ZERO(8, uint4, from_eight_halves, load_or_zero_float8, load_or_zero_half8)
