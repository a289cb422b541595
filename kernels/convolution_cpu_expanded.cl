// A 1x1 convolution, the 3x3 depthwise one after it and, if there is one, a last 1x1 one, on channels-last tensors.
// The wide results in between never leave the cache. A work-item owns a run of output rows by a run of blocks of the
// wide channels, and walks down a strip of columns for one block at a time:
// - `expand` puts the first layer's results into a ring of a few rows, which has borders of zeros;
// - `filter` makes the depthwise results of PIXELS columns from the ring;
// - `project` adds their products to the target. With a last layer, a work-item must therefore own all blocks.
// Constants: those of register_tile.h, with three VECTORS; SPAN, the most input columns of a strip. The functions
// `after_expanding` and `after_filtering` have the steps of the first two layers, and the epilogue those of the last.
#define ALONG_DEPTH _Pragma("unroll 4")  // a step of three vectors is short enough for the loop's own work to show
#include "register_tile.h"

#define WINDOW 3
// A row of zeros, a window's rows, and the one that the last tile runs into. Narrower rows need more, but are short.
#define RING_PIXELS ((WINDOW + 2) * SPAN)
#define EACH_FILLED(v) EACH_VECTOR(v) if (v < vectors)
// Calls `function` with a constant for the vectors that `channels` fill, so that a last block wastes no products.
#define WITH_VECTORS(channels, function, ...)                  \
    do {                                                       \
        if ((channels) > 2 * WIDTH) function(3, __VA_ARGS__);  \
        else if ((channels) > WIDTH) function(2, __VA_ARGS__); \
        else function(1, __VA_ARGS__);                         \
    } while (0)

typedef struct {
    const global float *source, *weights, *bias;
    Ahead ahead;
    long next, last;               // offsets in the source: of the next pixel, and of the last that exists
    long pitch, skip;              // in the source: between pixels, and from a strip's end to its start a row below
    int depth, columns, line;      // `line` is a row of the ring, in vectors
    int x, y;                      // of the next pixel: within the strip, and through the batch
    vec *place, *ring, *ring_end;  // `place` is the next pixel's
} Expansion;

// Tiles run on from one row into the next, so that no width leaves a part of them idle.
INLINE void expand(const int vectors, Expansion *e) {
    const int count = PIXELS;
    vec sums[PIXELS][VECTORS], *places[PIXELS];
    const global float *rows[PIXELS];
    if (e->x + PIXELS < e->columns) {
        EACH_PIXEL(p) rows[p] = e->source + e->next + p * e->pitch, places[p] = e->place + p * VECTORS;
        e->x += PIXELS, e->next += PIXELS * e->pitch, e->place += PIXELS * VECTORS;
    } else EACH_PIXEL(p) {
        rows[p] = e->source + min(e->next, e->last), places[p] = e->place;
        e->next += e->pitch, e->place += VECTORS;
        if (++e->x == e->columns) {
            e->x = 0, ++e->y, e->next += e->skip, e->place += e->line - e->columns * VECTORS;
            if (e->place >= e->ring_end) e->place -= e->ring_end - e->ring;
        }
    }
    EACH_PIXEL(p) EACH_VECTOR(v) sums[p][v] = LOAD_ALIGNED(float, WIDTH, e->bias + v * WIDTH);
    accumulate(sums, count, rows, e->weights, e->depth, &e->ahead);
    EACH_PIXEL(p) EACH_FILLED(v) places[p][v] = after_expanding(sums[p][v]);
}

// Adds a window to each sum, for one vector of channels. `first` is where the first window has it in the `lines`.
INLINE void filter(const int stride, vec sums[PIXELS], const vec *lines[WINDOW], int first, const global float *taps) {
    const int count = PIXELS;
    UNROLL for (int y = 0; y < WINDOW; ++y) UNROLL for (int x = 0; x < WINDOW; ++x) {
        const vec tap = LOAD_ALIGNED(float, WIDTH, taps + (y * WINDOW + x) * WIDTH), *cells = lines[y] + first;
        EACH_PIXEL(p) sums[p] = fma(cells[(p * stride + x) * VECTORS], tap, sums[p]);
    }
}

// The target's pixels that are being computed, and the block of wide channels.
typedef struct {
    global float *target;  // at the first pixel
    long pitch;
    int pixel, pixels, depth;
    bool is_first, is_last;
} Outputs;

// The sums of the earlier blocks lie in the target.
INLINE void project(const int vectors, const Outputs *o, const float *inputs, const global float *weights,
                    const global float *bias, int channel EPILOGUE_PARAMS) {
    const int count = PIXELS;
    vec sums[PIXELS][VECTORS];
    EACH_PIXEL(p) {
        const global float *before = channel + (o->is_first || p >= o->pixels ? bias : o->target + p * o->pitch);
        EACH_VECTOR(v) sums[p][v] = v < vectors ? LOAD_ALIGNED(float, WIDTH, before + v * WIDTH) : 0.0f;
    }
    ALONG_DEPTH for (long c = 0; c < o->depth; ++c, weights += BLOCK) MULTIPLY_ADD(inputs[p * BLOCK + c], weights);
    EACH_PIXEL(p) if (p < o->pixels) {
        if (o->is_last) EACH_FILLED(v) sums[p][v] = EPILOGUE(sums[p][v], o->pixel + p, channel + v * WIDTH);
        EACH_FILLED(v) STORE_ALIGNED(float, WIDTH, sums[p][v], o->target + p * o->pitch + channel + v * WIDTH);
    }
}

