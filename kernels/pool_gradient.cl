// The gradient of a MAX pooling through its mask, or of an AVE pooling or a sum. Each cell of `target` adds up what its
// windows owe it in a fixed order, so every run gives the same bits. `source` is the gradient of the windows.
// Constants: those of pool.h, whose IN sizes are here the target's, and KIND, which names the kernel.
#include "pool.h"
#include "lanes.h"

#define CELLS 0
#define PIXELS 1
#define PLANES 2
#define TILES 3
#define REPEATED 4

// The first and the last window along an axis that may hold cell `at`.
#if ADAPTIVE
#define FIRST_OVER(at, axis) (int)((PRODUCT)(at) * OUT_##axis / IN_##axis)
#define LAST_OVER(at, axis) (int)(CEIL_DIV((PRODUCT)((at) + 1) * OUT_##axis, IN_##axis) - 1)
#define EACH_OVER(i, at, axis) for (int i = FIRST_OVER(at, axis); i <= LAST_OVER(at, axis); ++i)
#else
#define LAST_OVER(at, axis) (int)((uint)((at) + PAD_##axis) / STRIDE_##axis)
#ifdef WINDOW_VARIES
#define EACH_OVER(i, at, axis)                                                                  \
    for (int i = LESSER(LAST_OVER(at, axis), OUT_##axis - 1); i >= 0 && END(i, axis) > (at); --i) \
        if (IS_TAP((at) - START(i, axis), axis))
#else
// The count of turns is a constant, which lets all loads start together.
#define EACH_OVER(i, at, axis)                                                                          \
    for (int turn = 0, i = LAST_OVER(at, axis); turn < CEIL_DIV(KERNEL_##axis, STRIDE_##axis); ++turn, --i) \
        if (INSIDE(i, OUT_##axis) && IS_TAP((at) - START(i, axis), axis))
#endif
#endif
#define EACH_WINDOW(z, y, x) EACH_OVER_SLICES(k, z) EACH_OVER(i, y, H) EACH_OVER(j, x, W)
#if DEEP
#define EACH_OVER_SLICES(k, z) EACH_OVER(k, z, D)
#else
#define EACH_OVER_SLICES(k, z) for (int k = 0; k < 1; ++k)
#endif
#define WINDOWS (OUT_D * OUT_H * OUT_W)
#define MASK_AT(image, channel, row, column) \
    (mask + (image) * mask_strides.s0 + (channel) * mask_strides.s1 + (row) * mask_strides.s2 + \
     (column) * mask_strides.s3)

#if KIND == CELLS
// Any layout. A work-item owns one cell.
kernel void pool_gradient(POOL_ARGUMENTS, int4 source_strides, int4 target_strides) {
    SEEK_TENSORS;
    uint rest = get_global_id(0);
    const int x = take_digit(&rest, IN_W), y = take_digit(&rest, IN_H), z = take_digit(&rest, IN_D);
    const int channel = take_digit(&rest, CHANNELS), image = rest;
    if (image >= IMAGES) return;
    const global float *windows = source + image * source_strides.s0 + channel * source_strides.s1;
    float sum = 0.0f;
    EACH_WINDOW(z, y, x) {
        const float owed = windows[(k * OUT_H + i) * source_strides.s2 + j * source_strides.s3];
#if MASK
        sum += *MASK_AT(image, channel, k * OUT_H + i, j) == (z * IN_H + y) * IN_W + x ? owed : 0.0f;
#else
        sum += owed * (SHARE(i, j) * SHARE_OF_SLICES(k));
#endif
    }
    const int4 place = (int4)(image, channel, z * IN_H + y, x) * target_strides;
    target[place.s0 + place.s1 + place.s2 + place.s3] = sum;
}

#elif KIND == REPEATED
// Dense. A work-item owns the same cell of REPEATS planes that lie APART, and so finds its windows only once.
kernel void pool_gradient_repeated(POOL_ARGUMENTS) {
    SEEK_TENSORS;
    uint rest = get_global_id(0);
    const int x = take_digit(&rest, IN_W), y = take_digit(&rest, IN_H), z = take_digit(&rest, IN_D);
    const int first = rest / APART * APART * REPEATS + rest % APART, cell = (z * IN_H + y) * IN_W + x;
    if (first >= IMAGES * CHANNELS) return;
    float sums[REPEATS];
    UNROLL for (int r = 0; r < REPEATS; ++r) sums[r] = 0.0f;
    EACH_WINDOW(z, y, x) {
        const size_t at = first * WINDOWS + (k * OUT_H + i) * OUT_W + j, step = APART * WINDOWS;
        float owed[REPEATS];
        UNROLL for (int r = 0; r < REPEATS; ++r) owed[r] = source[at + r * step];
#if MASK
        UNROLL for (int r = 0; r < REPEATS; ++r) sums[r] += mask[at + r * step] == cell ? owed[r] : 0.0f;
#else
        UNROLL for (int r = 0; r < REPEATS; ++r) sums[r] += owed[r] * (SHARE(i, j) * SHARE_OF_SLICES(k));
#endif
    }
    target += first * VOLUME + cell;
    UNROLL for (int r = 0; r < REPEATS; ++r, target += APART * VOLUME) *target = sums[r];
}

#elif KIND == TILES
// Dense, through a mask, with rows of whole vectors. A work-item owns ROWS rows of WIDTH cells, and reads each window
// that may hold one of them once. A tile is a whole number of strides, so all tiles meet their windows in one way.
#define REACHED(cells, axis) (((cells) - 1 + PAD_##axis) / STRIDE_##axis)
#define TURNS(cells, axis) (REACHED(cells, axis) + (KERNEL_##axis - 1 - PAD_##axis) / STRIDE_##axis + 1)
// `i` counts from the tile's own place in the windows' grid.
#define EACH_OVER_TILE(i, cells, axis) \
    UNROLL for (int i = REACHED(cells, axis); i > REACHED(cells, axis) - TURNS(cells, axis); --i)
kernel void pool_gradient_tiles(POOL_ARGUMENTS) {
    SEEK_TENSORS;
    uint rest = get_global_id(0);
    const int across = take_digit(&rest, IN_W / WIDTH), down = take_digit(&rest, CEIL_DIV(IN_H, ROWS));
    const int z = take_digit(&rest, IN_D), plane = rest, corner = (z * IN_H + down * ROWS) * IN_W + across * WIDTH;
    if (plane >= IMAGES * CHANNELS) return;
    FloatLanes sums[ROWS];
    UNROLL for (int row = 0; row < ROWS; ++row) sums[row].all = 0.0f;
    EACH_OVER_SLICES(k, z) EACH_OVER_TILE(i, ROWS, H) EACH_OVER_TILE(j, WIDTH, W) {
        const int y = down * (ROWS / STRIDE_H) + i, x = across * (WIDTH / STRIDE_W) + j;
        const uint at = ((plane * OUT_D + k) * OUT_H + NEAREST(y, OUT_H)) * OUT_W + NEAREST(x, OUT_W);
        const float value = source[at], owed = INSIDE(y, OUT_H) && INSIDE(x, OUT_W) ? value : 0.0f;
        const int found = mask[at] - corner;
        UNROLL for (int row = 0; row < ROWS; ++row) UNROLL for (int lane = 0; lane < WIDTH; ++lane) {
            const bool is_tap = IS_TAP(row - START(i, H), H) && IS_TAP(lane - START(j, W), W);
            if (is_tap) sums[row].at[lane] += found == row * IN_W + lane ? owed : -0.0f;
        }
    }
    UNROLL for (int row = 0; row < ROWS; ++row)
        if (down * ROWS + row < IN_H)
            STORE_ALIGNED(float, WIDTH, sums[row].all, target + plane * VOLUME + corner + row * IN_W);
}

#elif KIND == PIXELS
// Channels-last, in whole vectors, and so is the mask but for its pitch. A work-item owns one vector of a pixel on a
// GPU, and a row of pixels on a CPU.
#if ON_GPU
kernel
#else
CPU_KERNEL
#endif
void pool_gradient_pixels(POOL_ARGUMENTS) {
    SEEK_TENSORS;
    uint rest = get_global_id(0);
    const int first_channel = ON_GPU ? take_digit(&rest, CEIL_DIV(CHANNELS, WIDTH)) * WIDTH : 0;
    const int first_x = ON_GPU ? take_digit(&rest, IN_W) : 0, row = rest;
    const int y = take_digit(&rest, IN_H), z = take_digit(&rest, IN_D), image = rest;
    if (image >= IMAGES) return;
    for (int x = first_x; x < (ON_GPU ? first_x + 1 : IN_W); ++x)
        for (int channel = first_channel; channel < (ON_GPU ? first_channel + 1 : CHANNELS); channel += WIDTH) {
            floats sum = 0.0f;
            EACH_WINDOW(z, y, x) {
                const int pixel = image * WINDOWS + (k * OUT_H + i) * OUT_W + j;
                const floats owed = LOAD_ALIGNED(float, WIDTH, source + pixel * OUT_PITCH + channel);
#if MASK
                const global float *bits = (const global float *)MASK_AT(image, channel, k * OUT_H + i, j);
                const floats found =
                    WHOLE_MASK ? LOAD_ALIGNED(float, WIDTH, bits) : LOAD_SOME(float, bits, CHANNELS - channel);
                sum += as_ints(found) == (z * IN_H + y) * IN_W + x ? owed : 0.0f;
#else
                sum += owed * (SHARE(i, j) * SHARE_OF_SLICES(k));
#endif
            }
            STORE_ALIGNED(float, WIDTH, sum, target + (row * IN_W + x) * IN_PITCH + channel);
        }
}

#else
// Dense. A work-item owns `run` planes, and each window adds to its cells, or to the one that its mask names.
CPU_KERNEL void pool_gradient_planes(POOL_ARGUMENTS, int run) {
    SEEK_TENSORS;
    const int first = get_global_id(0) * run;
    for (int plane = first; plane < min(first + run, IMAGES * CHANNELS); ++plane) {
        global float *cells = target + plane * VOLUME;
        for (int at = 0; at < VOLUME; at += WIDTH) STORE_SOME(float, (floats)0.0f, cells + at, VOLUME - at);
#if MASK
        for (int at = plane * WINDOWS; at < (plane + 1) * WINDOWS; ++at)
            if (INSIDE(mask[at], VOLUME)) cells[mask[at]] += source[at];
#else
        for (int z = 0, at = plane * WINDOWS; z < OUT_D; ++z)
            for (int y = 0; y < OUT_H; ++y)
                for (int x = 0; x < OUT_W; ++x, ++at) {
                    const Box box = cells_of(sizes, window, y, x);
                    const float owed = source[at] * (SHARE(y, x) * SHARE_OF_SLICES(z));
                    FOR_EACH_SLICE(slice, z) for (int row = box.top; row < box.bottom; row += DILATION_H)
                        for (int column = box.left; column < box.right; column += DILATION_W)
                            cells[(slice * IN_H + row) * IN_W + column] += owed;
                }
#endif
    }
}
#endif
