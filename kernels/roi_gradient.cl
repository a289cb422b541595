// The gradient of the features of a ROI pooling, with the same bits in every run. `source` is the gradient of the bins.
// roi_gradient: a work-item owns one plane of the dense target, and takes its bins in their order.
// roi_gradient_teams: a group owns a band of rows of a plane, and its items take the bins in any order. They add whole
//   numbers, whose sum does not depend on the order. These keep at least 30 bits below the plane's largest gradient.
// Constants: those of roi_table.h, and IS_MAX (through the mask, unless of SINGLE_SAMPLES), PART_PER_BIN and
// WIDTH, VECTORS, MASKED, FEATURE_TYPE and MASK_TYPE as roi_bin.h needs them; for teams, GROUP, BAND_CELLS,
// IN_FLIGHT and PTX.
#include "roi_bin.h"

#define OWN_BINS (PART_PER_BIN ? 1 : BINS)
#define THROUGH_MASK (IS_MAX && GEOMETRY != SINGLE_SAMPLES)

// `shape` is the features'. `found` is the mask, or for SINGLE_SAMPLES the dense features. A mask needs no table.
#define PARAMETERS                                                                                            \
    TENSOR(const float, source), TENSOR(const MASK_TYPE, found), TENSOR(float, target), int4 shape, int rois, \
        int channels, TENSOR(const float, boxes), TENSOR(const int2, spans), TENSOR(const int2, taps)

// The cells from `first` to `end` of a plane. With a `scale`, terms are added to their two digits instead.
typedef struct {
    global float *cells;
    int first, end, width;
    local int *digits;
    float scale;
} Band;

INLINE void add_term(const Band *band, int cell, float term) {
    const uint at = cell - band->first;
    if (at >= band->end - band->first) return;
#ifdef GROUP
    if (band->scale) {
        // The low digit wraps around, and whoever makes it do so tells the high one.
        const long whole = convert_long_rte(term * band->scale), sum = atomic_add(band->digits + at, (int)whole) + whole;
        const int carry = (sum - (int)sum) >> 32;
        if (carry) atomic_add(band->digits + at + BAND_CELLS, carry);
        return;
    }
#endif
    band->cells[cell] += term;
}

// The sample that was largest in a bin gives its gradient to its four cells, unless a zero from outside beat it.
INLINE void add_largest_sample(const Band *band, const global float *plane, const global int2 *taps, int2 rows,
                               int2 columns, float owed) {
    float best = taps[rows.x + 1].y || taps[columns.x + 1].y ? 0.0f : -FLT_MAX, down = -1.0f, across = 0.0f;
    int2 y, x, best_y, best_x;
    for (int i = 0; i < rows.y; ++i)
        for (int j = 0; j < columns.y; ++j) {
            const float v = locate_sample(taps + rows.x, i, &y), u = locate_sample(taps + columns.x, j, &x);
            const global float *above = plane + y.x * band->width, *below = plane + y.y * band->width;
            const float upper = (1.0f - u) * above[x.x] + u * above[x.y];
            const float value = (1.0f - v) * upper + v * ((1.0f - u) * below[x.x] + u * below[x.y]);
            if (value > best) best = value, down = v, across = u, best_y = y, best_x = x;
        }
    for (int corner = 0; corner < 4 && down >= 0.0f; ++corner) {
        const int row = corner & 2 ? best_y.y : best_y.x, column = corner & 1 ? best_x.y : best_x.x;
        const float weight = (corner & 2 ? down : 1.0f - down) * (corner & 1 ? across : 1.0f - across);
        add_term(band, row * band->width + column, weight * owed);
    }
}

