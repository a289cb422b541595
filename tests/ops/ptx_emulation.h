// Stands in for convolution_gpu_ptx.h on a runtime with Intel's sub-groups, so that the matrix kernels' indexing is
// tested without an NVIDIA GPU. Written from the operand layouts of the PTX manual. Copies end at once.
#undef kernel
#define kernel __kernel __attribute__((intel_reqd_sub_group_size(32)))
#define COMPUTE_NOW(vector)
#define CLOSE_COPY_BATCH()
#define AWAIT_COPY_BATCHES(still_open)
#define start_cached_copy start_copy
#define CALLED static __attribute__((noinline))  // a kernel with a hundred copies would take a minute to build

CALLED uint to_half_pair(float2 values) {
    uint bits;
    vstore_half2(values, 0, (private half *)&bits);
    return bits;
}
INLINE float2 from_half_pair(uint bits) { return vload_half2(0, (const private half *)&bits); }

INLINE void start_copy(local uint4 *to, const global void *from, int bytes) {
    const uint4 words = bytes ? *(const global uint4 *)from : 0;
    const int4 left = bytes - (int4)(0, 4, 8, 12);
    *to = words & (as_uint4(left >= 4) | as_uint4(left >= 2) >> 16);
}

#define from_lane intel_sub_group_shuffle

INLINE uint4 load_fragment(const local uint4 *row) {
    const uint lane = get_sub_group_local_id();
    uint4 blocks = 0;
    _Pragma("nounroll") for (int i = 0; i < 16; ++i) {
        const uint word = from_lane(((const local uint *)row)[i % 4], i / 4 * 8 + lane / 4);
        blocks |= word & as_uint4((int4)(0, 4, 8, 12) + (int)(lane % 4) == i);
    }
    return blocks;
}

// By bits, since vload_half is slow to build. Infinities and NaN are not kept.
INLINE float from_half(uint bits) { return as_float((bits & 0x8000) << 16 | (bits & 0x7FFF) << 13) * 0x1p112f; }
INLINE uint greater_halves(uint a, uint b) {
    return (from_half(a) > from_half(b) ? a : b) & 0xFFFF | (from_half(a >> 16) > from_half(b >> 16) ? a : b) & ~0xFFFF;
}
INLINE uint round_to_tf32(uint bits) { return (bits + 0x1000) & 0xFFFFE000; }

INLINE float word_product(uint a, uint b, bool halves) {
    return halves ? from_half(a) * from_half(b) + from_half(a >> 16) * from_half(b >> 16)
                  : as_float(a & 0xFFFFE000) * as_float(b & 0xFFFFE000);
}

CALLED void add_product(float *upper, float *lower, uint4 rows, uint2 columns, bool halves) {
    const uint lane = get_sub_group_local_id();
    float4 sums = 0.0f;
    _Pragma("nounroll") for (int i = 0; i < 16; ++i) {
        const uint word = i % 4, chunk = i / 4 % 2, side = i / 8;
        const uint b = from_lane(chunk ? columns.y : columns.x, (lane % 4 * 2 + side) * 4 + word);
        const float above = word_product(from_lane(chunk ? rows.z : rows.x, lane / 4 * 4 + word), b, halves);
        const float below = word_product(from_lane(chunk ? rows.w : rows.y, lane / 4 * 4 + word), b, halves);
        sums += side ? (float4)(0.0f, above, 0.0f, below) : (float4)(above, 0.0f, below, 0.0f);
    }
    upper[0] += sums.x, upper[1] += sums.y, lower[0] += sums.z, lower[1] += sums.w;
}

#define add_half_product(upper, lower, rows, columns) add_product(upper, lower, rows, columns, true)
#define add_tf32_product(upper, lower, rows, columns) add_product(upper, lower, rows, columns, false)

#if WARP_GROUPS
#define OPEN_WIDE_PRODUCTS()
#define CLOSE_WIDE_PRODUCTS()
#define AWAIT_WIDE_PRODUCTS(still_open)
#define PIN(sum)
#define SHOW_STAGE()

// The three lowest bits count chunks along a row, as they do in the real description.
INLINE ulong describe_matrix(const local uint4 *first) { return (ulong)(size_t)first << 3; }

INLINE uint word_of(ulong matrix, uint row, uint word) {
    const uint chunk = ((matrix & 7) + word / 4) ^ row % 8;
    return ((const local uint *)(size_t)(matrix >> 3))[(row * 8 + chunk) * 4 + word % 4];
}

#if WIDTH == 8 && TAPS == 1
#define Rows ulong
#define ROW_WORD(lower, word) word_of(rows, get_local_id(0) / 32 % 4 * 16 + lane / 4 + 8 * (lower), word)
#else
#define Rows uint4
#define ROW_WORD(lower, word) \
    from_lane(word < 4 ? (lower ? rows.y : rows.x) : (lower ? rows.w : rows.z), lane / 4 * 4 + word % 4)
#endif

INLINE void add_wide_product(float *upper, float *lower, Rows rows, ulong columns) {
    const uint lane = get_sub_group_local_id();
    _Pragma("nounroll") for (uint i = 0; i < 2 * COLUMNS; ++i) {
        const uint sum = i / 8, word = i % 8, b = word_of(columns, sum / 2 * 8 + lane % 4 * 2 + sum % 2, word);
        upper[sum] += word_product(ROW_WORD(0, word), b, WIDTH == 8);
        lower[sum] += word_product(ROW_WORD(1, word), b, WIDTH == 8);
    }
}
#endif
