// What all pooling kernels share: their arguments, and the arithmetic of each method on WIDTH windows at once.
// Constants: TYPE, WIDTH, METHOD, DIVISOR, MASK, MASK_TYPE, ON_GPU, and CROSSES (whether a window may leave the plane).
// KERNEL_H, KERNEL_W, STRIDE_H, STRIDE_W, PAD_H and PAD_W are constants too, or else come from the arguments.
#include "vectors.h"

#define POOL_MAX 1
#define POOL_AVE 2
#define POOL_STOCHASTIC 3
#define POOL_L2 4

#define BY_PADDED 1
#define BY_VALID 2
#define BY_KERNEL 3

#define NONE 0
#define IN_PLANE 1
#define IN_BLOB 2

#ifndef KERNEL_H
#define KERNEL_H window.s0
#define KERNEL_W window.s1
#define STRIDE_H window.s2
#define STRIDE_W window.s3
#define PAD_H window.s4
#define PAD_W window.s5
#endif

#define IMAGES sizes.s0
#define CHANNELS sizes.s1
#define IN_H sizes.s2
#define IN_W sizes.s3
#define OUT_H sizes.s4
#define OUT_W sizes.s5
#define IN_PITCH sizes.s6
#define OUT_PITCH sizes.s7

// POOL_ARGUMENTS open a kernel's parameters and POOL_PARAMETERS a function's, which is called with POOL_VALUES.
#if MASK
#define IF_MASK(...) __VA_ARGS__
#else
#define IF_MASK(...)
#endif
#define POOL_ARGUMENTS                                                        \
    TENSOR(const TYPE, source), TENSOR(TYPE, target), int8 sizes, int8 window \
    IF_MASK(, TENSOR(MASK_TYPE, mask), int4 mask_strides, int images_last)
#define POOL_PARAMETERS                                                     \
    const global TYPE *source, global TYPE *target, int8 sizes, int8 window \
    IF_MASK(, global MASK_TYPE *mask, int4 mask_strides, int images_last)
#define POOL_VALUES source, target, sizes, window IF_MASK(, mask, mask_strides, images_last)
#define SEEK_TENSORS source += source_offset, target += target_offset IF_MASK(, mask += mask_offset)

// A cell that changes no result; unlike 0, adding -0 compiles to nothing.
// A NaN never wins a maximum, and KEEP_GREATER is one instruction either way.
#define NEUTRAL (METHOD == POOL_MAX ? -FLT_MAX : -0.0f)
#if ON_GPU
#define KEEP_GREATER(value, total) fmax(value, total)
#else
#define KEEP_GREATER(value, total) GREATER(value, total)
#endif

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

INLINE void take(Pooled *pooled, floats value, ints cell) {
    const Pooled one = {METHOD == POOL_L2 || METHOD == POOL_STOCHASTIC ? value * value : value, value, cell};
    merge(pooled, one);
}

// `share` is one over the divisor.
INLINE floats result(Pooled pooled, floats share) {
    if (METHOD == POOL_AVE) return pooled.total * share;
    if (METHOD == POOL_L2) return sqrt(pooled.total * share);
    if (METHOD == POOL_STOCHASTIC) return pooled.total / (FLT_MIN + pooled.weight);
    return pooled.total;
}

// One axis's factor of the divisor, for a window that begins at `start`. An empty window counts as one cell.
#if DIVISOR == BY_KERNEL || !CROSSES
#define EXTENT(start, kernel, stride, pad, size) (kernel)
#elif DIVISOR == BY_PADDED
#define EXTENT(start, kernel, stride, pad, size) \
    ((stride) == 1 ? (kernel) : GREATER(LESSER((size) + (pad) - (start), kernel), 1))
#else
#define EXTENT(start, kernel, stride, pad, size) GREATER(LESSER((start) + (kernel), size) - GREATER(start, 0), 1)
#endif
#define EXTENT_H(top) EXTENT(top, KERNEL_H, STRIDE_H, PAD_H, IN_H)
#define EXTENT_W(left) EXTENT(left, KERNEL_W, STRIDE_W, PAD_W, IN_W)
#define SHARE_H(y) (1.0f / EXTENT_H((y) * STRIDE_H - PAD_H))
#define SHARE_W(x) (1.0f / EXTENT_W((x) * STRIDE_W - PAD_W))
#define SHARE(y, x) (SHARE_H(y) * SHARE_W(x))

#define INSIDE(at, size) ((uint)(at) < (uint)(size))
#define NEAREST(at, size) GREATER(LESSER(at, (size) - 1), 0)

// The cells of an output's window that lie in the plane.
typedef struct {
    int top, left, bottom, right;
} Box;

INLINE Box cells_of(int8 sizes, int8 window, int y, int x) {
    const int top = y * STRIDE_H - PAD_H, left = x * STRIDE_W - PAD_W;
    const Box whole = {top, left, top + KERNEL_H, left + KERNEL_W};
    const Box clipped = {GREATER(top, 0), GREATER(left, 0), LESSER(whole.bottom, IN_H), LESSER(whole.right, IN_W)};
    return CROSSES ? clipped : whole;
}

#if MASK
// What a mask holds for `where` in the plane of that number.
#define MASK_VALUE(where, plane) (MASK == IN_BLOB ? ((where) < 0 ? -1 : (where) + (plane) * IN_H * IN_W) : (where))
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
