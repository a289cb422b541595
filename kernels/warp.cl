// target[image, channel, y, x] = source at (y, x) plus that pixel's flow, sampled bilinearly, or `outside` if that
// is not in the image. A work-item owns all channels of one pixel. `sizes` is images, channels, rows, columns.
#include "common.h"

kernel void warp(TENSOR(const float, source), TENSOR(const float, flow), TENSOR(float, target), int4 sizes,
                 float outside) {
    const int channels = sizes.s1, rows = sizes.s2, columns = sizes.s3, plane = rows * columns;
    const int image = get_global_id(0) / plane, pixel = get_global_id(0) % plane;
    if (image >= sizes.s0) return;
    source += source_offset + image * channels * plane;
    flow += flow_offset + image * 2 * plane + pixel;
    target += target_offset + image * channels * plane + pixel;

    const float x = pixel % columns + flow[0], y = pixel / columns + flow[plane];
    if (!(x >= 0.0f && x < columns && y >= 0.0f && y < rows)) {
        for (int c = 0; c < channels; ++c) target[c * plane] = outside;
        return;
    }
    const int left = min((int)x, columns - 1), right = min(left + 1, columns - 1);
    const int upper = min((int)y, rows - 1), lower = min(upper + 1, rows - 1);
    const float across = x - left, down = y - upper;
    for (int c = 0; c < channels; ++c) {
        const global float *above = source + c * plane + upper * columns, *below = source + c * plane + lower * columns;
        target[c * plane] = (1.0f - down) * ((1.0f - across) * above[left] + across * above[right]) +
                            down * ((1.0f - across) * below[left] + across * below[right]);
    }
}
