// The gradient of the features of a ROI pooling, with the same bits in every run. `source` is the gradient of the bins.
// roi_gradient: a work-item owns one plane of the dense target, and takes its bins in their order.
// roi_gradient_teams: a group owns a band of rows of a plane, and its items take the bins in any order. They add whole
//   numbers, whose sum does not depend on the order. These keep 33 bits below the largest gradient of a batch of bins.
// Constants: those of roi_table.h, and IS_MAX (through the mask, unless of SINGLE_SAMPLES), PART_PER_BIN and
// WIDTH, VECTORS, MASKED, FEATURE_TYPE and MASK_TYPE as roi_bin.h needs them; for teams, GROUP and BAND_CELLS.
#include "roi_bin.h"

#define OWN_BINS (PART_PER_BIN ? 1 : BINS)
// So many bins, of four terms for a cell at most, cannot overflow either digit.
#define BATCH 8192
#define HIGH_BITS 17
#define LOW_UNIT 0x1p16f

// `shape` is the features'. `found` is the mask, or for SINGLE_SAMPLES the dense features.
#define PARAMETERS                                                                                      \
    TENSOR(const float, source), TENSOR(const MASK_TYPE, found), TENSOR(float, target), int4 shape, int rois, \
        int channels, TENSOR(const int, image_of), TENSOR(const int2, spans), TENSOR(const int2, taps)

// The cells from `first` to `end` of a plane. With a `scale`, terms are added to their two digits instead.
typedef struct {
    global float *cells;
    int first, end, width;
    local int *digits;
    float scale;
} Band;

INLINE void add_term(const Band *band, int cell, float term) {
    if (cell < band->first || cell >= band->end) return;
#ifdef GROUP
    if (band->scale) {
        const float scaled = term * band->scale, high = rint(scaled);
        atomic_add(band->digits + cell - band->first, (int)high);
        atomic_add(band->digits + cell - band->first + BAND_CELLS, convert_int_rte((scaled - high) * LOW_UNIT));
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
    const global int *image_of;
    const global int2 *spans, *taps;
    int image, part, first_bin, roi_stride;
} Bins;

#define BINS_OF(plane)                                                                                            \
    bins_of(plane, source + source_offset, found + found_offset, shape, channels, image_of, spans, taps)

INLINE Bins bins_of(int plane, const global float *source, const global MASK_TYPE *found, int4 shape, int channels,
                    const global int *image_of, const global int2 *spans, const global int2 *taps) {
    const int own = plane % shape.s1, start = PART_PER_BIN ? own : own % channels * BINS;
    found += GEOMETRY == SINGLE_SAMPLES ? plane * shape.s2 * shape.s3 : start;
    const Bins bins = {source + start, found, image_of, spans, taps, plane / shape.s1,
                       PART_PER_BIN ? 0 : own / channels, PART_PER_BIN ? own % BINS : 0, channels * BINS};
    return bins;
}

INLINE int place_of(const Bins *bins, uint number) { return number / OWN_BINS * bins->roi_stride + number % OWN_BINS; }
INLINE bool is_own(const Bins *bins, uint number) { return bins->image_of[number / OWN_BINS] == bins->image; }

INLINE void add_bin(const Band *band, const Bins *bins, uint number) {
    const uint bin = bins->first_bin + number % OWN_BINS;
    const global int2 *spans = bins->spans + number / OWN_BINS * SPANS;
    const int2 rows = spans[bins->part / PARTS_X * POOLED_H + bin / POOLED_W];
    const int2 columns = spans[ROW_SPANS + bins->part % PARTS_X * POOLED_W + bin % POOLED_W];
    const float owed = bins->owed[place_of(bins, number)];
#if GEOMETRY == SINGLE_SAMPLES
    add_largest_sample(band, bins->found, bins->taps, rows, columns, owed);
#elif IS_MAX
    add_term(band, bins->found[place_of(bins, number)], owed);
#else
    add_to_cells(band, bins->taps, rows, columns, owed);
#endif
}

INLINE void add_in_order(const Band *band, const Bins *bins, int first, int end) {
    for (int number = first; number < end; ++number)
        if (is_own(bins, number)) add_bin(band, bins, number);
}

#ifndef GROUP

kernel void roi_gradient(PARAMETERS) {
    const int plane = get_global_id(0), cells = shape.s2 * shape.s3;
    if (plane >= shape.s0 * shape.s1) return;
    const Band band = {target + target_offset + plane * cells, 0, cells, shape.s3, 0, 0.0f};
    const Bins bins = BINS_OF(plane);
    for (int cell = 0; cell < cells; ++cell) band.cells[cell] = 0.0f;
    add_in_order(&band, &bins, 0, rois * OWN_BINS);
}

#else

#define SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
#define IN_FLIGHT 8

// The bits of the largest magnitude among an item's share of some bins. Those of NaN are larger than any.
INLINE int largest_bits(const Bins *bins, int first, int end) {
    int most = 0;
    for (int number = first + get_local_id(0); number < end; number += IN_FLIGHT * GROUP)
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
            const int own = min(number + i * GROUP, end - 1);
            if (is_own(bins, own)) most = max(most, as_int(bins->owed[place_of(bins, own)]) & INT_MAX);
        }
    return most;
}

