// Pools one bin of one ROI, for VECTORS vectors of WIDTH adjacent channels.
// Constants: those of roi_table.h, and IS_MAX, MASKED, PART_PER_BIN, WIDTH, VECTORS, FEATURE_TYPE, MASK_TYPE.
// A part is a set of channels: position-sensitive pooling has one for each bin, or for each piece of the box.
#include "roi_table.h"

#define BINS (POOLED_H * POOLED_W)
#define EACH_VECTOR UNROLL for (int v = 0; v < VECTORS; ++v)

typedef VECTOR(WIDTH) Values;
#if WIDTH == 1
typedef int Indices;
#else
typedef PASTE(int, WIDTH) Indices;
#endif

// The strides of the features are those of an image, a part, a row and a column.
#define POOL_PARAMETERS                                                                                   \
    TENSOR(const FEATURE_TYPE, features), int4 strides, int block_stride, int width, int rois, int channels, \
        TENSOR(const int, image_of), TENSOR(const int2, spans), TENSOR(const int2, taps),                 \
        TENSOR(TARGET_TYPE, target) MASK_PARAMETER
#if MASKED
#define MASK_PARAMETER , TENSOR(MASK_TYPE, mask)
#else
#define MASK_PARAMETER
#endif

// Where the features and the spans lie.
#ifndef SPACE
#define SPACE global
#define READ(cell) LOAD_ALIGNED(FEATURE_TYPE, WIDTH, (cell) + v * WIDTH)
#define Feature FEATURE_TYPE
#endif
// NaN never wins. Either form is one instruction on the devices that get it.
#if ON_GPU
#define LARGER(value, best) fmax(value, best)
#else
#define LARGER(value, best) ((value) > (best) ? (value) : (best))
#endif

INLINE void largest(const SPACE Feature *plane, int4 strides, int width, int2 rows, int2 columns, Values *best,
                    Indices *where) {
    const bool empty = rows.x >= rows.y || columns.x >= columns.y;
    EACH_VECTOR {
        best[v] = empty ? 0.0f : -FLT_MAX;
        where[v] = -1;
    }
#if MASKED || !defined(PAIRED_LOADS)
    for (int y = rows.x; y < rows.y; ++y)
        for (int x = columns.x; x < columns.y; ++x) EACH_VECTOR {
            const Values value = READ(plane + y * strides.s2 + x * strides.s3);
            where[v] = value > best[v] ? (Indices)(y * width + x) : where[v];
            best[v] = LARGER(value, best[v]);
        }
#else
    // Four loads are under way at once. Reading a cell twice does no harm.
    for (int y = rows.x; y < rows.y; y += 2)
        for (int x = columns.x; x < columns.y; x += 2) {
            const SPACE Feature *cell = plane + y * strides.s2 + x * strides.s3;
            const int down = y + 1 < rows.y ? strides.s2 : 0, right = x + 1 < columns.y ? strides.s3 : 0;
            EACH_VECTOR {
                const Values values[] = {READ(cell), READ(cell + right), READ(cell + down), READ(cell + down + right)};
                UNROLL for (int corner = 0; corner < 4; ++corner) best[v] = LARGER(values[corner], best[v]);
            }
        }
#endif
}

INLINE void add_cells(const SPACE Feature *plane, int4 strides, const global int2 *taps, int2 rows, int2 columns,
                      Values *sum) {
    for (int y = rows.x; y < rows.y; ++y) {
        const int2 row = WEIGHTED ? taps[y] : (int2)(y, as_int(1.0f));
        Values row_sum[VECTORS];
        EACH_VECTOR row_sum[v] = 0.0f;
        for (int x = columns.x; x < columns.y; ++x) {
            const int2 column = WEIGHTED ? taps[x] : (int2)(x, as_int(1.0f));
            EACH_VECTOR row_sum[v] += as_float(column.y) * READ(plane + row.x * strides.s2 + column.x * strides.s3);
        }
        EACH_VECTOR sum[v] += as_float(row.y) * row_sum[v];
    }
}

// The two cells around a sample, and how far it lies from the first. `taps` are those of describe_samples.
INLINE float locate_sample(const global int2 *taps, int index, int2 *cells) {
    const int last = taps[1].x - 1;
    const float position = confine(as_float(taps[0].x) + index * as_float(taps[0].y), 0.0f, last);
    *cells = (int2)(whole_up_to(position, last), min(whole_up_to(position, last) + 1, last));
    return position - cells->x;
}

// A sample outside the plane counts as zero, and so does a bin without samples.
INLINE void largest_sample(const SPACE Feature *plane, int4 strides, const global int2 *taps, int2 rows,
                           int2 columns, Values *best) {
    const bool has_zero = taps[rows.x + 1].y || taps[columns.x + 1].y || !rows.y || !columns.y;
    EACH_VECTOR best[v] = has_zero ? 0.0f : -FLT_MAX;
    for (int i = 0; i < rows.y; ++i) {
        int2 y, x;
        const float down = locate_sample(taps + rows.x, i, &y);
        const SPACE Feature *above = plane + y.x * strides.s2, *below = plane + y.y * strides.s2;
        for (int j = 0; j < columns.y; ++j) {
            const float across = locate_sample(taps + columns.x, j, &x);
            x *= strides.s3;
            EACH_VECTOR {
                const Values upper = (1.0f - across) * READ(above + x.x) + across * READ(above + x.y);
                const Values lower = (1.0f - across) * READ(below + x.x) + across * READ(below + x.y);
                const Values value = (1.0f - down) * upper + down * lower;
                best[v] = LARGER(value, best[v]);
            }
        }
    }
}

// `image` points to the first of the channels in the ROI's image, and `spans` to the ROI's own.
INLINE void pool_bin(const SPACE Feature *image, int4 strides, int width, const SPACE int2 *spans,
                     const global int2 *taps, uint bin, Values *result, Indices *where) {
    const SPACE int2 *rows = spans + bin / POOLED_W, *columns = spans + ROW_SPANS + bin % POOLED_W;
    if (PART_PER_BIN) image += (int)bin * strides.s1;
#if GEOMETRY == SINGLE_SAMPLES
    largest_sample(image, strides, taps, *rows, *columns, result);
#elif IS_MAX
    largest(image, strides, width, *rows, *columns, result, where);
#else
    EACH_VECTOR result[v] = 0.0f;
    for (int part = 0; part < PARTS_Y * PARTS_X; ++part)
        add_cells(image + part * strides.s1, strides, taps, rows[part / PARTS_X * POOLED_H],
                  columns[part % PARTS_X * POOLED_W], result);
    if (!WEIGHTED) {
        const float share = 1.0f / max(max(rows->y - rows->x, 0) * (columns->y - columns->x), 1);
        EACH_VECTOR result[v] *= share;
    }
#endif
}
