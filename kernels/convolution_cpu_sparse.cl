// Direct convolution between channels-last tensors that skips inputs of zero, as about half are after a ReLU.
// A work-item owns a run of pixels by a run of blocks of output channels. A step is one tap and CHUNK input channels,
// whose weights stay in the first cache while each pixel adds the products of its nonzero inputs.
// Loading the weights is the limit, so a pair of neighbours first takes the channels that both need, with one load.
// Constants: TARGET_TYPE; WIDTH; PIXELS, 1 or 2; VECTORS; CACHE_HINTS; CHUNK, 32 or 64; MOST_PIXELS, taken at a time;
// MOST_MASKS.
#include "cache_hints.h"
#include "epilogue.h"
#include "vectors.h"

#define BLOCK (VECTORS * WIDTH)
#define LINE 16  // floats in a cache line
#define EACH_PIXEL(i) UNROLL for (int i = 0; i < PIXELS; ++i)
#define EACH_VECTOR(v) UNROLL for (int v = 0; v < VECTORS; ++v)
#if CACHE_HINTS
#define LOWEST_BIT(mask) __builtin_ctzl(mask)
#else
#define LOWEST_BIT(mask) popcount(~(mask) & ((mask) - 1))
#endif

INLINE uint sum_of_ints(ints v) { PASTE(FOLD_, WIDTH)(int, PLUS, v); }

// A bit for each of the first `count` values, up to 32, that is not zero. Spare channels may leave bits after those.
INLINE uint nonzero_bits(const global float *values, int count) {
    ints bits = 0;
    UNROLL for (int first = 0; first < 32; first += WIDTH) if (first < count)
        bits |= (LOAD_ALIGNED(float, WIDTH, values + first) != 0.0f) & as_ints((uints)1 << as_uints(LANE + first));
    return sum_of_ints(bits);
}

// The channels of a chunk that must be multiplied. `kept` has those that must be even if they are zero.
INLINE ulong chunk_mask(const global float *values, int count, ulong kept) {
    const ulong upper = CHUNK > 32 && count > 32 ? nonzero_bits(values + 32, count - 32) : 0;
    return (nonzero_bits(values, count) | upper << 32 | kept) & (ULONG_MAX >> (64 - count));
}

// Adds the products of the channels in `mask` to the sums of the pixels from `first` to `last`.
INLINE void add_channels(floats sums[PIXELS][VECTORS], const int first, const int last, ulong mask,
                         const global float *values[PIXELS], const global float *factors) {
    FUSE_PRODUCTS
    _Pragma("nounroll") for (; mask; mask &= mask - 1) {
        const ulong channel = LOWEST_BIT(mask);
        EACH_VECTOR(v) {
            const floats factor = LOAD_ALIGNED(float, WIDTH, factors + channel * BLOCK + v * WIDTH);
            EACH_PIXEL(i) if (i >= first && i <= last) sums[i][v] += values[i][channel] * factor;
        }
    }
}

// Adds to each pixel of a pair the channels that it alone needs. A narrow tile has too few sums to hide the latency of
// an fma, so its pixels go side by side. The one that runs out first follows the other, whose channels are zero in it.
INLINE void add_own_channels(floats sums[PIXELS][VECTORS], ulong first, ulong second,
                             const global float *values[PIXELS], const global float *factors) {
    FUSE_PRODUCTS
#if VECTORS >= 8
    EACH_PIXEL(i) add_channels(sums, i, i, i ? second : first, values, factors);
#else
    _Pragma("nounroll") for (; first | second; first &= first - 1, second &= second - 1) {
        const ulong channels[2] = {LOWEST_BIT(first ? first : second), LOWEST_BIT(second ? second : first)};
        EACH_PIXEL(i) EACH_VECTOR(v) {
            const floats factor = LOAD_ALIGNED(float, WIDTH, factors + channels[i] * BLOCK + v * WIDTH);
            sums[i][v] += values[i][channels[i]] * factor;
        }
    }
#endif
}