INLINE void add_to_cells(const Band *band, const global int2 *taps, int2 rows, int2 columns, float owed) {
    if (!WEIGHTED) owed /= max(max(rows.y - rows.x, 0) * (columns.y - columns.x), 1);
    for (int y = rows.x; y < rows.y; ++y) {
        const int2 row = WEIGHTED ? taps[y] : (int2)(y, as_int(1.0f));
        const int line = row.x * band->width;
        for (int x = columns.x; x < columns.y && line >= band->first && line < band->end; ++x) {
            const int2 column = WEIGHTED ? taps[x] : (int2)(x, as_int(1.0f));
            add_term(band, line + column.x, as_float(row.y) * as_float(column.y) * owed);
        }
    }
}

// What a plane's gradient is made from. Its bins are counted through all ROIs, also those of other images.
typedef struct {
    const global float *owed;
    const global MASK_TYPE *found;
    const global float *boxes;
    const global int2 *spans, *taps;
    int image, images, part, first_bin, roi_stride;
} Bins;

#define BINS_OF(plane)                                                                                            \
    bins_of(plane, source + source_offset, found + found_offset, shape, channels, boxes + boxes_offset, spans, taps)

INLINE Bins bins_of(int plane, const global float *source, const global MASK_TYPE *found, int4 shape, int channels,
                    const global float *boxes, const global int2 *spans, const global int2 *taps) {
    const int own = plane % shape.s1, start = PART_PER_BIN ? own : own % channels * BINS;
    found += GEOMETRY == SINGLE_SAMPLES ? plane * shape.s2 * shape.s3 : start;
    const Bins bins = {source + start, found, boxes, spans, taps, plane / shape.s1, shape.s0,
                       PART_PER_BIN ? 0 : own / channels, PART_PER_BIN ? own % BINS : 0, channels * BINS};
    return bins;
}

INLINE int place_of(const Bins *bins, uint number) { return number / OWN_BINS * bins->roi_stride + number % OWN_BINS; }

INLINE bool is_own(const Bins *bins, uint number) {
    return bins->images == 1 || whole_up_to(bins->boxes[number / OWN_BINS * 5], bins->images - 1) == bins->image;
}

INLINE void add_bin(const Band *band, const Bins *bins, uint number, float owed) {
#if !THROUGH_MASK
    const uint bin = bins->first_bin + number % OWN_BINS;
    const global int2 *spans = bins->spans + number / OWN_BINS * SPANS;
    const int2 rows = spans[bins->part / PARTS_X * POOLED_H + bin / POOLED_W];
    const int2 columns = spans[ROW_SPANS + bins->part % PARTS_X * POOLED_W + bin % POOLED_W];
#endif
#if GEOMETRY == SINGLE_SAMPLES
    add_largest_sample(band, bins->found, bins->taps, rows, columns, owed);
#elif IS_MAX
    add_term(band, bins->found[place_of(bins, number)], owed);
#else
    add_to_cells(band, bins->taps, rows, columns, owed);
#endif
}

INLINE void add_in_order(const Band *band, const Bins *bins, int count) {
    for (int cell = band->first; cell < band->end; ++cell) band->cells[cell] = 0.0f;
    for (int number = 0; number < count; ++number)
        if (is_own(bins, number)) add_bin(band, bins, number, bins->owed[place_of(bins, number)]);
}

#ifndef GROUP

kernel void roi_gradient(PARAMETERS) {
    const int plane = get_global_id(0), cells = shape.s2 * shape.s3;
    if (plane >= shape.s0 * shape.s1) return;
    const Band band = {target + target_offset + plane * cells, 0, cells, shape.s3, 0, 0.0f};
    const Bins bins = BINS_OF(plane);
    add_in_order(&band, &bins, rois * OWN_BINS);
}

#else

#define SYNC() barrier(CLK_LOCAL_MEM_FENCE)
#define KEPT_BITS 30
#define SAMPLE_RUN 32
#define SAMPLE_GAP 8  // since a group's atomics on one number take turns

