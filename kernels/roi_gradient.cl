// The gradient of the features of a ROI pooling. A work-item owns a band of rows of one plane of the dense target, and
// takes the ROIs in their order, so every run gives the same bits. `source` is the gradient of the bins.
// Constants: those of roi_table.h, and IS_MAX (through the mask, unless of SINGLE_SAMPLES), PART_PER_BIN and
// WIDTH, VECTORS, MASKED, FEATURE_TYPE and MASK_TYPE as roi_bin.h needs them.
#include "roi_bin.h"

#define IN_BAND(row) ((row) >= band.x && (row) < band.y)

// The sample that was largest in a bin gives its gradient to its four cells, unless a zero from outside beat it.
INLINE void add_largest_sample(global float *cells, const global float *plane, int width, int2 band,
                               const global int2 *taps, int2 rows, int2 columns, float owed) {
    float best = taps[rows.x + 1].y || taps[columns.x + 1].y ? 0.0f : -FLT_MAX, down = -1.0f, across = 0.0f;
    int2 y, x, best_y, best_x;
    for (int i = 0; i < rows.y; ++i)
        for (int j = 0; j < columns.y; ++j) {
            const float v = locate_sample(taps + rows.x, i, &y), u = locate_sample(taps + columns.x, j, &x);
            const global float *above = plane + y.x * width, *below = plane + y.y * width;
            const float upper = (1.0f - u) * above[x.x] + u * above[x.y];
            const float value = (1.0f - v) * upper + v * ((1.0f - u) * below[x.x] + u * below[x.y]);
            if (value > best) best = value, down = v, across = u, best_y = y, best_x = x;
        }
    for (int corner = 0; corner < 4 && down >= 0.0f; ++corner) {
        const int row = corner & 2 ? best_y.y : best_y.x, column = corner & 1 ? best_x.y : best_x.x;
        const float weight = (corner & 2 ? down : 1.0f - down) * (corner & 1 ? across : 1.0f - across);
        if (IN_BAND(row)) cells[row * width + column] += weight * owed;
    }
}

INLINE void add_to_cells(global float *cells, int width, int2 band, const global int2 *taps, int2 rows, int2 columns,
                         float owed) {
    if (!WEIGHTED) owed /= max(max(rows.y - rows.x, 0) * (columns.y - columns.x), 1);
    for (int y = rows.x; y < rows.y; ++y) {
        const int2 row = WEIGHTED ? taps[y] : (int2)(y, as_int(1.0f));
        for (int x = columns.x; x < columns.y && IN_BAND(row.x); ++x) {
            const int2 column = WEIGHTED ? taps[x] : (int2)(x, as_int(1.0f));
            cells[row.x * width + column.x] += as_float(row.y) * as_float(column.y) * owed;
        }
    }
}

// `shape` is the features'. `found` is the mask, or for SINGLE_SAMPLES the dense features.
kernel void roi_gradient(TENSOR(const float, source), TENSOR(const MASK_TYPE, found), TENSOR(float, target), int4 shape,
                         int band_rows, int rois, int channels, TENSOR(const int, image_of),
                         TENSOR(const int2, spans), TENSOR(const int2, taps)) {
    const int planes = shape.s0 * shape.s1, plane = get_global_id(0) % planes, width = shape.s3;
    const int top = get_global_id(0) / planes * band_rows, image = plane / shape.s1, own = plane % shape.s1;
    if (top >= shape.s2) return;
    const int2 band = (int2)(top, min(top + band_rows, shape.s2));
    const int channel = PART_PER_BIN ? own / BINS : own % channels, part = PART_PER_BIN ? 0 : own / channels;
    const int2 bin_rows = PART_PER_BIN ? own % BINS / POOLED_W + (int2)(0, 1) : (int2)(0, POOLED_H);
    const int2 bin_columns = PART_PER_BIN ? own % POOLED_W + (int2)(0, 1) : (int2)(0, POOLED_W);
    global float *cells = target + target_offset + plane * shape.s2 * width;
    for (int at = band.x * width; at < band.y * width; ++at) cells[at] = 0.0f;
    for (int roi = 0; roi < rois; ++roi) {
        if (image_of[roi] != image) continue;
        for (int i = bin_rows.x; i < bin_rows.y; ++i) {
            const int2 rows = spans[roi * SPANS + part / PARTS_X * POOLED_H + i];
            if (!WEIGHTED && (rows.y <= band.x || rows.x >= band.y)) continue;
            for (int j = bin_columns.x; j < bin_columns.y; ++j) {
                const int bin = (roi * channels + channel) * BINS + i * POOLED_W + j;
                const int2 columns = spans[roi * SPANS + ROW_SPANS + part % PARTS_X * POOLED_W + j];
#if GEOMETRY == SINGLE_SAMPLES
                const global float *features = found + found_offset + plane * shape.s2 * width;
                add_largest_sample(cells, features, width, band, taps, rows, columns, source[source_offset + bin]);
#elif IS_MAX
                const int cell = found[found_offset + bin];
                if (cell >= band.x * width && cell < band.y * width) cells[cell] += source[source_offset + bin];
#else
                add_to_cells(cells, width, band, taps, rows, columns, source[source_offset + bin]);
#endif
            }
        }
    }
}
