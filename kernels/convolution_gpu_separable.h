// The rows of a 1x1 convolution, computed on the spot by the depthwise convolution before it.
// If that has a single tap, as a BatchNorm does, it is a PROLOGUE: the rows are fetched as usual, and changed in place.
// `filters` holds a row of channels for each tap and one for the bias, all padded to whole steps.
// Constants: WINDOW_Y, WINDOW_X. generated.h defines depthwise_steps.

// The steps may turn the zeros past the last channel into anything.
INLINE uint4 finished_chunk(Vector sums, int channels_left) {
    const int8 lanes = (int8)(0, 1, 2, 3, 4, 5, 6, 7);
#if WIDTH == 8
    return as_chunk(lanes < channels_left ? depthwise_steps(sums) : 0.0f);
#else
    return as_chunk(lanes.lo < channels_left ? depthwise_steps(sums) : 0.0f);
#endif
}

#if PROLOGUE

INLINE void load_prologue(Loader *loader, int step) {
    const global float *factors = AT(loader->filters, (step * CHUNKS + own_chunk()) * WIDTH);
    loader->scale = LOAD_ALIGNED(float, WIDTH, factors);
    loader->shift = LOAD_ALIGNED(float, WIDTH, factors + loader->filter_pitch);
}

// A work-item changes the chunks that it has brought itself, so this needs no barrier.
INLINE void apply_prologue(const Loader *loader, const Geometry *geometry, int step, local uint4 *stage) {
    const int channels_left = geometry->channels - (step * CHUNKS + (int)own_chunk()) * WIDTH;
    if (channels_left <= 0) return;
    UNROLL for (int pass = 0; pass < ROW_PASSES; ++pass) {
        if (!has_row(pass)) continue;
        local uint4 *chunk = stage + place(own_row(pass), own_chunk());
        *chunk = finished_chunk(from_chunk(*chunk) * loader->scale + loader->shift, RAGGED ? channels_left : WIDTH);
    }
}

#else

INLINE void fetch_filtered(Loader *loader, const Geometry *geometry, int chunk) {
    const int channel = chunk * WIDTH, channels_left = geometry->channels - channel;
    Vector sums[ROW_PASSES];
    UNROLL for (int tap = WINDOW_Y * WINDOW_X; tap >= 0; --tap) {
        const uint filter = (uint)tap * loader->filter_pitch + channel;
        const Vector factors = LOAD_ALIGNED(float, WIDTH, AT(loader->filters, filter));
        const uint y = tap / WINDOW_X * geometry->dilation.s0, x = tap % WINDOW_X * geometry->dilation.s1;
        const uint offset = y * geometry->strides.s2 + x * geometry->strides.s3 + channel;
        UNROLL for (int pass = 0; pass < ROW_PASSES; ++pass) {
            const bool inside = is_inside(loader->y[pass] + y, loader->x[pass] + x, geometry->source_size);
            const bool present = inside & has_row(pass) & (channels_left > 0);
            const global SOURCE_TYPE *from = AT(loader->source, loader->corner[pass] + offset);
            if (tap == WINDOW_Y * WINDOW_X) sums[pass] = factors;
            else sums[pass] += factors * LOAD_OR_ZERO(SOURCE_TYPE, WIDTH, from, present);
        }
    }
    UNROLL for (int pass = 0; pass < ROW_PASSES; ++pass)
        loader->held_rows[pass] = finished_chunk(sums[pass], channels_left);
}

#endif
