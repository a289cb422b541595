// Types and memory access for all kernels. Arithmetic is always in float; `half` is only a way of storing it,
// so nothing here needs cl_khr_fp16.
#ifndef COMMON_H
#define COMMON_H

#define PASTE_(a, b) a##b
#define PASTE(a, b) PASTE_(a, b)
#define INLINE static inline __attribute__((always_inline))
#define NOINLINE static __attribute__((noinline))  // for a CPU, where small functions compile sooner
#define UNROLL _Pragma("unroll")
#define CEIL_DIV(a, b) (((a) + (b) - 1) / (b))

// A Tensor among a launch's arguments arrives as its buffer and its first element: begin with `name += name_offset`.
#define TENSOR(type, name) global type *restrict name, int name##_offset

// A kernel with work to do before it reads its inputs marks where that ends. Only chain_gpu.cl waits there.
#define AWAIT_INPUTS()

// A kernel that takes `turn` first may be run from its last group to its first, and so begin with what the kernel
// before it has left in a GPU's cache. `turn` is then the last group's number, and otherwise 0.
#define TURNED_GROUP abs(turn - (int)get_group_id(0))
#define TURNED_ITEM (TURNED_GROUP * (uint)get_local_size(0) + (uint)get_local_id(0))

// For kernels that use vector types themselves: stops a CPU runtime from vectorising across work-items as well.
#define CPU_KERNEL kernel __attribute__((reqd_work_group_size(1, 1, 1), vec_type_hint(float16)))
// Opens a block in which `a * b + c` is an fma. Calls of `fma` cost Intel's compiler a tenth of its time.
#define FUSE_PRODUCTS _Pragma("clang fp contract(fast)")

typedef float vector1;
typedef float2 vector2;
typedef float4 vector4;
typedef float8 vector8;
typedef float16 vector16;
#define VECTOR(width) PASTE(vector, width)

// `width` floats from or to consecutive elements of `type` (float or half) in global memory.
#define LOAD(type, width, pointer) PASTE(PASTE(load_, type), width)(pointer)
#define STORE(type, width, value, pointer) PASTE(PASTE(store_, type), width)(value, pointer)
// The same where the address is a multiple of the vector's size. Only this is one instruction on a GPU.
#define LOAD_ALIGNED(type, width, pointer) PASTE(PASTE(load_aligned_, type), width)(pointer)
#define STORE_ALIGNED(type, width, value, pointer) PASTE(PASTE(store_aligned_, type), width)(value, pointer)

#define load_float1(p) (*(p))
#define store_float1(value, p) (*(p) = (value))
#define load_half1(p) vload_half(0, p)
#define store_half1(value, p) vstore_half(value, 0, p)
#define load_int1(p) ((float)*(p))
#define load_aligned_int1 load_int1
#define load_aligned_float1 load_float1
#define store_aligned_float1 store_float1
#define load_aligned_half1 load_half1
#define store_aligned_half1 store_half1

// vload and vstore are calls on some CPU runtimes, which spill every live register. An under-aligned type is not.
#define DEFINE_ACCESS(n)                                                                                              \
    typedef float##n __attribute__((aligned(4))) loose_float##n;                                                      \
    INLINE float##n load_float##n(const global float *p) { return *(const global loose_float##n *)p; }               \
    INLINE void store_float##n(float##n value, global float *p) { *(global loose_float##n *)p = value; }             \
    INLINE float##n load_aligned_float##n(const global float *p) { return *(const global float##n *)p; }             \
    INLINE void store_aligned_float##n(float##n value, global float *p) { *(global float##n *)p = value; }           \
    INLINE float##n load_int##n(const global int *p) { return convert_float##n(vload##n(0, p)); }                     \
    INLINE float##n load_aligned_int##n(const global int *p) { return load_int##n(p); }                               \
    INLINE float##n load_half##n(const global half *p) { return vload_half##n(0, p); }                               \
    INLINE void store_half##n(float##n value, global half *p) { vstore_half##n(value, 0, p); }                       \
    INLINE float##n load_aligned_half##n(const global half *p) {                                                      \
        const ushort##n bits = *(const global ushort##n *)p;                                                          \
        return vload_half##n(0, (const private half *)&bits);                                                         \
    }                                                                                                                 \
    INLINE void store_aligned_half##n(float##n value, global half *p) {                                               \
        ushort##n bits;                                                                                               \
        vstore_half##n(value, 0, (private half *)&bits);                                                              \
        *(global ushort##n *)p = bits;                                                                                \
    }

DEFINE_ACCESS(2)
DEFINE_ACCESS(4)
DEFINE_ACCESS(8)
DEFINE_ACCESS(16)

#endif
