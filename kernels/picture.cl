// Pictures of interleaved bytes become planes of floats: resampled, reordered, minus a mean, times a scale.
// The resampling is bilinear in fixed point, and rounds exactly as OpenCV's does.
// A work-item owns WIDTH neighbouring pixels of a row. On a CPU it goes on through a run of whole rows.
// Constants: WIDTH; CHANNELS; MEAN_PICTURE, whether the mean has a value for each pixel.
#include "vectors.h"

#if WIDTH == 1
#define PICTURE_KERNEL kernel
#define LOAD_INTS(pointer) (*(pointer))
#else
#define PICTURE_KERNEL CPU_KERNEL
#define LOAD_INTS(pointer) (*(const global loose_ints *)(pointer))
typedef ints __attribute__((aligned(4))) loose_ints;
typedef int __attribute__((aligned(1), may_alias)) loose_int;
#endif

// A table has these rows, with an entry for each row or column of the target. A pair of weights adds up to 2048.
#define FIRST 0
#define SECOND 1
#define FIRST_WEIGHT 2
#define SECOND_WEIGHT 3

#define EACH_CHANNEL(c) UNROLL for (int c = 0; c < CHANNELS; ++c)

// The pixels of a row at these columns, each with its channels in the bytes of one lane.
INLINE uints pixels_at(const global uchar *row, int row_bytes, ints columns) {
#if WIDTH == 1 || !defined(__ENDIAN_LITTLE__)
    IntLanes starts = {columns * CHANNELS}, pixels = {0};
    for (int i = 0; i < WIDTH; ++i)
        EACH_CHANNEL(channel) pixels.at[i] |= row[starts.at[i] + channel] << 8 * channel;
    return as_uints(pixels.all);
#else
    // Four bytes are read at once, from further left where they would pass the row's end.
    const ints wanted = columns * CHANNELS, last = row_bytes - 4;
    IntLanes starts = {LESSER(wanted, last)}, pixels;
    UNROLL for (int i = 0; i < WIDTH; ++i) pixels.at[i] = *(const global loose_int *)(row + (uint)starts.at[i]);
    return as_uints(pixels.all) >> as_uints(8 * (wanted - starts.all));
#endif
}

// The masks tell a compiler that 16-bit multiplications will do.
INLINE uints across(uints left, uints right, uint shift, uints left_weight, uints right_weight) {
    return ((left >> shift & 255) * (left_weight & 4095) + (right >> shift & 255) * (right_weight & 4095)) >> 4 & 32767;
}

INLINE uints down(uints above, uints below, uint upper_weight, uint lower_weight) {
    return ((above * (upper_weight & 4095) >> 16) + (below * (lower_weight & 4095) >> 16) + 2) >> 2;
}

// `share` is a work-item's columns and rows. With `swap`, the first and third channels change places.
PICTURE_KERNEL void picture(TENSOR(const uchar, source), int2 source_size, TENSOR(float, target), int4 shape,
                            TENSOR(const int, rows), TENSOR(const int, columns), TENSOR(const float, mean),
                            TENSOR(const float, scale), int swap, int2 share) {
    const int height = shape.s2, width = shape.s3, row_bytes = source_size.s1 * CHANNELS;
    const bool keeps_size = source_size.s0 == height && source_size.s1 == width;
    const int first_column = get_global_id(0) * share.x, first_line = get_global_id(1) * share.y;
    for (int line = first_line; line < LESSER(first_line + share.y, shape.s0 * height); ++line) {
        const int image = line / height, y = line - image * height;
        const global uchar *pixels = source + source_offset + image * source_size.s0 * row_bytes;
        const global uchar *upper = pixels + rows[FIRST * height + y] * row_bytes;
        const global uchar *lower = pixels + rows[SECOND * height + y] * row_bytes;
        const uint upper_weight = rows[FIRST_WEIGHT * height + y], lower_weight = rows[SECOND_WEIGHT * height + y];
        for (int next = first_column; next < LESSER(first_column + share.x, width); next += WIDTH) {
            const int x = LESSER(next, width - WIDTH);  // the last vector overlaps the one before it
            const ints left = LOAD_INTS(columns + FIRST * width + x);
            const uints upper_left = pixels_at(upper, row_bytes, left);
            uints bytes[CHANNELS];
            if (keeps_size) {
                EACH_CHANNEL(channel) bytes[channel] = upper_left >> 8 * channel & 255;
            } else {
                const ints right = LOAD_INTS(columns + SECOND * width + x);
                const uints left_weight = as_uints(LOAD_INTS(columns + FIRST_WEIGHT * width + x));
                const uints right_weight = as_uints(LOAD_INTS(columns + SECOND_WEIGHT * width + x));
                const uints upper_right = pixels_at(upper, row_bytes, right);
                const uints lower_left = pixels_at(lower, row_bytes, left);
                const uints lower_right = pixels_at(lower, row_bytes, right);
                EACH_CHANNEL(channel) {
                    const uints above = across(upper_left, upper_right, 8 * channel, left_weight, right_weight);
                    const uints below = across(lower_left, lower_right, 8 * channel, left_weight, right_weight);
                    bytes[channel] = down(above, below, upper_weight, lower_weight);
                }
            }
            EACH_CHANNEL(channel) {
                const int plane = swap && channel % 2 == 0 ? 2 - channel : channel;
                const int place = (plane * height + y) * width + x;
                const floats centre = MEAN_PICTURE ? LOAD(float, WIDTH, mean + place) : (floats)mean[plane];
                const floats value = (WIDE(convert_float)(as_ints(bytes[channel])) - centre) * scale[plane];
                STORE(float, WIDTH, value, target + target_offset + image * CHANNELS * height * width + place);
            }
        }
    }
}
