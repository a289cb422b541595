// What all pooling kernels share: their arguments, and the arithmetic of each method on WIDTH windows at once.
// Constants: TYPE, BYTES, WIDTH, METHOD, POWER, DIVISOR, RECTIFIES, MASK, MASK_TYPE, ON_GPU, CROSSES (whether a window
// may leave the plane), DEEP (it has a third axis), DILATED, ADAPTIVE, and PRODUCT, a type for a cell's number times a
// window's. The window's settings and the OUT sizes below are constants too, or else come from the arguments.
// A KERNEL is a window's span, with its gaps.
#define POOL_MAX 1
#define POOL_AVE 2
#define POOL_STOCHASTIC 3
#define POOL_L2 4
#define POOL_LP 5
#define BY_PADDED 1
#define BY_VALID 2
#define BY_KERNEL 3
#define BY_ONE 4
#define NONE 0
#define IN_PLANE 1
#define IN_BLOB 2

#define BYTE_ZERO (METHOD == POOL_MAX ? 0x1.8p23f : 0.0f)
#define LEAST_BYTE ((TYPE)-1 < 0 ? CHAR_MIN : 0)
#include "bytes.h"
#include "vectors.h"

#ifndef KERNEL_H
#define WINDOW_VARIES
#define KERNEL_D (DEEP ? window.s0 : 1)
#define KERNEL_H window.s1
#define KERNEL_W window.s2
#define STRIDE_D window.s3
#define STRIDE_H window.s4
#define STRIDE_W window.s5
#define PAD_D (DEEP ? window.s6 : 0)
#define PAD_H window.s7
#define PAD_W window.s8
#define PAD_END_D window.s9
#define PAD_END_H window.sa
#define PAD_END_W window.sb
#define DILATION_D (DILATED ? window.sc : 1)
#define DILATION_H (DILATED ? window.sd : 1)
#define DILATION_W (DILATED ? window.se : 1)
#endif

#define IMAGES sizes.s0
#define CHANNELS sizes.s1
#define IN_D (DEEP ? sizes.s2 : 1)
#define IN_H sizes.s3
#define IN_W sizes.s4
#ifndef OUT_H
#define OUT_D (DEEP ? sizes.s5 : 1)
#define OUT_H sizes.s6
#define OUT_W sizes.s7
#endif
#define IN_PITCH sizes.s8
#define OUT_PITCH sizes.s9
#define VOLUME (IN_D * IN_H * IN_W)

// POOL_ARGUMENTS open a kernel's parameters and POOL_PARAMETERS a function's, which is called with POOL_VALUES.
#if MASK
#define IF_MASK(...) __VA_ARGS__
#else
#define IF_MASK(...)
#endif
#define POOL_ARGUMENTS                                                          \
    TENSOR(const TYPE, source), TENSOR(TYPE, target), int16 sizes, int16 window \
    IF_MASK(, TENSOR(MASK_TYPE, mask), int4 mask_strides, int images_last)
#define POOL_PARAMETERS                                                       \
    const global TYPE *source, global TYPE *target, int16 sizes, int16 window \
    IF_MASK(, global MASK_TYPE *mask, int4 mask_strides, int images_last)
#define POOL_VALUES source, target, sizes, window IF_MASK(, mask, mask_strides, images_last)
#define SEEK_TENSORS source += source_offset, target += target_offset IF_MASK(, mask += mask_offset)

// A cell that changes no result; unlike 0, adding -0 compiles to nothing.
// A NaN never wins a maximum, and KEEP_GREATER is one instruction either way.
#define NEUTRAL (METHOD == POOL_MAX ? -FLT_MAX : -0.0f)
#if ON_GPU && BYTES  // whose floats are positive, and so sort like their bits, which a GPU compares three at a time
#define KEEP_GREATER(value, total) as_floats(max(as_ints(value), as_ints(total)))
#elif ON_GPU
#define KEEP_GREATER(value, total) fmax(value, total)
#else
#define KEEP_GREATER(value, total) GREATER(value, total)
#endif

// A cell outside the plane is read from the border. That cannot change a maximum, unless the window is empty.
#define BLANKS_OUTSIDE \
    (CROSSES && (METHOD != POOL_MAX || MASK || DILATED || STRIDE_H > KERNEL_H || STRIDE_W > KERNEL_W))

// What is known of some cells of a window. Only STOCHASTIC uses `weight`, and only a mask `where`.
typedef struct {
    floats total, weight;
    ints where;
} Pooled;

INLINE Pooled no_cells(void) {
    const Pooled none = {(floats)NEUTRAL, (floats)0.0f, (ints)-1};
    return none;
}

// With a mask, cells must come in row-major order, so that the first of equals wins.
INLINE void merge(Pooled *pooled, Pooled later) {
    if (MASK) pooled->where = later.total > pooled->total ? later.where : pooled->where;
    if (METHOD == POOL_STOCHASTIC) pooled->weight += later.weight;
    pooled->total = METHOD == POOL_MAX ? KEEP_GREATER(later.total, pooled->total) : pooled->total + later.total;
}

INLINE floats raised(floats value) {
    if (METHOD == POOL_MAX || METHOD == POOL_AVE) return value;
    return POWER == 2.0f ? value * value : POWER == 1.0f ? fabs(value) : pow(fabs(value), (floats)POWER);
}

INLINE void take(Pooled *pooled, floats value, ints cell) {
    const Pooled one = {raised(value), value, cell};
    merge(pooled, one);
}

// The whole number nearest to a mean, and of two the one further from zero. The remainder decides, since it is exact.
INLINE floats rounded_mean(floats total, floats share) {
    const floats size = fabs(total), count = rint(1.0f / share), near = rint(size * share - 0.25f);
    return copysign(2.0f * (size - near * count) >= count ? near + 1.0f : near, total);
}