// `wide` is the channels in between, and `outputs` those of the last layer, or 0 without one. `strip` is in output
// columns, and `share` is a work-item's rows and blocks. The filters are packed as vector of channels x tap x WIDTH.
CPU_KERNEL void expanded(TENSOR(const float, source), int4 source_shape, int source_pitch, TENSOR(float, target),
                         int4 target_shape, int target_pitch, TENSOR(const float, weights), TENSOR(const float, bias),
                         TENSOR(const float, filters), TENSOR(const float, filter_bias),
                         TENSOR(const float, last_weights), TENSOR(const float, last_bias), int wide, int outputs,
                         int stride, int2 pad, int strip, int2 share EPILOGUE_PARAMS) {
    vec zeros[RING_PIXELS * VECTORS], filtered[PIXELS * VECTORS];  // the ring follows the row of zeros
    const int depth = source_shape.s1, height = source_shape.s2, width = source_shape.s3, count = PIXELS;
    const int begin = get_global_id(1) * share.x, end = min(begin + share.x, target_shape.s0 * target_shape.s2);
    const int first_block = get_global_id(0) * share.y * BLOCK, end_block = min(first_block + share.y * BLOCK, wide);
    Expansion e = {.source = source + source_offset, .pitch = source_pitch, .depth = depth};
    e.last = ((long)source_shape.s0 * height * width - 1) * source_pitch;
    e.ahead.end = weights + (long)CEIL_DIV(wide, BLOCK) * BLOCK * depth;
    Outputs o = {.pitch = target_pitch};

    for (int start = 0; start < target_shape.s3; start += strip) {
        const int length = min(strip, target_shape.s3 - start), left = start * stride - pad.s1;
        e.columns = min(left + (length - 1) * stride + WINDOW, width) - max(left, 0);
        e.skip = (width - e.columns) * e.pitch;
        e.line = ((CEIL_DIV(length, PIXELS) * PIXELS - 1) * stride + WINDOW) * VECTORS;
        e.ahead.pace = pace_for((end - begin) * stride * e.columns);
        const int ring_rows = WINDOW + CEIL_DIV(PIXELS - 1, e.columns);
        e.ring = zeros + e.line, e.ring_end = e.ring + ring_rows * e.line;
        for (vec *cell = zeros; cell < e.ring_end; ++cell) *cell = 0.0f;

        for (int block = first_block; block < end_block; block += BLOCK) {
            e.weights = weights + (long)block * depth, e.bias = bias + block, e.y = -1;
            e.ahead.next = e.weights + depth * BLOCK;
            o.depth = min(BLOCK, wide - block), o.is_first = block == 0, o.is_last = block + BLOCK >= wide;
            for (int row = begin; row < end; ++row) {
                const int above = row / target_shape.s2 * height, top = row % target_shape.s2 * stride - pad.s0;
                if (e.y < above + max(top, 0)) {  // nothing in the ring is of use
                    e.x = 0, e.y = above + max(top, 0);
                    e.next = ((long)e.y * width + max(left, 0)) * e.pitch;
                    e.place = e.ring + e.y % ring_rows * e.line + max(-left, 0) * VECTORS;
                }
                while (e.y < above + min(top + WINDOW, height)) WITH_VECTORS(o.depth, expand, &e);
                const vec *lines[WINDOW];
                UNROLL for (int y = 0; y < WINDOW; ++y)
                    lines[y] = (uint)(top + y) < (uint)height ? e.ring + (above + top + y) % ring_rows * e.line : zeros;

                for (int x = 0; x < length; x += PIXELS) {
                    o.pixel = row * target_shape.s3 + start + x, o.pixels = length - x;
                    o.target = target + target_offset + o.pixel * o.pitch;
                    _Pragma("nounroll") for (int v = 0, channel = block; v * WIDTH < o.depth; ++v, channel += WIDTH) {
                        const global float *taps = filters + channel * WINDOW * WINDOW;
                        vec sums[PIXELS];
                        EACH_PIXEL(p) sums[p] = LOAD_ALIGNED(float, WIDTH, filter_bias + channel);
                        if (stride == 1) filter(1, sums, lines, x * VECTORS + v, taps);
                        else filter(2, sums, lines, 2 * x * VECTORS + v, taps);
                        EACH_PIXEL(p) sums[p] = after_filtering(sums[p]);
                        if (outputs) EACH_PIXEL(p) filtered[p * VECTORS + v] = sums[p];
                        if (!outputs) EACH_PIXEL(p) if (p < o.pixels)
                            STORE_ALIGNED(float, WIDTH, sums[p], o.target + p * o.pitch + channel);
                    }
                    for (int channel = 0; channel < outputs; channel += BLOCK)
                        WITH_VECTORS(outputs - channel, project, &o, (const float *)filtered,
                                     last_weights + channel * wide + block * BLOCK, last_bias, channel EPILOGUE_ARGS);
                }
            }
        }
    }
}
