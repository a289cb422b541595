// The rows of a 1x1 convolution, computed on the spot by the depthwise convolution before it.
// `filters` holds a row of channels for each tap and one for the bias, all padded to whole steps.
// Constants: WINDOW_Y, WINDOW_X. generated.h defines depthwise_steps.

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
    const int8 lanes = (int8)(0, 1, 2, 3, 4, 5, 6, 7);
    UNROLL for (int pass = 0; pass < ROW_PASSES; ++pass) {
#if WIDTH == 8
        loader->held_rows[pass] = as_chunk(lanes < channels_left ? depthwise_steps(sums[pass]) : 0.0f);
#else
        loader->held_rows[pass] = as_chunk(lanes.lo < channels_left ? depthwise_steps(sums[pass]) : 0.0f);
#endif
    }
}
