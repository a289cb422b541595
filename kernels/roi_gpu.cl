// ROI pooling on channels-last features: neighbouring work-items read neighbouring channels of the same cells.
// roi_pack: a group copies 32 pixels of 32 channels to channels-last. Groups after those fill the table, which saves
//   a launch.
// roi_pool: a group owns TILE bins of 4 * LANES channels of one ROI, and turns them in local memory so that it writes
//   the target in order. A work-item owns four channels of every WORKERS-th bin.
// Constants: those of roi_bin.h, with WIDTH 4 and VECTORS 1, and TARGET_TYPE, LANES, WORKERS, TILE.
#define ON_GPU 1
#define PAIRED_LOADS
#include "roi_bin.h"

#define SIDE 32
#define PACK_GROUP 256
#define GROUP (LANES * WORKERS)
#define TILE_PITCH (TILE | 1)

// Features are copied as bits.
#define BITS_float uint
#define BITS_half ushort
typedef PASTE(BITS_, FEATURE_TYPE) Bits;

// `from` holds the strides of an image, a channel, a row and a column. Spare channels repeat the last.
kernel __attribute__((reqd_work_group_size(PACK_GROUP, 1, 1))) void roi_pack(
    TENSOR(const Bits, source), int4 from, int channels, int pitch, TENSOR(Bits, packed), TABLE_PARAMETERS) {
    local uint square[SIDE][SIDE + 1];
    const int pixels = plane.x * plane.y, across = CEIL_DIV(pixels, SIDE), down = CEIL_DIV(pitch, SIDE);
    const int group = get_group_id(0), image = group / (across * down);
    const int first_pixel = group % across * SIDE, first_channel = group / across % down * SIDE;
    const int lane = get_local_id(0) % SIDE, line = get_local_id(0) / SIDE;
    if (image < images) {
        const int pixel = min(first_pixel + lane, pixels - 1);
        source += source_offset + image * from.s0 + pixel / plane.y * from.s2 + pixel % plane.y * from.s3;
        UNROLL for (int row = 0; row < SIDE; row += PACK_GROUP / SIDE)
            square[row + line][lane] = source[min(first_channel + row + line, channels - 1) * from.s1];
    } else {
        FILL_TABLE((group - images * across * down) * PACK_GROUP + get_local_id(0));
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int row = 0; row < SIDE; row += PACK_GROUP / SIDE) {
        const int pixel = first_pixel + row + line;
        if (image < images && pixel < pixels && first_channel + lane < pitch)
            packed[(image * pixels + pixel) * pitch + first_channel + lane] = square[lane][row + line];
    }
}

// Channels lie in this order in local memory, so that neighbouring work-items write to different banks.
#define TILE_AT(channel, bin) (((channel) % 4 * LANES + (channel) / 4) * TILE_PITCH + (bin))
#define SCATTER(tile, vector, at)          \
    tile[at] = vector.s0;                  \
    tile[at + TILE_AT(1, 0)] = vector.s1;  \
    tile[at + TILE_AT(2, 0)] = vector.s2;  \
    tile[at + TILE_AT(3, 0)] = vector.s3

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void roi_pool(POOL_PARAMETERS) {
    local float values[4 * LANES * TILE_PITCH];
#if MASKED
    local int indices[4 * LANES * TILE_PITCH];
#endif
    const uint tiles = CEIL_DIV(BINS, TILE), blocks = CEIL_DIV(channels, 4 * LANES), group = get_group_id(0);
    const int first = group % tiles * TILE, first_channel = group / tiles % blocks * 4 * LANES;
    const int roi = group / tiles / blocks, count = min(TILE, BINS - first);
    const int own_channels = min(4 * LANES, channels - first_channel);
    const uint item = get_local_id(0), lane = item % LANES;

    features += features_offset + image_of[roi] * strides.s0 + first_channel + 4 * (int)lane;
    if (4 * lane < own_channels)
        for (int bin = item / LANES; bin < count; bin += WORKERS) {
            float4 result;
            int4 where;
            pool_bin(features, strides, width, spans + roi * SPANS, taps, first + bin, &result, &where);
            SCATTER(values, result, lane * TILE_PITCH + bin);
#if MASKED
            SCATTER(indices, where, lane * TILE_PITCH + bin);
#endif
        }
    barrier(CLK_LOCAL_MEM_FENCE);

    const int start = (roi * channels + first_channel) * BINS + first;
    for (uint index = item; index < own_channels * TILE; index += GROUP) {
        const uint channel = index / TILE, bin = index % TILE;
        if (BINS % TILE && bin >= count) continue;
        const int at = start + channel * BINS + bin;
        STORE(TARGET_TYPE, 1, values[TILE_AT(channel, bin)], target + target_offset + at);
#if MASKED
        mask[mask_offset + at] = indices[TILE_AT(channel, bin)];
#endif
    }
}