// Weights are packed as block x height x width x depth x BLOCK, and followed by a value that is 0 if all are finite.
// `run` and `share.x` count slots: an image's pixels and, if they are odd, a spare one. No pair spans two images, so
// an image has the same bits wherever it stands in a batch.
CPU_KERNEL void sparse(TENSOR(const float, source), int4 source_shape, int source_pitch, TENSOR(TARGET_TYPE, target),
                       int4 target_shape, int target_pitch, TENSOR(const float, weights), TENSOR(const float, bias),
                       TENSOR(const float, zeros), int2 window, int2 stride, int2 dilation, int2 pad, int run,
                       int2 share EPILOGUE_PARAMS) {
    ulong masks[MOST_MASKS];
    int starts[MOST_MASKS];  // of each mask's values in the source, or -1 for padding
    int pixels[MOST_PIXELS];  // of each slot, or -1 for a spare one
    floats partial[MOST_PIXELS][VECTORS];
    const int depth = source_shape.s1, outputs = target_shape.s1, chunks = CEIL_DIV(depth, CHUNK);
    const int taps = window.s0 * window.s1, steps = taps * chunks, blocks = CEIL_DIV(outputs, BLOCK);
    const int plane = target_shape.s2 * target_shape.s3, slots = CEIL_DIV(plane, PIXELS) * PIXELS;
    const int begin = get_global_id(1) * share.x, end = min(begin + share.x, target_shape.s0 * slots);
    const int first_block = get_global_id(0) * share.y, end_block = min(first_block + share.y, blocks);
    const long block_size = (long)taps * depth * BLOCK;
    const global float *weights_end = weights + blocks * block_size;
    const ulong kept = *weights_end == 0.0f ? 0 : ULONG_MAX;  // zero times infinity is NaN
    source += source_offset;

    for (int first = begin; first < end; first += run) {
        const int count = min(run, end - first);
        for (int p = 0; p < count; ++p) {
            uint image = first + p;
            const int slot = take_digit(&image, slots);
            uint row = min(slot, plane - 1);
            const int left = take_digit(&row, target_shape.s3) * stride.s1 - pad.s1, top = row * stride.s0 - pad.s0;
            pixels[p] = slot < plane ? image * plane + slot : -1;
            int place = p;
            for (int tap_y = 0, y = top; tap_y < window.s0; ++tap_y, y += dilation.s0)
                for (int tap_x = 0, x = left; tap_x < window.s1; ++tap_x, x += dilation.s1) {
                    const bool exists = (uint)y < (uint)source_shape.s2 && (uint)x < (uint)source_shape.s3;
                    const uint start = ((image * source_shape.s2 + y) * source_shape.s3 + x) * source_pitch;
                    const global float *values = exists ? source + start : zeros;
                    _Pragma("nounroll") for (int channel = 0; channel < depth; channel += CHUNK, place += count) {
                        starts[place] = exists ? start + channel : -1;
                        masks[place] = chunk_mask(values + channel, min(CHUNK, depth - channel), kept);
                    }
                }
        }
        const int pace = count > 2 ? CEIL_DIV(CHUNK * BLOCK / LINE * PIXELS, count) : 0;
        for (int block = first_block; block < end_block; ++block) {
            const global float *factors = weights + block * block_size;
            for (int step = 0; step < steps; ++step) {
                const global float *next = factors + min(CHUNK, depth - step % chunks * CHUNK) * BLOCK, *ahead = next;
                const int lines = weights_end - next >= pace * count / PIXELS * LINE ? pace : 0;
                _Pragma("nounroll") for (int p = 0; p < count; p += PIXELS) {
                    floats sums[PIXELS][VECTORS];
                    const global float *values[PIXELS];
                    if (step > 0) EACH_PIXEL(i) EACH_VECTOR(v) sums[i][v] = partial[p + i][v];
                    else EACH_PIXEL(i) EACH_VECTOR(v)
                        sums[i][v] = LOAD_ALIGNED(float, WIDTH, bias + block * BLOCK + v * WIDTH);
                    _Pragma("nounroll") for (int line = 0; line < lines; ++line, ahead += LINE) PREFETCH(ahead);
                    const int place = step * count + p;
                    EACH_PIXEL(i) values[i] = starts[place + i] < 0 ? zeros : source + starts[place + i];
                    const ulong common = masks[place] & masks[place + PIXELS - 1];
                    add_channels(sums, 0, PIXELS - 1, common, values, factors);
                    add_own_channels(sums, masks[place] & ~common, masks[place + PIXELS - 1] & ~common, values, factors);
                    if (step < steps - 1) EACH_PIXEL(i) EACH_VECTOR(v) partial[p + i][v] = sums[i][v];
                    else EACH_PIXEL(i) if (pixels[p + i] >= 0) EACH_VECTOR(v) {
                        const int pixel = pixels[p + i], channel = block * BLOCK + v * WIDTH;
                        if (channel >= outputs) break;
                        global TARGET_TYPE *result = target + target_offset + (long)pixel * target_pitch + channel;
                        STORE_ALIGNED(TARGET_TYPE, WIDTH, EPILOGUE(sums[i][v], pixel, channel), result);
                    }
                }
                factors = next;
            }
        }
    }
}