INLINE void add_shares(const Band *band, const Bins *bins, int first, int end) {
#if IS_MAX && GEOMETRY != SINGLE_SAMPLES
    for (int number = first + get_local_id(0); number < end; number += IN_FLIGHT * GROUP) {
        int cells[IN_FLIGHT];
        float terms[IN_FLIGHT];
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) {
            const int own = min(number + i * GROUP, end - 1);
            const bool counts = (own == number + i * GROUP) & is_own(bins, own);
            cells[i] = counts ? bins->found[place_of(bins, own)] : -1;
            terms[i] = counts ? bins->owed[place_of(bins, own)] : 0.0f;
        }
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) add_term(band, cells[i], terms[i]);
    }
#else
    for (int number = first + get_local_id(0); number < end; number += GROUP)
        if (is_own(bins, number)) add_bin(band, bins, number);
#endif
}

kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void roi_gradient_teams(PARAMETERS, int band_cells) {
    local int digits[2 * BAND_CELLS], largest;
    const int item = get_local_id(0), plane = get_group_id(0), cells = shape.s2 * shape.s3;
    const int top = get_group_id(1) * band_cells, count = min(band_cells, cells - top);
    const Band plain = {target + target_offset + plane * cells, top, top + count, shape.s3, digits, 0.0f};
    const Bins bins = BINS_OF(plane);
    for (int at = item; at < count; at += GROUP) plain.cells[top + at] = digits[at] = digits[at + BAND_CELLS] = 0;
    if (item == 0) largest = 0;
    for (int first = 0; first < rois * OWN_BINS; first += BATCH) {
        const int end = min(first + BATCH, rois * OWN_BINS), most = largest_bits(&bins, first, end);
        SYNC();
        atomic_max(&largest, most);
        SYNC();
        const int exponent = max((largest >> 23) - 126, HIGH_BITS - 126);
        const bool is_finite = largest < as_int(INFINITY);
        Band band = plain;
        band.scale = ldexp(1.0f, HIGH_BITS - exponent);
        if (is_finite) add_shares(&band, &bins, first, end);
        else if (item == 0) add_in_order(&plain, &bins, first, end);
        SYNC();
        for (int at = item; at < count; at += GROUP) {
            plain.cells[top + at] += ldexp(digits[at] + digits[at + BAND_CELLS] / LOW_UNIT, exponent - HIGH_BITS);
            digits[at] = digits[at + BAND_CELLS] = 0;
        }
        if (item == 0) largest = 0;
    }
}

#endif
