// Moves and stretches prior boxes by predicted offsets, as SSD does. A work-item owns one box.
// `offsets` is images x priors x sets x 4, `priors` (1 or images) x priors x 4, `target` images x sets x priors x 4.
// Constants: CODING; PIXEL, which is 1 if both corners count as inside a box; SCALED, whether variances apply; CLIP.
#include "common.h"

#define CORNER 1
#define CENTER_SIZE 2
#define CORNER_SIZE 3

INLINE float4 decode(float4 prior, float4 offset) {
    const float2 size = prior.hi - prior.lo + PIXEL;
#if CODING == CORNER
    return prior + offset;
#elif CODING == CORNER_SIZE
    return prior + offset * (float4)(size, size);
#else
    const float2 centre = prior.lo + 0.5f * size + offset.lo * size;
    const float2 reach = 0.5f * size * (float2)(exp(offset.s2), exp(offset.s3));
    return (float4)(centre - reach, centre + reach);
#endif
}

kernel void decode_boxes(int count, int sets, int prior_count, TENSOR(const float, offsets), TENSOR(const float, priors),
                         int priors_per_image, TENSOR(const float, variances), TENSOR(float, target), float right,
                         float bottom) {
    const int item = get_global_id(0);
    if (item >= count) return;
    const int prior = item % prior_count, list = item / prior_count, image = list / sets, set = list % sets;
    float4 offset = LOAD(float, 4, offsets + offsets_offset + 4 * ((image * prior_count + prior) * sets + set));
    if (SCALED) offset *= LOAD(float, 4, variances + variances_offset + 4 * prior);
    float4 box = decode(LOAD(float, 4, priors + priors_offset + 4 * (image * priors_per_image + prior)), offset);
    if (CLIP) box = fmax(fmin(box, (float4)(right, bottom, right, bottom)), 0.0f);
    STORE(float, 4, box, target + target_offset + 4 * item);
}
