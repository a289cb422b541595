// ROI pooling of every kind, on features with any strides. A work-item owns one output.
// Constants: those of roi_bin.h, with WIDTH and VECTORS 1, and TARGET_TYPE.
#include "roi_bin.h"

kernel void roi_pool(POOL_PARAMETERS) {
    const uint item = get_global_id(0), plane = item / BINS, roi = plane / channels;
    if (roi >= rois) return;
    const int channel = plane - roi * channels;
    features += features_offset + image_of[roi] * strides.s0 + channel * block_stride;
    float result;
    int where;
    pool_bin(features, strides, width, spans + roi * SPANS, taps, item % BINS, &result, &where);
    STORE(TARGET_TYPE, 1, result, target + target_offset + item);
#if MASKED
    mask[mask_offset + item] = where;
#endif
}
