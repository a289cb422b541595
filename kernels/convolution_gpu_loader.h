// Brings one step of the rows and of the weights into a stage of local memory. A fetch starts that and a deposit ends
// it, with arithmetic in between. A work-item moves the same chunk of several rows.
// Constants: READING, which is one of those below; RAGGED, if a tap's channels are not a whole number of chunks;
// ASYNC_ROWS, if rows are copied as they are, past the registers; PROLOGUE: see convolution_gpu_separable.h.

#define POINTS 0   // a 1x1 window without padding
#define WINDOWS 1  // any window, on channels-last vectors
#define SCALARS 2  // any window and any strides, one value at a time
#define FILTERED 3 // the results of a depthwise convolution, which are never stored

#define NOWHERE INT_MIN
#define ROWS_AT_ONCE (ITEMS / CHUNKS)
#define ROW_PASSES CEIL_DIV(LOADED_ROWS, ROWS_AT_ONCE)
#define WEIGHT_PASSES CEIL_DIV(WEIGHT_CHUNKS, ITEMS)

#if !PTX
#define CLOSE_COPY_BATCH()
#define AWAIT_COPY_BATCHES(still_open)
#endif

typedef struct {
    int4 strides;           // of the source: image, channel, y, x
    Divisor width, height;  // of the plane that the rows go through
    Divisor tap_depth;      // in chunks, or in values for SCALARS
    Divisor window_width;
    int2 source_size, stride, pad, dilation;
    int window_height, channels, rows;
} Geometry;

typedef struct {
    const global SOURCE_TYPE *source;
    const global uint4 *weights;
    const global float *filters;
    int filter_pitch;
    Vector scale, shift;
    uint corner[ROW_PASSES], y[ROW_PASSES], x[ROW_PASSES];  // where each row's window begins
    uint4 held_rows[ROW_PASSES], held_weights[WEIGHT_PASSES];
} Loader;

typedef struct {
    int y, x, offset, channels_left;
} Tap;

// Neighbouring work-items read neighbouring memory: along the channels, or along the pixels of a picture's plane.
INLINE uint own_chunk(void) {
    const uint item = get_local_id(0);
    return READING == SCALARS ? item / ROWS_AT_ONCE : item % CHUNKS;
}

INLINE uint own_row(int pass) {
    const uint item = get_local_id(0);
    return (READING == SCALARS ? item % ROWS_AT_ONCE : item / CHUNKS) + pass * ROWS_AT_ONCE;
}

INLINE bool has_row(int pass) { return (pass + 1) * ROWS_AT_ONCE <= LOADED_ROWS || own_row(pass) < LOADED_ROWS; }

INLINE bool has_weights(int pass) {
    return (pass + 1) * ITEMS <= WEIGHT_CHUNKS || pass * ITEMS + (uint)get_local_id(0) < WEIGHT_CHUNKS;
}

// Rows past either end repeat the one at that end, and count for nothing.
INLINE void aim(Loader *loader, const Geometry *geometry, const global SOURCE_TYPE *source, uint start,
                int first_row, const global uint4 *weights) {
    loader->source = source;
    loader->weights = weights;
    UNROLL for (int pass = 0; pass < ROW_PASSES; ++pass) {
        int image = clamp(first_row + (int)own_row(pass), TAPS > 1 ? 0 : INT_MIN, geometry->rows - 1);
        const int x = divide_off(&image, geometry->width) * geometry->stride.s1 - geometry->pad.s1;
        const int y = divide_off(&image, geometry->height) * geometry->stride.s0 - geometry->pad.s0;
        const int4 strides = geometry->strides;
        loader->corner[pass] = start + image * strides.s0 + y * strides.s2 + x * strides.s3;
        loader->y[pass] = y;
        loader->x[pass] = x;
    }
}

// What lies at `depth`, counted in the unit of `tap_depth`. Past the window's end, it is outside every plane.
INLINE Tap tap_at(int depth, const Geometry *geometry) {
    if (READING == POINTS) return (Tap){0, 0, depth * WIDTH, geometry->channels - depth * WIDTH};
    const int channel = divide_off(&depth, geometry->tap_depth) * (READING == SCALARS ? 1 : WIDTH);
    const int x = divide_off(&depth, geometry->window_width) * geometry->dilation.s1, y = depth * geometry->dilation.s0;
    const int offset = y * geometry->strides.s2 + x * geometry->strides.s3 +
                       channel * (READING == SCALARS ? geometry->strides.s1 : 1);
    return (Tap){depth < geometry->window_height ? y : NOWHERE, x, offset, geometry->channels - channel};
}

