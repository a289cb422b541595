// Turns boxes into a table of what each bin reads, so that the pooling kernels know nothing of geometry.
// Bins are separable. A ROI has one span for each row of bins, then one for each column. A span is a range of cells,
// or where WEIGHTED a range of taps: cells with a weight. Whatever a box holds, all cells lie inside the plane.
// Constants: GEOMETRY, POOLED_H, POOLED_W, PARTS_Y, PARTS_X, SCALE, SAMPLES (0: adaptive), ALIGNED, BOX_TYPE, FLAGGED.
#include "common.h"

#define ROUNDED_CELLS 0    // ROIPooling
#define ROUNDED_PIXELS 1   // PSROIPooling
#define CORNER_SAMPLES 2   // BILINEAR
#define CENTRED_SAMPLES 3  // ROIAlign
#define SINGLE_SAMPLES 4   // ROIAlign by MAX, whose spans are a tap and a count: see describe_samples
#define WEIGHTED (GEOMETRY >= CORNER_SAMPLES)

#define ROW_SPANS (PARTS_Y * POOLED_H)
#define SPANS (ROW_SPANS + PARTS_X * POOLED_W)

// A fused multiply-add would move bin edges.
#pragma OPENCL FP_CONTRACT OFF

// `value / count`, correctly rounded, which OpenCL does not promise. The remainder is exact, and for a whole
// count below 2^20 no quotient is so near a tie that the error of the correction could matter.
INLINE float divide(float value, float count) {
    const float quotient = value / count;
    return quotient + fma(-quotient, count, value) / count;
}

// NaN gives `low`.
INLINE float confine(float value, float low, float high) { return value > low ? (value < high ? value : high) : low; }

INLINE int whole_up_to(float value, int most) { return min((int)confine(value, 0.0f, 0x1.fffffep30f), most); }

INLINE int2 cells_of_bin(float low, float high, int bin, int bins, int size) {
#if GEOMETRY == ROUNDED_CELLS
    const float start = round(low * SCALE);
    const float step = divide(fmax(round(high * SCALE) - start + 1.0f, 1.0f), bins);
    const float first = floor(bin * step) + start, end = ceil((bin + 1) * step) + start;
#else
    const float start = round(low) * SCALE;
    const float step = divide(fmax((round(high) + 1.0f) * SCALE - start, 0.1f), bins);
    const float first = floor(bin * step + start), end = ceil((bin + 1) * step + start);
#endif
    return (int2)(whole_up_to(first, size), whole_up_to(end, size));
}

// Collects the taps of samples that come in rising order. Neighbouring samples share their cells.
typedef struct {
    global int2 *taps;
    int2 span;
    int cell;  // of the two weights that may still grow, or -1
    float here, next;
} Taps;

INLINE void settle_cell(Taps *list) {
    if (list->here > 0.0f) list->taps[list->span.y++] = (int2)(list->cell, as_int(list->here));
    list->cell += 1;
    list->here = list->next;
    list->next = 0.0f;
}

INLINE void add_sample(Taps *list, float position, float weight, int size) {
    const int cell = whole_up_to(position, size - 1);
    const float fraction = cell < size - 1 ? confine(position - cell, 0.0f, 1.0f) : 0.0f;
    if (list->cell < cell) settle_cell(list);
    if (list->cell < cell) settle_cell(list);
    list->cell = max(list->cell, cell);
    list->here += weight * (1.0f - fraction);
    if (list->cell < size - 1) list->next += weight * fraction;
}

INLINE void add_corner_sample(Taps *list, float low, float high, int index, int bins, int parts, int size) {
    const int part = index / bins, bin = index % bins;
    const float last = size - 1, length = divide(high * SCALE - low * SCALE, parts);
    const float start = low * SCALE + part * length;
    const float end = part == parts - 1 ? high * SCALE : low * SCALE + (part + 1) * length;
    const float position = bins == 1         ? 0.5f * (start + end) * last
                           : bin == bins - 1 ? end * last
                                             : bin * divide(length * last, bins - 1) + start * last;
    list->span += 2 * index;
    if (position >= 0.0f && position <= last) add_sample(list, position, 1.0f / parts, size);
}

// The samples of a bin along one axis. Those from `skipped` on, and at most `count`, can lie inside the plane.
typedef struct {
    float start, step, samples, skipped;
    int count;
} Grid;

INLINE Grid grid_of_bin(float low, float high, int bin, int bins, int size) {
    const float shift = ALIGNED ? 0.5f : 0.0f, origin = low * SCALE - shift, length = high * SCALE - shift - origin;
    const float step = divide(ALIGNED ? length : fmax(length, 1.0f), bins), start = origin + bin * step;
    const float samples = SAMPLES ? SAMPLES : ceil(step);
    // Adaptive samples are over half a cell apart, so few of a huge box can fall inside the plane.
    const float skipped = SAMPLES || samples < 2.0f ? 0.0f : fmax(floor((-2.0f - start) * (samples / step)), 0.0f);
    const int count = SAMPLES ? SAMPLES : whole_up_to(samples - skipped, 2 * min(size, 1 << 29) + 8);
    const Grid grid = {start, step, samples, skipped, count};
    return grid;
}