// Bins are read once and in runs. Saying so saves a tenth of the time for a few hundred ROIs.
INLINE int bits_read_once(const global void *pointer) {
#if PTX
    int bits;
    __asm__("ld.global.nc.L1::no_allocate.L2::256B.b32 %0, [%1];" : "=r"(bits) : "l"(pointer));
    return bits;
#else
    return *(const global int *)pointer;
#endif
}
#define READ_ONCE(type, pointer) PASTE(as_, type)(bits_read_once(pointer))

// These sort like magnitudes, with NaN above all.
INLINE int magnitude_bits(float value) { return as_int(value) & INT_MAX; }
INLINE int exponent_above(int bits) { return max((bits >> 23) - 126, KEPT_BITS - 126); }
INLINE float power_of_two(int exponent) { return as_float((exponent + 127) << 23); }

// Adds an item's share of the bins, but for those above the `limit`, and gives the largest magnitude among all.
INLINE int add_shares(const Band *band, const Bins *bins, uint count, int limit) {
    int most = 0;
    for (uint number = get_local_id(0); number < count; number += IN_FLIGHT * GROUP) {
        int cells[IN_FLIGHT];
        float terms[IN_FLIGHT];
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
            const uint own = number + i * GROUP;
            const bool counts = own < count && is_own(bins, own);
            terms[i] = counts ? READ_ONCE(float, bins->owed + place_of(bins, own)) : 0.0f;
            cells[i] = THROUGH_MASK && counts ? READ_ONCE(MASK_TYPE, bins->found + place_of(bins, own)) : -1;
        }
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
            most = max(most, magnitude_bits(terms[i]));
            if (most >= limit) continue;
            if (THROUGH_MASK) add_term(band, cells[i], terms[i]);
            else if (terms[i]) add_bin(band, bins, number + i * GROUP, terms[i]);
        }
    }
    return most;
}

// The unit of the whole numbers follows from a sample of the gradients, so that they are read only once. If some
// turn out too large for it, a second round takes the largest.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void roi_gradient_teams(PARAMETERS, int band_cells) {
    local int digits[2 * BAND_CELLS], largest;
    const int item = get_local_id(0), plane = get_group_id(0), cells = shape.s2 * shape.s3;
    const int top = get_group_id(1) * band_cells, size = min(band_cells, cells - top), count = rois * OWN_BINS;
    const Band plain = {target + target_offset + plane * cells, top, top + size, shape.s3, digits, 0.0f};
    const Bins bins = BINS_OF(plane);
    const int sample = count / GROUP * (item & -SAMPLE_RUN) + item % SAMPLE_RUN;
    const bool is_sampled = item % SAMPLE_GAP == 0 && sample < count && is_own(&bins, sample);
    const int spare_bits = clamp((int)clz(count) - 2, 0, 16);  // with which no high digit overflows
    int most = is_sampled ? magnitude_bits(bins.owed[place_of(&bins, sample)]) : 0, exponent = 0, limit = 0;
    if (item == 0) largest = 0;
    SYNC();
    _Pragma("nounroll") for (int round = 0; round < 2; ++round) {
        if (most && most >= limit) atomic_max(&largest, most);
        SYNC();
        const bool is_needed = largest >= limit && largest < as_int(INFINITY);
        if (is_needed) exponent = exponent_above(largest), limit = min(exponent + spare_bits + 127, 255) << 23;
        for (int at = item; is_needed && at < size; at += GROUP) digits[at] = digits[at + BAND_CELLS] = 0;
        SYNC();
        Band band = plain;
        band.scale = power_of_two(KEPT_BITS - exponent);
        most = add_shares(&band, &bins, is_needed ? count : 0, limit);
    }
    SYNC();
    if (largest < as_int(INFINITY))
        for (int at = item; at < size; at += GROUP)
            plain.cells[top + at] = (digits[at + BAND_CELLS] * 0x1p32f + digits[at]) * power_of_two(exponent - KEPT_BITS);
    else if (item == 0)
        add_in_order(&plain, &bins, count);
}

#endif
