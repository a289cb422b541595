// The product of one stage in plain arithmetic. A work-item owns OWN_ROWS x OWN_COLUMNS sums, spread over the tile.
// The stage's weights are depth x COLUMNS floats.

#define SUM_ROWS OWN_ROWS
#define SUM_VECTORS (OWN_COLUMNS / 4)
#define MEMBERS_DOWN (ROWS / OWN_ROWS)
#define MEMBERS_ACROSS (COLUMNS / OWN_COLUMNS)

// Each four work-items form a square. Local memory serves a wide load twice as fast when pairs share an address.
INLINE uint row_of(uint member, uint index) {
    return member / (2 * MEMBERS_ACROSS) * 2 + member / 2 % 2 + index * MEMBERS_DOWN;
}

INLINE uint column_of(uint member, uint index) {
    return 4 * (member / 4 % (MEMBERS_ACROSS / 2) * 2 + member % 2 + index * MEMBERS_ACROSS);
}

INLINE float lane_of(float4 vector, int lane) {
    return lane == 0 ? vector.x : lane == 1 ? vector.y : lane == 2 ? vector.z : vector.w;
}

INLINE void accumulate(float sums[SUM_ROWS][SUM_VECTORS][4], const local uint4 *stage, uint member, uint slice,
                       uint edges) {
    const local uint4 *weights = stage + ROW_CHUNKS + column_of(member, 0) / 4;
    // Unrolled, this loop measures slower.
    _Pragma("unroll 1") for (int part = 0; part < CHUNKS / SLICES; ++part) {
        const uint chunk = part * SLICES + slice;
        float4 columns[4][SUM_VECTORS];
        UNROLL for (int depth = 0; depth < 4; ++depth)
            UNROLL for (int j = 0; j < SUM_VECTORS; ++j)
                columns[depth][j] = as_float4((weights + chunk * COLUMNS)[depth * (COLUMNS / 4) + j * MEMBERS_ACROSS]);
        UNROLL for (int i = 0; i < SUM_ROWS; ++i) {
            // Rows that are a multiple of eight apart have their chunks in the same order.
            const int at = MEMBERS_DOWN % 8 ? place(row_of(member, i), chunk)
                                            : place(row_of(member, 0), chunk) + i * MEMBERS_DOWN * CHUNKS;
            const float4 row = as_float4(stage[at]);
            UNROLL for (int depth = 0; depth < 4; ++depth)
                UNROLL for (int j = 0; j < OWN_COLUMNS; ++j)
                    sums[i][j / 4][j % 4] += lane_of(row, depth) * lane_of(columns[depth][j / 4], j % 4);
        }
    }
}
