// target[image, displacement, y, x] = the mean product of a SIDE x SIDE patch of `first` and the displaced patch of
// `second`. Both have their channels last, which are read WIDTH at a time, and count as zero outside.
// A work-item owns one value, or if WHOLE_PIXELS all displacements of one pixel. Constants: WIDTH, SIDE, WHOLE_PIXELS.
#include "vectors.h"

INLINE float pixel_product(const global float *a, const global float *b, int channels) {
    floats sums = 0.0f;
    int c = 0;
    for (; c + WIDTH <= channels; c += WIDTH) sums += LOAD(float, WIDTH, a + c) * LOAD(float, WIDTH, b + c);
    float sum = sum_of_lanes(sums);
    for (; c < channels; ++c) sum += a[c] * b[c];
    return sum;
}

INLINE bool is_inside(int2 place, int2 plane) {
    return place.x >= 0 && place.x < plane.x && place.y >= 0 && place.y < plane.y;
}

#if WHOLE_PIXELS
CPU_KERNEL
#else
kernel
#endif
void correlate(TENSOR(const float, first), TENSOR(const float, second), int4 sizes, TENSOR(float, target),
               int4 target_sizes, int4 geometry) {
    const int start = geometry.s0, stride = geometry.s1, reach = geometry.s2, step = geometry.s3;
    const int channels = sizes.s3, displacements = target_sizes.s1, pixels = target_sizes.s2 * target_sizes.s3;
    const int2 plane = sizes.s21;
    uint item = get_global_id(0);
    const int pixel = take_digit(&item, pixels), own = WHOLE_PIXELS ? 0 : take_digit(&item, displacements);
    const int image = item;
    if (image >= sizes.s0) return;
    first += first_offset + image * plane.y * plane.x * channels;
    second += second_offset + image * plane.y * plane.x * channels;
    target += target_offset + image * displacements * pixels + pixel;

    const int2 corner = start + stride * (int2)(pixel % target_sizes.s3, pixel / target_sizes.s3);
    for (int d = own; d < (WHOLE_PIXELS ? displacements : own + 1); ++d) {
        const int2 move = step * ((int2)(d % (2 * reach + 1), d / (2 * reach + 1)) - reach);
        float sum = 0.0f;
        for (int tap = 0; tap < SIDE * SIDE; ++tap) {
            const int2 here = corner + (int2)(tap % SIDE, tap / SIDE), there = here + move;
            if (is_inside(here, plane) && is_inside(there, plane))
                sum += pixel_product(first + (here.y * plane.x + here.x) * channels,
                                     second + (there.y * plane.x + there.x) * channels, channels);
        }
        target[d * pixels] = sum / ((float)(SIDE * SIDE) * channels);
    }
}
