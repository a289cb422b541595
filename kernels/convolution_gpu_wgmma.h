// The product of one stage on Hopper's matrix units, which four warps drive together and which run beside their code.
// A warp owns sixteen rows of all columns. A step is eight chunks deep.
// The stage's weights lie like its rows, a column in each, and are shuffled as for a single warp.
// generated.h defines add_wide_product, since its operands are as many as a work-item has sums.
#include "convolution_gpu_warps.h"

#define AWAIT_SUMS(sums)                                            \
    AWAIT_WIDE_PRODUCTS(0);                                         \
    UNROLL for (int i = 0; i < SUM_ROWS * SUM_VECTORS * WIDTH; ++i) \
        PIN(sums[i / WIDTH / SUM_VECTORS][i / WIDTH % SUM_VECTORS][i % WIDTH])

#if WIDTH == 8 && TAPS == 1
INLINE void accumulate(float sums[SUM_ROWS][SUM_VECTORS][WIDTH], const local uint4 *stage, uint member, uint slice,
                       uint edges) {
    const ulong weights = describe_matrix(stage + ROW_CHUNKS);
    const ulong rows = describe_matrix(stage + first_row_of(member & -128) * CHUNKS);
    OPEN_WIDE_PRODUCTS();
    UNROLL for (int part = 0; part < 4; ++part)
        add_wide_product(sums[0][0], sums[1][0], rows + 2 * part, weights + 2 * part);
    CLOSE_WIDE_PRODUCTS();
    AWAIT_WIDE_PRODUCTS(1);
}
#else
// Rows pass through registers, to be rounded or blanked. Half of a tap is loaded while the half before is multiplied.
INLINE void accumulate(float sums[SUM_ROWS][SUM_VECTORS][WIDTH], const local uint4 *stage, uint member, uint slice,
                       uint edges) {
    const uint lane = member % 32;
    UNROLL for (int part = 0; part < 4 * TAPS; part += 2) {
        const uint tap = part / 4, first = part % 4;
        const ulong weights = describe_matrix(stage + ROW_CHUNKS + tap * COLUMNS * CHUNKS);
        uint4 rows[2];
        AWAIT_WIDE_PRODUCTS(1);
        UNROLL for (int i = 0; i < 2; ++i) {
            const uint row = first_row_of(member) + lane % 16 + tap, chunk = 2 * (first + i) + lane / 16;
            rows[i] = tap_operand(load_fragment(stage + place(row, chunk)), tap, edges);
        }
        OPEN_WIDE_PRODUCTS();
        UNROLL for (int i = 0; i < 2; ++i) add_wide_product(sums[0][0], sums[1][0], rows[i], weights + 2 * (first + i));
        CLOSE_WIDE_PRODUCTS();
    }
}
#endif
