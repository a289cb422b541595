// The product of one stage on matrix units that each warp drives by itself.
#include "convolution_gpu_warps.h"

#define PARTS (CHUNKS / 2 / SLICES)

INLINE void accumulate(float sums[SUM_ROWS][SUM_VECTORS][WIDTH], const local uint4 *stage, uint member, uint slice,
                       uint edges) {
    const uint lane = member % 32;
    const local uint4 *weights = stage + ROW_CHUNKS + 2 * first_column_of(member) + lane;
    UNROLL for (int part = 0; part < TAPS * PARTS; ++part) {
        const uint tap = part / PARTS, chunk = 2 * (part % PARTS * SLICES + slice);
        const local uint4 *first_row = stage + place(first_row_of(member) + lane % 16 + tap, chunk + lane / 16);
        uint4 columns[OWN_COLUMNS / 16], rows[OWN_ROWS / 16];
        UNROLL for (int j = 0; j < OWN_COLUMNS / 16; ++j)
            columns[j] = (weights + (tap * CHUNKS + chunk) * COLUMNS)[j * 32];
        UNROLL for (int i = 0; i < OWN_ROWS / 16; ++i) rows[i] = load_fragment(first_row + i * 16 * CHUNKS);
        UNROLL for (int i = 0; i < OWN_ROWS / 16; ++i)
            add_products(sums + 2 * i, tap_operand(rows[i], tap, edges >> 4 * i), columns);
    }
}
