// Instructions of NVIDIA GPUs, that OpenCL C has no words for.
// Without PTX, which stands for compute capability 8.0, there is only what Turing has for products of halves.

#define LOCAL_ADDRESS(pointer) ((uint)(size_t)(pointer))

// Keeps the compiler from moving the loads behind a value into a later branch, where each would be waited for alone.
#define COMPUTE_NOW(vector) (vector) = PASTE(computed, WIDTH)(vector)
INLINE float2 computed2(float2 vector) {
    float x = vector.x, y = vector.y;
    __asm__ volatile("" : "+f"(x), "+f"(y));
    return (float2)(x, y);
}
INLINE float4 computed4(float4 vector) { return (float4)(computed2(vector.lo), computed2(vector.hi)); }
INLINE float8 computed8(float8 vector) { return (float8)(computed4(vector.lo), computed4(vector.hi)); }

// With OpenCL's own conversions, the driver stores eight halves in two parts, and shuffles those that it loads.
INLINE uint to_half_pair(float2 values) {
    uint bits;
    __asm__("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
            : "=r"(bits) : "f"(values.x), "f"(values.y));
    return bits;
}

INLINE float2 from_half_pair(uint bits) {
    float x, y;
    __asm__("{.reg .f16 a, b; mov.b32 {a, b}, %2; cvt.f32.f16 %0, a; cvt.f32.f16 %1, b;}"
            : "=f"(x), "=f"(y) : "r"(bits));
    return (float2)(x, y);
}

#if PTX
// Starts a copy of sixteen bytes that passes no register. Those after the first `bytes` become zeros and are not read.
INLINE void start_copy(local uint4 *to, const global void *from, int bytes) {
    __asm__ volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
                     ::"r"(LOCAL_ADDRESS(to)), "l"(from), "r"(bytes));
}

// The same through the first-level cache, for what will be read again.
INLINE void start_cached_copy(local uint4 *to, const global void *from, int bytes) {
    __asm__ volatile("cp.async.ca.shared.global.L2::128B [%0], [%1], 16, %2;"
                     ::"r"(LOCAL_ADDRESS(to)), "l"(from), "r"(bytes));
}

// `fmax` of two pairs of halves.
INLINE uint greater_halves(uint a, uint b) {
    uint greater;
    __asm__("max.f16x2 %0, %1, %2;" : "=r"(greater) : "r"(a), "r"(b));
    return greater;
}

#define CLOSE_COPY_BATCH() __asm__ volatile("cp.async.commit_group;" ::: "memory")
#define AWAIT_COPY_BATCHES(still_open) __asm__ volatile("cp.async.wait_group %0;" ::"n"(still_open) : "memory")
#endif

// Four blocks of 8 rows by 16 bytes. Lane `i` names row `i % 8` of block `i / 8`, and gets word `i` of each block.
INLINE uint4 load_fragment(const local uint4 *row) {
    uint x, y, z, w;
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w)
                     : "r"(LOCAL_ADDRESS(row)));
    return (uint4)(x, y, z, w);
}

// A warp adds the product of 16 rows and 8 columns, both 32 bytes deep. Lane `i` holds two neighbouring sums,
// from column `i % 4 * 2` on, of row `i / 4` in `upper` and of the row eight further down in `lower`.
#define DEFINE_PRODUCT(name, shape_and_types)                                                                   \
    INLINE void name(float *upper, float *lower, uint4 rows, uint2 columns) {                                   \
        __asm__ volatile("mma.sync.aligned." shape_and_types                                                    \
                         " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                     \
                         : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])                       \
                         : "r"(rows.x), "r"(rows.y), "r"(rows.z), "r"(rows.w), "r"(columns.x), "r"(columns.y)); \
    }
#if PTX
DEFINE_PRODUCT(add_half_product, "m16n8k16.row.col.f32.f16.f16.f32")
DEFINE_PRODUCT(add_tf32_product, "m16n8k8.row.col.f32.tf32.tf32.f32")
#else
// Turing's product is half as deep. Its operands are the first or the second half of the deeper one's.
INLINE void add_shallow_product(float *upper, float *lower, uint2 rows, uint columns) {
    __asm__ volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
                     " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                     : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
                     : "r"(rows.x), "r"(rows.y), "r"(columns));
}

INLINE void add_half_product(float *upper, float *lower, uint4 rows, uint2 columns) {
    add_shallow_product(upper, lower, rows.lo, columns.x);
    add_shallow_product(upper, lower, rows.hi, columns.y);
}
#endif

// The matrix units would cut the low bits of a float off, and that bias adds up from layer to layer.
INLINE uint round_to_tf32(uint bits) {
    uint rounded;
    __asm__("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(as_float(bits)));
    return rounded;
}

#if WARP_GROUPS
// The driver's own target lacks these instructions, so they pass its compiler as comments: see runtime/hopper.py.
#define OPEN_WIDE_PRODUCTS() __asm__ volatile("// wgmma.fence.sync.aligned;" ::: "memory")
#define CLOSE_WIDE_PRODUCTS() __asm__ volatile("// wgmma.commit_group.sync.aligned;" ::: "memory")
#define AWAIT_WIDE_PRODUCTS(but_for) __asm__ volatile("// wgmma.wait_group.sync.aligned " #but_for ";" ::: "memory")
// Keeps a use of the sum after the wait for it.
#define PIN(sum) __asm__ volatile("" : "+f"(sum)::"memory")
// Lets the matrix units see what this work-item has written to local memory.
#define SHOW_STAGE() __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory")

// Rows of eight chunks that have traded places, and 64 chunks from one block of eight rows to the next.
INLINE ulong describe_matrix(const local uint4 *first) {
    return upsample(1u << 30 | 64, 1u << 16 | (LOCAL_ADDRESS(first) & 0x3ffff) >> 4);
}
#endif