INLINE bool is_present(const Loader *loader, const Geometry *geometry, int pass, Tap tap) {
    if (READING == POINTS) return tap.channels_left > 0;
    return is_inside(loader->y[pass] + tap.y, loader->x[pass] + tap.x, geometry->source_size);
}

INLINE void fetch_scalars(Loader *loader, const Geometry *geometry, int chunk) {
    float values[ROW_PASSES][WIDTH];
    UNROLL for (int lane = 0; lane < WIDTH; ++lane) {
        const Tap tap = tap_at(chunk * WIDTH + lane, geometry);
        UNROLL for (int pass = 0; pass < ROW_PASSES; ++pass) {
            values[pass][lane] = 0.0f;
            if (is_present(loader, geometry, pass, tap))
                values[pass][lane] = LOAD(SOURCE_TYPE, 1, AT(loader->source, loader->corner[pass] + tap.offset));
        }
    }
    UNROLL for (int pass = 0; pass < ROW_PASSES; ++pass) loader->held_rows[pass] = as_chunk(as_vector(values[pass]));
}

INLINE void fetch_vectors(Loader *loader, const Geometry *geometry, int chunk, local uint4 *stage) {
    const Tap tap = tap_at(chunk, geometry);
    UNROLL for (int pass = 0; pass < ROW_PASSES; ++pass) {
        if (!has_row(pass)) continue;
        const global SOURCE_TYPE *from = AT(loader->source, loader->corner[pass] + tap.offset);
        const bool present = is_present(loader, geometry, pass, tap);
#if ASYNC_ROWS
        const int bytes = !present ? 0 : RAGGED ? min(tap.channels_left, WIDTH) * (16 / WIDTH) : 16;
        local uint4 *to = stage + place(own_row(pass), own_chunk());
        // Windows overlap, so they read the same lines again.
        if (READING == WINDOWS) start_cached_copy(to, from, bytes);
        else start_copy(to, from, bytes);
#elif WIDTH == 8
        ushort8 values = 0;
        if (present) values = *(const global ushort8 *)from;
        if (RAGGED) values &= as_ushort8((short8)(0, 1, 2, 3, 4, 5, 6, 7) < (short)min(tap.channels_left, 8));
        loader->held_rows[pass] = as_uint4(values);
#else
        uint4 values = 0;
        if (present) values = as_uint4(LOAD_ALIGNED(SOURCE_TYPE, 4, from));
        if (RAGGED) values &= as_uint4((int4)(0, 1, 2, 3) < tap.channels_left);  // spare channels may hold NaN
        loader->held_rows[pass] = values;
#endif
    }
}

#if READING == FILTERED || PROLOGUE
#include "convolution_gpu_separable.h"
#endif

INLINE void fetch_rows(Loader *loader, const Geometry *geometry, int step, local uint4 *stage) {
#if READING == FILTERED
    fetch_filtered(loader, geometry, step * CHUNKS + own_chunk());
#else
    if (READING == SCALARS) fetch_scalars(loader, geometry, step * CHUNKS + own_chunk());
    else fetch_vectors(loader, geometry, step * CHUNKS + own_chunk(), stage);
#endif
}

// The weights are packed in the order of the stages.
INLINE void fetch_weights(Loader *loader, int step, local uint4 *stage) {
    const global uint4 *weights = AT(loader->weights, step * WEIGHT_CHUNKS + (uint)get_local_id(0));
    UNROLL for (int pass = 0; pass < WEIGHT_PASSES; ++pass) {
        if (!has_weights(pass)) continue;
#if PTX
        start_copy(stage + ROW_CHUNKS + pass * ITEMS + (uint)get_local_id(0), weights + pass * ITEMS, 16);
#else
        loader->held_weights[pass] = weights[pass * ITEMS];
#endif
    }
}

INLINE void deposit_rows(const Loader *loader, local uint4 *stage) {
    UNROLL for (int pass = 0; pass < ROW_PASSES; ++pass)
        if (!ASYNC_ROWS && has_row(pass)) stage[place(own_row(pass), own_chunk())] = loader->held_rows[pass];
}

INLINE void deposit_weights(const Loader *loader, local uint4 *stage) {
    UNROLL for (int pass = 0; pass < WEIGHT_PASSES; ++pass)
        if (!PTX && has_weights(pass)) stage[ROW_CHUNKS + pass * ITEMS + get_local_id(0)] = loader->held_weights[pass];
}
