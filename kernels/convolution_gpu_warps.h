// Sums on matrix units, of halves (WIDTH 8) or tf32 (WIDTH 4). A warp of 32 work-items owns OWN_ROWS x OWN_COLUMNS.
// Weights lie as the lanes need them, and their columns are shuffled so that the pairs of sums which a lane gets from
// successive products are neighbouring channels. Results are thus vectors, straight from registers.

#define SUM_ROWS (OWN_ROWS / 8)
#define SUM_VECTORS (OWN_COLUMNS / (4 * WIDTH))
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

// Sixteen rows by all of the warp's columns, two chunks deep.
INLINE void add_products(float sums[2][SUM_VECTORS][WIDTH], uint4 rows, const uint4 *columns) {
    UNROLL for (int j = 0; j < OWN_COLUMNS / 8; ++j)
        ADD_PRODUCT(&sums[0][2 * j / WIDTH][2 * j % WIDTH], &sums[1][2 * j / WIDTH][2 * j % WIDTH], rows,
                    j % 2 ? columns[j / 2].hi : columns[j / 2].lo);
}
