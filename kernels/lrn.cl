// Local response normalisation: x * (BASE + WEIGHT * the sum of squares in a window around x) ^ -BETA.
// The window reaches RADIUS channels to each side or, if WITHIN, RADIUS rows and columns.
// Shapes and strides are (N, C, H, W). What a work-item owns is said at each kernel.
// Constants: TYPE, WIDTH, RADIUS, WITHIN, BASE, WEIGHT, BETA, ON_CPU, FORM, and the generated WINDOW_SUM(squares), which
// for each lane of the middle one of 2 * REACH + 1 vectors adds the lanes within RADIUS.
#include "lanes.h"
#include "generated.h"

#define REACH CEIL_DIV(RADIUS, WIDTH)
#define PARAMS TENSOR(const TYPE, source), int4 source_strides, TENSOR(TYPE, target), int4 target_strides, int4 shape

// The gradient needs the two halves of the work apart.
#define NORMALISED 0
#define DENOMINATOR 1  // only what is raised to -BETA
#define PLAIN_SUM 2    // the same, of the values instead of their squares
#define TERM(x) (FORM == PLAIN_SUM ? (x) : (x) * (x))

INLINE floats normalised(floats x, floats squares) {
    const floats base = BASE + WEIGHT * squares;
    if (FORM != NORMALISED) return base;
    if (BETA == 0.75f) {
        const floats root = rsqrt(base);
        return x * root * sqrt(root);
    }
    return x * (BETA == 0.5f ? rsqrt(base) : BETA == 1.0f ? 1.0f / base : pow(base, (floats)(-BETA)));
}

// The sum of squares in the part of the window around (y, x) that lies in the plane.
#define ADD_PLANE_WINDOW(sum, LOAD_CELL, centre)                                             \
    for (int down = -min(RADIUS, y); down <= min(RADIUS, shape.s2 - 1 - y); ++down)          \
        for (int right = -min(RADIUS, x); right <= min(RADIUS, shape.s3 - 1 - x); ++right) { \
            const int step = down * source_strides.s2 + right * source_strides.s3;           \
            const floats cell = LOAD_CELL(TYPE, WIDTH, centre + step);                       \
            sum += TERM(cell);                                                               \
        }

#if WIDTH == 1
// A work-item owns one value.
kernel void lrn(PARAMS) {
    const int item = get_global_id(0), plane = shape.s2 * shape.s3;
    const int image = item / plane / shape.s1;
    if (image >= shape.s0) return;
    const bool channels_last = target_strides.s1 == 1;
    const int channel = (channels_last ? item : item / plane) % shape.s1;
    const int pixel = (channels_last ? item / shape.s1 : item) % plane, y = pixel / shape.s3, x = pixel % shape.s3;
    const int4 from = (int4)(image, channel, y, x) * source_strides, to = (int4)(image, channel, y, x) * target_strides;
    source += source_offset + from.s0 + from.s1 + from.s2 + from.s3;
    float sum = 0.0f;
#if WITHIN
    ADD_PLANE_WINDOW(sum, LOAD, source)
#else
    for (int shift = -min(RADIUS, channel); shift <= min(RADIUS, shape.s1 - 1 - channel); ++shift) {
        const float cell = LOAD(TYPE, 1, source + shift * source_strides.s1);
        sum += TERM(cell);
    }
#endif
    STORE(TYPE, 1, normalised(LOAD(TYPE, 1, source), sum), target + target_offset + to.s0 + to.s1 + to.s2 + to.s3);
}
#else

#if ON_CPU
#define LOAD_VECTOR LOAD
#define STORE_VECTOR STORE
#else
#define LOAD_VECTOR LOAD_ALIGNED
#define STORE_VECTOR STORE_ALIGNED
#endif

// Zero for channels that do not exist, whose memory may hold anything.
INLINE floats squares_at(const global TYPE *pixel, int channel, int channels) {
    if (channel < 0 || channel >= channels) return 0.0f;
    const floats x = LOAD_VECTOR(TYPE, WIDTH, pixel + channel);
    return LANE < channels - channel ? TERM(x) : 0.0f;
}

// One vector of a channels-last pixel. The last stride is the pitch.
INLINE void normalise_vector(const global TYPE *source, int4 source_strides, global TYPE *target, int4 shape, int y,
                             int x, int channel) {
    floats sum = 0.0f;
#if WITHIN
    ADD_PLANE_WINDOW(sum, LOAD_VECTOR, source + channel)
#else
    floats squares[2 * REACH + 1];
    UNROLL for (int i = 0; i <= 2 * REACH; ++i)
        squares[i] = squares_at(source, channel + (i - REACH) * WIDTH, shape.s1);
    sum = WINDOW_SUM(squares);
#endif
    STORE_VECTOR(TYPE, WIDTH, normalised(LOAD_VECTOR(TYPE, WIDTH, source + channel), sum), target + channel);
}

#if ON_CPU
// A work-item owns `run` pixels, with all their channels.
CPU_KERNEL void lrn_channels_last(PARAMS, int run) {
    const int first = get_global_id(0) * run, end = min(first + run, shape.s0 * shape.s2 * shape.s3);
    for (int pixel = first; pixel < end; ++pixel)
        for (int channel = 0; channel < shape.s1; channel += WIDTH)
            normalise_vector(source + source_offset + pixel * source_strides.s3, source_strides,
                             target + target_offset + pixel * target_strides.s3, shape, pixel / shape.s3 % shape.s2,
                             pixel % shape.s3, channel);
}

// Across the channels of dense tensors. A work-item owns `run` pixels of one plane.
CPU_KERNEL void lrn_planes(PARAMS, int run) {
    const int item = get_global_id(0), plane = shape.s2 * shape.s3, runs = CEIL_DIV(plane, run);
    const int first = item % runs * run, end = min(first + run, plane), channel = item / runs % shape.s1;
    source += source_offset + item / runs * plane;
    target += target_offset + item / runs * plane;
    for (int pixel = first; pixel < end; pixel += WIDTH) {
        floats sum = 0.0f;
        for (int shift = -min(RADIUS, channel); shift <= min(RADIUS, shape.s1 - 1 - channel); ++shift) {
            const floats cell = LOAD_SOME(TYPE, source + shift * plane + pixel, end - pixel);
            sum += TERM(cell);
        }
        STORE_SOME(TYPE, normalised(LOAD_SOME(TYPE, source + pixel, end - pixel), sum), target + pixel, end - pixel);
    }
}
#else
// A work-item owns one vector of one pixel.
kernel void lrn_channels_last(int turn, PARAMS) {
    const uint item = TURNED_ITEM, vectors = CEIL_DIV(shape.s1, WIDTH);
    const int pixel = item / vectors, channel = item % vectors * WIDTH;
    if (pixel >= shape.s0 * shape.s2 * shape.s3) return;
    normalise_vector(source + source_offset + pixel * source_strides.s3, source_strides,
                     target + target_offset + pixel * target_strides.s3, shape, pixel / shape.s3 % shape.s2,
                     pixel % shape.s3, channel);
}
#endif
#endif
