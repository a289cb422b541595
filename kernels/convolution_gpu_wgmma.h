// The product of one stage on Hopper's matrix units, which four warps drive together and which run beside their code.
// A warp owns sixteen rows of all columns. A step is eight chunks deep.
// The stage's weights lie like its rows, a column in each, and are shuffled as for convolution_gpu_mma.h.
// generated.h defines add_wide_product, since its operands are as many as a work-item has sums.

#define SUM_ROWS 2
#define SUM_VECTORS (COLUMNS / (4 * WIDTH))

INLINE uint first_row_of(uint member) { return member / 32 * 16; }
INLINE uint row_of(uint member, uint index) { return first_row_of(member) + member % 32 / 4 + index * 8; }
INLINE uint column_of(uint member, uint index) { return (member % 4 + index * 4) * WIDTH; }

#define AWAIT_SUMS(sums)                                            \
    AWAIT_WIDE_PRODUCTS(0);                                         \
    UNROLL for (int i = 0; i < SUM_ROWS * SUM_VECTORS * WIDTH; ++i) \
        PIN(sums[i / WIDTH / SUM_VECTORS][i / WIDTH % SUM_VECTORS][i % WIDTH])

#if WIDTH == 8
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
// Floats pass through registers, to be rounded. One half of the step is loaded while the other is multiplied.
INLINE void accumulate(float sums[SUM_ROWS][SUM_VECTORS][WIDTH], const local uint4 *stage, uint member, uint slice,
                       uint edges) {
    const uint lane = member % 32;
    const ulong weights = describe_matrix(stage + ROW_CHUNKS);
    UNROLL for (int first = 0; first < 4; first += 2) {
        uint4 rows[2];
        AWAIT_WIDE_PRODUCTS(1);
        UNROLL for (int i = 0; i < 2; ++i) {
            const uint row = first_row_of(member) + lane % 16, chunk = 2 * (first + i) + lane / 16;
            rows[i] = as_operand(load_fragment(stage + place(row, chunk)));
        }
        OPEN_WIDE_PRODUCTS();
        UNROLL for (int i = 0; i < 2; ++i) add_wide_product(sums[0][0], sums[1][0], rows[i], weights + 2 * (first + i));
        CLOSE_WIDE_PRODUCTS();
    }
}
#endif
