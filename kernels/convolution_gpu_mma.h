// The product of one stage on matrix units, in halves (WIDTH 8) or tf32 (WIDTH 4), summed in float.
// A warp of 32 work-items owns OWN_ROWS x OWN_COLUMNS sums.
// The stage's weights lie as the lanes need them, and their columns are shuffled so that the pairs of sums which a lane
// gets from successive products are neighbouring channels. Results are thus stored as vectors, straight from registers.

#define SUM_ROWS (OWN_ROWS / 8)
#define SUM_VECTORS (OWN_COLUMNS / (4 * WIDTH))
#define PARTS (CHUNKS / 2 / SLICES)
#define WARPS_ACROSS (COLUMNS / OWN_COLUMNS)
#if WIDTH == 4
#define ADD_PRODUCT add_tf32_product
#else
#define ADD_PRODUCT add_half_product
#endif

INLINE uint first_row_of(uint member) { return member / 32 / WARPS_ACROSS * OWN_ROWS; }
INLINE uint first_column_of(uint member) { return member / 32 % WARPS_ACROSS * OWN_COLUMNS; }
INLINE uint row_of(uint member, uint index) { return first_row_of(member) + member % 32 / 4 + index * 8; }
INLINE uint column_of(uint member, uint index) { return first_column_of(member) + (member % 4 + index * 4) * WIDTH; }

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
        UNROLL for (int i = 0; i < OWN_ROWS / 16; ++i) {
            uint4 row = as_operand(rows[i]);
            if (TAPS > 1 && tap != 1) {
                if (edges >> (4 * i + tap / 2) & 1) row.even = 0;
                if (edges >> (4 * i + tap / 2 + 2) & 1) row.odd = 0;
            }
            UNROLL for (int j = 0; j < OWN_COLUMNS / 8; ++j) {
                float *upper = &sums[2 * i][2 * j / WIDTH][2 * j % WIDTH];
                float *lower = &sums[2 * i + 1][2 * j / WIDTH][2 * j % WIDTH];
                const uint2 column = j % 2 ? columns[j / 2].hi : columns[j / 2].lo;
                ADD_PRODUCT(upper, lower, row, column);
            }
        }
    }
}
