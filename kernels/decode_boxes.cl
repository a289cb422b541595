// Moves and stretches prior boxes by predicted offsets, as SSD does. A work-item owns RUN boxes of one image and set.
// `offsets` is images x priors x sets x 4, `priors` (1 or images) x priors x 4, `target` images x sets x priors x 4.
// Constants: RUN; WIDTH, four floats for each box in a vector, and above 4 only if there is one set; CODING;
// PIXEL, which is 1 if both corners count as inside a box; SCALED, whether variances apply; CLIP.
#include "common.h"

#define CORNER 1
#define CENTER_SIZE 2
#define CORNER_SIZE 3

// The first or second pair of each box's four values, twice over, and the same four values for each box.
#define FIRST4 s0101
#define FIRST8 s01014545
#define FIRST16 s010145458989cdcd
#define SECOND4 s2323
#define SECOND8 s23236767
#define SECOND16 s23236767ababefef
#define EACH4 s0123
#define EACH8 s01230123
#define EACH16 s0123012301230123

#define DECODE(n, at)                                                                                        \
    {                                                                                                        \
        const VECTOR(n) prior = LOAD(float, n, priors + 4 * at);                                             \
        const VECTOR(n) size = prior.PASTE(SECOND, n) - prior.PASTE(FIRST, n) + PIXEL;                       \
        VECTOR(n) offset = LOAD(float, n, offsets + 4 * at * sets), box;                                     \
        if (SCALED) offset *= LOAD(float, n, variances + 4 * at);                                            \
        if (CODING == CORNER) box = prior + offset;                                                          \
        if (CODING == CORNER_SIZE) box = prior + offset * size;                                              \
        if (CODING == CENTER_SIZE) {                                                                         \
            const VECTOR(n) centre = prior.PASTE(FIRST, n) + 0.5f * size + offset.PASTE(FIRST, n) * size;    \
            box = centre + halves.PASTE(EACH, n) * size * exp(offset.PASTE(SECOND, n));                      \
        }                                                                                                    \
        if (CLIP) box = fmax(fmin(box, limits.PASTE(EACH, n)), 0.0f);                                        \
        STORE(float, n, box, target + 4 * at);                                                               \
    }

#if RUN > 1
CPU_KERNEL
#else
kernel
#endif
void decode_boxes(int count, int sets, int prior_count, TENSOR(const float, offsets), TENSOR(const float, priors),
                  int priors_per_image, TENSOR(const float, variances), TENSOR(float, target), float right,
                  float bottom) {
    const int item = get_global_id(0), runs = CEIL_DIV(prior_count, RUN);
    if (item >= count) return;
    const int list = item / runs, image = list / sets, set = list % sets;
    offsets += offsets_offset + 4 * (image * prior_count * sets + set);
    priors += priors_offset + 4 * image * priors_per_image;
    variances += variances_offset;
    target += target_offset + 4 * list * prior_count;

    const float4 halves = (float4)(-0.5f, -0.5f, 0.5f, 0.5f), limits = (float4)(right, bottom, right, bottom);
    int at = item % runs * RUN;
    const int end = min(at + RUN, prior_count);
    for (; at + WIDTH / 4 <= end; at += WIDTH / 4) DECODE(WIDTH, at)
    for (; at < end; ++at) DECODE(4, at)
}
