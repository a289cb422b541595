// Divides the channels of each pixel by their norm, then multiplies each by its scale.
// normalize_pixels reads channels-last memory, and LANES neighbouring work-items share a pixel.
// normalize_planes reads dense memory, and a work-item owns WIDTH neighbouring pixels.
// Constants: TYPE, WIDTH, LANES, GROUP (a multiple of LANES), EPS, ORDER (1 or 2), and SCALE_STEP (0 if shared, or 1).
#include "common.h"

typedef VECTOR(WIDTH) Floats;

#define TERM(x) (ORDER == 1 ? fabs(x) : (x) * (x))
#define INVERSE_NORM(sum) (1.0f / (ORDER == 1 ? (sum) + EPS : sqrt((sum) + EPS)))

#if WIDTH > 1
#define KERNEL CPU_KERNEL
#else
#define KERNEL kernel
#endif

INLINE float lane_sum(Floats values) {
    const union { Floats all; float lane[WIDTH]; } lanes = {values};
    float sum = 0.0f;
    UNROLL for (int i = 0; i < WIDTH; ++i) sum += lanes.lane[i];
    return sum;
}

// Over every `step`th vector from `first` on. Partial sums keep the error small where a "pixel" is a whole image.
INLINE float sum_of_terms(const global TYPE *pixel, int first, int step, int channels) {
    const int whole = channels - channels % WIDTH;
    float sum = 0.0f;
    for (int c = first; c < whole;) {
        Floats part = 0.0f;
        for (int i = 0; i < 256 && c < whole; ++i, c += step) {
            const Floats x = LOAD(TYPE, WIDTH, pixel + c);
            part += TERM(x);
        }
        sum += lane_sum(part);
    }
    for (int c = whole; c < channels; ++c) sum += TERM(LOAD(TYPE, 1, pixel + c));
    return sum;
}

KERNEL void normalize_pixels(int pixels, int channels, TENSOR(const TYPE, source), int source_pitch,
                             TENSOR(TYPE, target), int target_pitch, TENSOR(const float, scale)) {
    const int pixel = get_group_id(0) * (GROUP / LANES) + get_local_id(0) / LANES, lane = get_local_id(0) % LANES;
    channels = pixel < pixels ? channels : 0;
    source += source_offset + min(pixel, pixels - 1) * source_pitch;
    target += target_offset + min(pixel, pixels - 1) * target_pitch;
    scale += scale_offset;
    float sum = sum_of_terms(source, lane * WIDTH, LANES * WIDTH, channels);
#if LANES > 1
    local float sums[GROUP];
    sums[get_local_id(0)] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);
    sum = 0.0f;
    for (int i = 0; i < LANES; ++i) sum += sums[get_local_id(0) - lane + i];
#endif
    const float factor = INVERSE_NORM(sum);
    const int whole = channels - channels % WIDTH;
    for (int c = lane * WIDTH; c < whole; c += LANES * WIDTH) {
        const Floats weight = SCALE_STEP ? LOAD(float, WIDTH, scale + c) : (Floats)scale[0];
        STORE(TYPE, WIDTH, LOAD(TYPE, WIDTH, source + c) * factor * weight, target + c);
    }
    for (int c = whole; c < channels; ++c)
        STORE(TYPE, 1, LOAD(TYPE, 1, source + c) * factor * scale[c * SCALE_STEP], target + c);
}

#define NORMALIZE_COLUMNS(width, at)                                                     \
    {                                                                                    \
        VECTOR(width) sum = 0.0f;                                                        \
        for (int c = 0; c < channels; ++c) {                                             \
            const VECTOR(width) x = LOAD(TYPE, width, source + c * plane + at);          \
            sum += TERM(x);                                                              \
        }                                                                                \
        const VECTOR(width) factor = INVERSE_NORM(sum);                                  \
        for (int c = 0; c < channels; ++c) {                                             \
            const VECTOR(width) x = LOAD(TYPE, width, source + c * plane + at);          \
            STORE(TYPE, width, x * factor * scale[c * SCALE_STEP], target + c * plane + at); \
        }                                                                                \
    }

KERNEL void normalize_planes(int count, int channels, int plane, TENSOR(const TYPE, source), TENSOR(TYPE, target),
                             TENSOR(const float, scale)) {
    const int item = get_global_id(0), runs = CEIL_DIV(plane, WIDTH);
    if (item >= count) return;
    const int image = item / runs, first = item % runs * WIDTH;
    source += source_offset + image * channels * plane;
    target += target_offset + image * channels * plane;
    scale += scale_offset;
    if (first + WIDTH <= plane) NORMALIZE_COLUMNS(WIDTH, first)
    else for (int at = first; at < plane; ++at) NORMALIZE_COLUMNS(1, at)
}
