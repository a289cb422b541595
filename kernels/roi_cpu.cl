// ROI pooling of every kind, with channels in the lanes of CPU vectors.
// roi_pack: copies features to [image][block][part][pixel][BLOCK], so that a block stays in the cache while all ROIs
//   read it. A work-item owns a run of pixels of one block and part.
// roi_pool: a work-item owns one block of a few ROIs. It pools TILE bins, then transposes them into the target.
// Constants: those of roi_bin.h, and SOURCE_TYPE, TARGET_TYPE, TILE, STREAMED.
#include "roi_bin.h"

#define BLOCK (WIDTH * VECTORS)
#define EACH_LANE UNROLL for (int lane = 0; lane < WIDTH; ++lane)

INLINE void transpose(Values *square) {
    UNROLL for (int pass = 1; pass < WIDTH; pass *= 2) {
        Values mixed[WIDTH];
        UNROLL for (int pair = 0; pair < WIDTH / 2; ++pair) {
            mixed[pair] = (Values)(square[2 * pair].even, square[2 * pair + 1].even);
            mixed[pair + WIDTH / 2] = (Values)(square[2 * pair].odd, square[2 * pair + 1].odd);
        }
        EACH_LANE square[lane] = mixed[lane];
    }
}

// `from` holds the strides of an image, a part, a row and a column. Lanes past the last channel repeat it.
CPU_KERNEL void roi_pack(TENSOR(const SOURCE_TYPE, source), int4 from, int channel_stride, int channels, int parts,
                         int width, int pixels, int run, TENSOR(float, packed)) {
    const int blocks = CEIL_DIV(channels, BLOCK), slab = get_global_id(1), block = slab / parts % blocks;
    const int last = channels - 1 - block * BLOCK, end = min(pixels, ((int)get_global_id(0) + 1) * run);
    source += source_offset + slab / parts / blocks * from.s0 + slab % parts * from.s1 + block * BLOCK * channel_stride;
    global Values *out = (global Values *)packed + slab * pixels * VECTORS;
    int pixel = get_global_id(0) * run;
    if (from.s3 == 1 && from.s2 == width)
        for (; pixel + WIDTH <= end; pixel += WIDTH)
            for (int v = 0; v < VECTORS; ++v) {
                Values square[WIDTH];
                EACH_LANE square[lane] =
                    LOAD(SOURCE_TYPE, WIDTH, source + min(v * WIDTH + lane, last) * channel_stride + pixel);
                transpose(square);
                EACH_LANE out[(pixel + lane) * VECTORS + v] = square[lane];
            }
    for (; pixel < end; ++pixel) {
        const global SOURCE_TYPE *cell = source + pixel / width * from.s2 + pixel % width * from.s3;
        if (channel_stride == 1 && last >= BLOCK - 1) {
            EACH_VECTOR out[pixel * VECTORS + v] = LOAD(SOURCE_TYPE, WIDTH, cell + v * WIDTH);
        } else {
            for (int channel = 0; channel < BLOCK; ++channel)
                ((global float *)(out + pixel * VECTORS))[channel] =
                    LOAD(SOURCE_TYPE, 1, cell + min(channel, last) * channel_stride);
        }
    }
}

// Turns TILE bins of WIDTH channels into WIDTH rows of TILE bins. The last square may overlap the one before.
INLINE void turn(const Values *tile, float *rows) {
    typedef PASTE(loose_float, WIDTH) Loose;
    int bin = 0;
    for (; TILE >= WIDTH && TILE - bin > 1; bin += WIDTH) {
        bin = min(bin, TILE - WIDTH);
        Values square[WIDTH];
        EACH_LANE square[lane] = tile[bin + lane];
        transpose(square);
        EACH_LANE *(Loose *)(rows + lane * TILE + bin) = square[lane];
    }
    for (; bin < TILE; ++bin) EACH_LANE rows[lane * TILE + bin] = ((const float *)(tile + bin))[lane];
}

// A large target is written past the cache, which saves reading it first and leaves the features there.
#if STREAMED && defined(__clang__)
#define put_float(value, out) __builtin_nontemporal_store(value, (global Values *)(out))
#else
#define put_float(value, out) STORE(float, WIDTH, value, out)
#endif
#define put_half(value, out) STORE(half, WIDTH, value, out)

// Writes `count` bins of `channels` channels: one run if a tile holds all bins, otherwise a run for each channel.
#define DEFINE_WRITE(name, type)                                                                                  \
    INLINE void name(const Values *tile, int count, int channels, global type *out) {                             \
        Values turned[TILE];                                                                                      \
        const float *from = (const float *)turned;                                                                \
        turn(tile, (float *)turned);                                                                              \
        const int runs = TILE == BINS ? 1 : channels, length = TILE == BINS ? channels * BINS : count;            \
        for (int run = 0; run < runs; ++run, from += TILE, out += BINS) {                                         \
            int at = 0;                                                                                           \
            for (; STREAMED && at < length && (size_t)(out + at) % sizeof(Values); ++at)                          \
                STORE(type, 1, from[at], out + at);                                                               \
            for (; at + WIDTH <= length; at += WIDTH)                                                             \
                PASTE(put_, type)(*(const PASTE(loose_float, WIDTH) *)(from + at), out + at);                     \
            for (; at < length; ++at) STORE(type, 1, from[at], out + at);                                         \
        }                                                                                                         \
    }

DEFINE_WRITE(write_values, TARGET_TYPE)
#if MASKED
DEFINE_WRITE(write_bits, float)
#endif

CPU_KERNEL void roi_pool(POOL_PARAMETERS, int rois_per_item) {
    const int block = get_global_id(1), first_roi = get_global_id(0) * rois_per_item;
    features += features_offset + block * block_stride;
    for (int roi = first_roi; roi < min(rois, first_roi + rois_per_item); ++roi)
        for (int first = 0; first < BINS; first += TILE) {
            const int count = min(TILE, BINS - first);
            Values values[VECTORS][TILE], mask_bits[VECTORS][MASKED ? TILE : 1];
            for (int bin = 0; bin < count; ++bin) {
                Values result[VECTORS];
                Indices where[VECTORS];
                pool_bin(features + image_of[roi] * strides.s0, strides, width, spans + roi * SPANS, taps, first + bin,
                         result, where);
                EACH_VECTOR values[v][bin] = result[v];
#if MASKED
                EACH_VECTOR mask_bits[v][bin] =
                    PASTE(as_float, WIDTH)(PASTE(PASTE(convert_, MASK_TYPE), WIDTH)(where[v]));
#endif
            }
            for (int v = 0, channel = block * BLOCK; v < VECTORS && channel < channels; ++v, channel += WIDTH) {
                const int at = (roi * channels + channel) * BINS + first;
                write_values(values[v], count, min(WIDTH, channels - channel), target + target_offset + at);
#if MASKED
                write_bits(mask_bits[v], count, min(WIDTH, channels - channel), (global float *)mask + mask_offset + at);
#endif
            }
        }
}