// `share` is one over the divisor. Only MAX and AVE run on bytes.
INLINE floats finished(Pooled pooled, floats share) {
    if (METHOD == POOL_AVE) return BYTES ? rounded_mean(pooled.total, share) : pooled.total * share;
    if (METHOD == POOL_STOCHASTIC) return pooled.total / (FLT_MIN + pooled.weight);
    if (METHOD != POOL_MAX) {
        const floats mean = pooled.total * share;
        return POWER == 2.0f ? sqrt(mean) : POWER == 1.0f ? mean : pow(mean, (floats)(1.0f / POWER));
    }
#if BYTES && CROSSES
    const float least = BYTE_ZERO + LEAST_BYTE;  // for an empty window
    return GREATER(pooled.total, least);
#else
    return pooled.total;
#endif
}

INLINE floats result(Pooled pooled, floats share) {
    const floats value = finished(pooled, share);
    return RECTIFIES ? GREATER(0.0f, value) : value;
}

#define INSIDE(at, size) ((uint)(at) < (uint)(size))
#define NEAREST(at, size) GREATER(LESSER(at, (size) - 1), 0)
#define IS_TAP(at, axis) (INSIDE(at, KERNEL_##axis) && (at) % DILATION_##axis == 0)

// Along an axis, D, H or W: where window `i` starts and ends, and the first and the end of its cells in the input.
#if ADAPTIVE
#define START(i, axis) (int)((PRODUCT)(i) * IN_##axis / OUT_##axis)
#define END(i, axis) (int)CEIL_DIV((PRODUCT)((i) + 1) * IN_##axis, OUT_##axis)
#else
#define START(i, axis) ((i) * STRIDE_##axis - PAD_##axis)
#define END(i, axis) (START(i, axis) + KERNEL_##axis)
#endif
#define FIRST_INSIDE(i, axis) \
    (START(i, axis) + (CROSSES ? CEIL_DIV(GREATER(-START(i, axis), 0), DILATION_##axis) * DILATION_##axis : 0))
#define END_INSIDE(i, axis) (CROSSES ? LESSER(END(i, axis), IN_##axis) : END(i, axis))
#define FOR_EACH_SLICE(slice, z) \
    for (int slice = DEEP ? FIRST_INSIDE(z, D) : 0; slice < (DEEP ? END_INSIDE(z, D) : 1); slice += DILATION_D)

// One axis's factor of the divisor. An empty window counts as one cell.
#define TAPS_BELOW(limit, i, axis) CEIL_DIV(LESSER((limit) - START(i, axis), KERNEL_##axis), DILATION_##axis)
#if DIVISOR == BY_ONE
#define EXTENT(i, axis) 1
#elif ADAPTIVE
#define EXTENT(i, axis) (END(i, axis) - START(i, axis))
#elif DIVISOR == BY_KERNEL || !CROSSES
#define EXTENT(i, axis) CEIL_DIV(KERNEL_##axis, DILATION_##axis)
#elif DIVISOR == BY_PADDED
#define EXTENT(i, axis)                                            \
    (STRIDE_##axis == 1 ? CEIL_DIV(KERNEL_##axis, DILATION_##axis) \
                        : GREATER(TAPS_BELOW(IN_##axis + PAD_END_##axis, i, axis), 1))
#else
#define EXTENT(i, axis) GREATER(TAPS_BELOW(IN_##axis, i, axis) - GREATER(TAPS_BELOW(0, i, axis), 0), 1)
#endif
#define SHARE(y, x) (1.0f / EXTENT(y, H) * (1.0f / EXTENT(x, W)))
#define SHARE_OF_SLICES(z) (DEEP ? 1.0f / EXTENT(z, D) : 1.0f)
#define SHARE_OF_PLANE (DIVISOR == BY_ONE ? 1.0f : 1.0f / (IN_H * IN_W))

// The cells of an output's window that lie in the plane, in steps of the dilation.
typedef struct {
    int top, left, bottom, right;
} Box;

INLINE Box cells_of(int16 sizes, int16 window, int y, int x) {
    const Box box = {FIRST_INSIDE(y, H), FIRST_INSIDE(x, W), END_INSIDE(y, H), END_INSIDE(x, W)};
    return box;
}

#if MASK
// What a mask holds for `where` in the plane of that number.
#define MASK_VALUE(where, plane) (MASK == IN_BLOB ? ((where) < 0 ? -1 : (where) + (plane) * VOLUME) : (where))
#define MASK_BITS(where, plane) as_floats(PASTE(convert_, WIDE(MASK_TYPE))(MASK_VALUE(where, plane)))

// Stores the masks of those of WIDTH channels that exist.
INLINE void store_masks(POOL_PARAMETERS, ints where, int image, int channel, int y, int x) {
    ints planes = image * CHANNELS + channel + LANE;
    if (MASK == IN_BLOB && images_last > 1)
        planes = planes % images_last * (CHANNELS / images_last) + planes / images_last;
    const IntLanes values = {MASK_VALUE(where, planes)};
    mask += image * mask_strides.s0 + channel * mask_strides.s1 + y * mask_strides.s2 + x * mask_strides.s3;
    if (WIDTH > 1 && mask_strides.s1 == 1 && channel + WIDTH <= CHANNELS) {
        const floats bits = MASK_BITS(where, planes);
        if (ON_GPU && (size_t)mask % sizeof(floats) == 0) STORE_ALIGNED(float, WIDTH, bits, (global float *)mask);
        else STORE(float, WIDTH, bits, (global float *)mask);
        return;
    }
    UNROLL for (int lane = 0; lane < WIDTH; ++lane)
        if (channel + lane < CHANNELS) mask[lane * mask_strides.s1] = values.at[lane];
}
#endif
