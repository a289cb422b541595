// ROI pooling over whole cells of one small image, in a single launch. A group copies 4 * QUADS planes to local
// memory, side by side, and pools them over a run of ROIs. A work-item owns four of those channels in some of the bins.
// The more QUADS there are, the more seldom two neighbouring work-items want the same bank of local memory.
// Constants: those of roi_bin.h, with WIDTH 4 and VECTORS 1, and TARGET_TYPE, GROUP, QUADS, MOST_CELLS, MOST_ROIS,
// and SQUARES, for a maximum without a mask: the planes are followed by the maxima of all squares of four cells.
#define ON_GPU 1
#define SPACE local
#define READ(cell) (*(cell))
typedef float4 Feature;
#include "roi_bin.h"

// A bin that is more than a cell thick is covered by squares, of which the last may overlap.
INLINE float4 largest_by_squares(const local float4 *cells, int pitch, int2 rows, int2 columns) {
    const int side = rows.y - rows.x > 1 && columns.y - columns.x > 1 ? 2 : 1;
    float4 best = rows.x >= rows.y || columns.x >= columns.y ? 0.0f : -FLT_MAX;
    cells += (side - 1) * MOST_CELLS * QUADS;
    _Pragma("nounroll") for (int y = rows.x; y < rows.y; y += side)
        _Pragma("nounroll") for (int x = columns.x; x < columns.y; x += side)
            best = fmax(best, cells[min(y, rows.y - side) * pitch + min(x, columns.y - side) * QUADS]);
    return best;
}

// `from` holds the strides of an image, a channel, a row and a column; rows follow on evenly.
// Spare channels repeat the last.
kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void roi_pool_planes(
    TENSOR(const FEATURE_TYPE, source), int4 from, int channels, int2 plane, TENSOR(const BOX_TYPE, boxes),
    int2 box_strides, int rois, int run, TENSOR(TARGET_TYPE, target) MASK_PARAMETER IF_FLAGGED(, TENSOR(int, flag))) {
    local float4 cells[(1 + SQUARES) * MOST_CELLS * QUADS];
    local int2 spans[MOST_ROIS * SPANS];
    const uint item = get_local_id(0), quad = item % QUADS;
    const int channel = 4 * (get_group_id(0) * QUADS + quad), first = get_group_id(1) * run;
    const int count = min(run, rois - first);
    const int4 starts = source_offset + min(channel + (int4)(0, 1, 2, 3), (int4)(channels - 1)) * from.s1;
    _Pragma("unroll 4") for (int cell = item / QUADS; cell < plane.x * plane.y; cell += GROUP / QUADS) {
        const global FEATURE_TYPE *at = source + cell * from.s3;
        cells[cell * QUADS + quad] =
            (float4)(LOAD(FEATURE_TYPE, 1, at + starts.x), LOAD(FEATURE_TYPE, 1, at + starts.y),
                     LOAD(FEATURE_TYPE, 1, at + starts.z), LOAD(FEATURE_TYPE, 1, at + starts.w));
    }
    for (uint span = item; span < count * SPANS; span += GROUP) {
        const int roi = first + span / SPANS, slot = span % SPANS;
        const global BOX_TYPE *box = boxes + boxes_offset + roi * box_strides.x;
#if FLAGGED
        if (!get_group_id(0) && !slot && !is_box(box, box_strides.y, 1)) atomic_max(flag + flag_offset, roi + 1);
#endif
        const Side side = side_of(box, box_strides.y, slot, plane);
        spans[span] = cells_of_bin(side.low, side.high, side.index, side.bins, side.size);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const int pitch = plane.y * QUADS;
#if SQUARES
    for (int at = item; at < (plane.x - 1) * pitch - QUADS; at += GROUP)
        cells[MOST_CELLS * QUADS + at] =
            fmax(fmax(cells[at], cells[at + QUADS]), fmax(cells[at + pitch], cells[at + pitch + QUADS]));
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    for (uint number = item / QUADS; number < count * BINS; number += GROUP / QUADS) {
        const uint roi = number / BINS, bin = number % BINS;
        union { float4 all; float at[4]; } result;
        union { int4 all; int at[4]; } where;
        const local int2 *own = spans + roi * SPANS;
        if (SQUARES)
            result.all = largest_by_squares(cells + quad, pitch, own[bin / POOLED_W], own[ROW_SPANS + bin % POOLED_W]);
        else
            pool_bin(cells + quad, (int4)(0, 0, pitch, QUADS), plane.y, own, 0, bin, &result.all, &where.all);
        const int at = ((first + roi) * channels + channel) * BINS + bin;
        UNROLL for (int i = 0; i < 4; ++i) {
            if (channel + i >= channels) continue;
            STORE(TARGET_TYPE, 1, result.at[i], target + target_offset + at + i * BINS);
#if MASKED
            mask[mask_offset + at + i * BINS] = where.at[i];
#endif
        }
    }
}
