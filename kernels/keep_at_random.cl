// Each value of `target` is `kept`, or with probability `ratio` zero. It depends only on the seed, on the value's
// index and on `passes[0]`, a whole number. A work-item owns one value, and the first also counts the pass.
#include "common.h"

#define DRAWS 16777216  // the whole numbers that a float holds exactly

// A bijection in which each bit of the input changes half of the output's: the last step of MurmurHash3.
INLINE uint scrambled(uint bits) {
    bits = (bits ^ bits >> 16) * 0x85ebca6bu;
    bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
    return bits ^ bits >> 16;
}

kernel void keep_at_random(TENSOR(const float, passes), TENSOR(float, next_passes), TENSOR(float, target), int count,
                           int seed, float ratio, float kept) {
    const uint index = get_global_id(0), pass = convert_uint_sat(passes[passes_offset]);
    if (index == 0) next_passes[next_passes_offset] = (pass + 1) % DRAWS;
    if (index >= count) return;
    // The key enters twice, so that no pass is another one shifted along the blob.
    const uint key = scrambled(scrambled(seed) + pass), draw = scrambled(scrambled(index + key) ^ key) >> 8;
    target[target_offset + index] = draw < ratio * DRAWS ? 0.0f : kept;
}
