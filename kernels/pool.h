// What all pooling kernels share: their arguments, and the arithmetic of each method for floats and vectors alike.
// Constants: TYPE, METHOD, DIVISOR, MASK, MASK_TYPE, and CROSSES (whether any window leaves the plane).
// KERNEL_H, KERNEL_W, STRIDE_H, STRIDE_W, PAD_H and PAD_W are constants too, unless they follow the blob's size.
#include "common.h"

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

#define IMAGES ((uint)sizes.s0)
#define CHANNELS ((uint)sizes.s1)
#define IN_H sizes.s2
#define IN_W sizes.s3
#define OUT_H sizes.s4
#define OUT_W sizes.s5
#define IN_PITCH sizes.s6
#define OUT_PITCH sizes.s7

#if MASK
#define MASK_ARGUMENTS , TENSOR(MASK_TYPE, mask), int4 mask_strides, int images_last
#define SEEK_TENSORS source += source_offset, target += target_offset, mask += mask_offset
#else
#define MASK_ARGUMENTS
#define SEEK_TENSORS source += source_offset, target += target_offset
#endif
#define POOL_ARGUMENTS TENSOR(const TYPE, source), TENSOR(TYPE, target), int8 sizes, int8 window MASK_ARGUMENTS

#define LESSER(a, b) ((a) < (b) ? (a) : (b))
#define GREATER(a, b) ((a) > (b) ? (a) : (b))

// A window's state is `total` and, for STOCHASTIC, `weight`. NEUTRAL is a cell that changes neither.
#if METHOD == POOL_MAX
#define NEUTRAL (-FLT_MAX)
#define MERGE(total, part) GREATER(part, total)  // a NaN never wins
#else
#define NEUTRAL 0.0f
#define MERGE(total, part) ((total) + (part))
#endif

#if METHOD == POOL_STOCHASTIC
#define TAKE(total, weight, x) (total += (x) * (x), weight += (x))
#elif METHOD == POOL_L2
#define TAKE(total, weight, x) (total += (x) * (x))
#else
#define TAKE(total, weight, x) (total = MERGE(total, x))
#endif

// `share` is one over the divisor.
#if METHOD == POOL_MAX
#define RESULT(total, weight, share) (total)
#elif METHOD == POOL_AVE
#define RESULT(total, weight, share) ((total) * (share))
#elif METHOD == POOL_L2
#define RESULT(total, weight, share) sqrt((total) * (share))
#else
#define RESULT(total, weight, share) ((total) / (FLT_MIN + (weight)))
#endif

// One axis's factor of the divisor, for a window that begins at `start`. An empty window counts as one cell.
#if DIVISOR == BY_KERNEL || !CROSSES
#define EXTENT(start, kernel, pad, size) (kernel)
#elif DIVISOR == BY_PADDED
#define EXTENT(start, kernel, pad, size) GREATER(LESSER(kernel, (size) + (pad) - (start)), 1)
#else
#define EXTENT(start, kernel, pad, size) GREATER(LESSER((start) + (kernel), size) - GREATER(start, 0), 1)
#endif
#define EXTENT_H(top) EXTENT(top, KERNEL_H, PAD_H, IN_H)
#define EXTENT_W(left) EXTENT(left, KERNEL_W, PAD_W, IN_W)
#define SHARE(top, left) (1.0f / ((float)EXTENT_H(top) * (float)EXTENT_W(left)))

// The cells of a window that lie in the plane, along one axis.
#define FIRST_CELL(start) (CROSSES ? GREATER(start, 0) : (start))
#define END_CELL(start, kernel, size) (CROSSES ? LESSER((start) + (kernel), size) : (start) + (kernel))

// What a mask holds for the cell `where` (-1 for none) of a plane.
#if MASK == IN_BLOB
#define PLANE_NUMBER(image, channel) \
    (((image) * images_last + (channel) % images_last) * (sizes.s1 / images_last) + (channel) / images_last)
#define MASK_VALUE(where, image, channel) \
    ((where) < 0 ? -1 : (where) + PLANE_NUMBER((int)(image), channel) * IN_H * IN_W)
#else
#define MASK_VALUE(where, image, channel) (where)
#endif
#define MASK_AT(image, channel, y, x) \
    (mask + (int)((image) * mask_strides.s0 + (channel) * mask_strides.s1 + (y) * mask_strides.s2 + (x) * mask_strides.s3))

// The last digit of `*number` in base `size`, which leaves the number.
INLINE int take_digit(uint *number, uint size) {
    const uint whole = *number;
    *number = whole / size;
    return whole - *number * size;
}
