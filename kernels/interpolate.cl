// Bilinear resizing. For each row and then each column of the target, `cells` holds the two of the source that it
// lies between, and `weights` the second one's share.
// A work-item owns one value, or if ROWS one row: of a plane, or of all channels, WIDTH at a time, if those lie last.
// Constants: TYPE, CHANNELS_LAST, ROWS, WIDTH.
#include "indices.h"

#define MIX(a, b, share) ((1.0f - share) * (a) + share * (b))
#define ALONG(width, row, c) MIX(LOAD(TYPE, width, row + left + (c)), LOAD(TYPE, width, row + right + (c)), across)
#define BLEND(width, c) STORE(TYPE, width, MIX(ALONG(width, upper, c), ALONG(width, lower, c), down), pixel + (c))

#if ROWS
CPU_KERNEL
#else
kernel
#endif
void interpolate(TENSOR(const TYPE, source), int4 source_strides, TENSOR(TYPE, target), int4 target_strides,
                 int4 sizes, TENSOR(const int, cells), TENSOR(const float, weights)) {
    uint item = get_global_id(0);
    int channel = 0, first = 0;
    if (CHANNELS_LAST && !ROWS) channel = take_digit(&item, sizes.s1);
    if (!ROWS) first = take_digit(&item, sizes.s3);
    const int y = take_digit(&item, sizes.s2);
    if (!CHANNELS_LAST) channel = take_digit(&item, sizes.s1);
    if (item >= sizes.s0) return;
    source += source_offset + item * source_strides.s0 + channel * source_strides.s1;
    target += target_offset + item * target_strides.s0 + channel * target_strides.s1 + y * target_strides.s2;

    const global TYPE *upper = source + cells[2 * y] * source_strides.s2;
    const global TYPE *lower = source + cells[2 * y + 1] * source_strides.s2;
    const float down = weights[y];
    const int end = ROWS ? sizes.s3 : first + 1, channels = ROWS && CHANNELS_LAST ? sizes.s1 : 1;
    for (int x = first; x < end; ++x) {
        const int entry = sizes.s2 + x;
        const int left = cells[2 * entry] * source_strides.s3, right = cells[2 * entry + 1] * source_strides.s3;
        const float across = weights[entry];
        global TYPE *pixel = target + x * target_strides.s3;
        int c = 0;
        for (; c + WIDTH <= channels; c += WIDTH) BLEND(WIDTH, c);
        for (; c < channels; ++c) BLEND(1, c);
    }
}