// Positions rise with the index.
INLINE float position_in(Grid grid, int index) {
    const float sample = grid.skipped + (grid.step < 0.0f ? grid.count - 1 - index : index);
    return grid.start + divide((sample + 0.5f) * grid.step, grid.samples);
}

INLINE bool is_near_plane(float position, int size) { return position >= -1.0f && position <= size; }

INLINE void add_centred_samples(Taps *list, Grid grid, int bin, int size) {
    if (SAMPLES) list->span += bin * min(2 * SAMPLES, size);
    for (int index = 0; index < grid.count; ++index) {
        const float position = position_in(grid, index);
        if (!is_near_plane(position, size)) continue;
        // Adaptive bins share at most two cells with the next, so they need no more room than this leaves.
        if (!SAMPLES && list->cell < 0) list->span += whole_up_to(position, size - 1) + 2 * bin;
        add_sample(list, position, 1.0f / grid.samples, size);
    }
}

// Two taps hold the first position and the spacing, and then the axis's size and whether any sample lies outside.
INLINE int2 describe_samples(global int2 *taps, int tap, Grid grid, int size) {
    int inside = 0;
    float first = 0.0f;
    for (int index = 0; index < grid.count; ++index)
        if (is_near_plane(position_in(grid, index), size) && !inside++) first = position_in(grid, index);
    taps[tap] = (int2)(as_int(first), as_int(fabs(grid.step) / grid.samples));
    taps[tap + 1] = (int2)(size, inside < grid.samples);
    return (int2)(tap, inside);
}

#if FLAGGED
#define IF_FLAGGED(...) __VA_ARGS__
#else
#define IF_FLAGGED(...)
#endif

INLINE bool is_box(const global BOX_TYPE *row, int step, int images) {
    const float image = LOAD(BOX_TYPE, 1, row);
    bool sound = image >= 0.0f && image < images && image == floor(image);
    for (int corner = 1; corner < 5; ++corner) sound &= isfinite(LOAD(BOX_TYPE, 1, row + corner * step));
    return sound;
}

// What one of a ROI's spans is cut from: the box along an axis, the span's number there, and the axis's bins and cells.
typedef struct {
    float low, high;
    int index, bins, size;
} Side;

INLINE Side side_of(const global BOX_TYPE *box, int step, int slot, int2 plane) {
    const bool is_row = slot < ROW_SPANS;
    box += (is_row ? 2 : 1) * step;
    const Side side = {LOAD(BOX_TYPE, 1, box), LOAD(BOX_TYPE, 1, box + 2 * step), is_row ? slot : slot - ROW_SPANS,
                       is_row ? POOLED_H : POOLED_W, is_row ? plane.x : plane.y};
    return side;
}

#define TABLE_PARAMETERS                                                                                      \
    TENSOR(const BOX_TYPE, boxes), int2 box_strides, int rois, int images, int2 plane, int2 tap_room, \
        TENSOR(int, image_of), TENSOR(int2, spans), TENSOR(int2, taps) IF_FLAGGED(, TENSOR(int, flag))

// Writes one span of one ROI. `plane` and `tap_room` give the rows' figure, then the columns'.
#define FILL_TABLE(item) \
    fill_table(item, boxes + boxes_offset, box_strides, rois, images, plane, tap_room, image_of, spans, \
               taps IF_FLAGGED(, flag + flag_offset))

INLINE void fill_table(int item, const global BOX_TYPE *boxes, int2 box_strides, int rois, int images, int2 plane,
                       int2 tap_room, global int *image_of, global int2 *spans,
                       global int2 *taps IF_FLAGGED(, global int *flag)) {
    const int roi = item / SPANS, slot = item % SPANS;
    if (roi >= rois) return;
    boxes += roi * box_strides.x;
    if (slot == 0) image_of[roi] = whole_up_to(LOAD(BOX_TYPE, 1, boxes), images - 1);
    IF_FLAGGED(if (slot == 0 && !is_box(boxes, box_strides.y, images)) atomic_max(flag, roi + 1));
    const Side side = side_of(boxes, box_strides.y, slot, plane);
    const float low = side.low, high = side.high;
    const int index = side.index, bins = side.bins, size = side.size, is_row = slot < ROW_SPANS;
#if GEOMETRY == SINGLE_SAMPLES
    spans[item] = describe_samples(taps, 2 * item, grid_of_bin(low, high, index, bins, size), size);
#elif WEIGHTED
    Taps list = {taps, (int2)(roi * (tap_room.x + tap_room.y) + (is_row ? 0 : tap_room.x)), -1, 0.0f, 0.0f};
#if GEOMETRY == CORNER_SAMPLES
    add_corner_sample(&list, low, high, index, bins, is_row ? PARTS_Y : PARTS_X, size);
#else
    add_centred_samples(&list, grid_of_bin(low, high, index, bins, size), index, size);
#endif
    settle_cell(&list);
    settle_cell(&list);
    spans[item] = list.span;
#else
    spans[item] = cells_of_bin(low, high, index, bins, size);
#endif
}

#pragma OPENCL FP_CONTRACT ON

kernel void roi_table(TABLE_PARAMETERS) { FILL_TABLE(get_global_id(0)); }
