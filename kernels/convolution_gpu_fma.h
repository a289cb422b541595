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

INLINE void accumulate(float sums[SUM_ROWS][SUM_VECTORS][4], const local uint4 *stage, uint member, uint slice) {
    const local uint4 *weights = stage + ROW_CHUNKS + column_of(member, 0) / 4;
#if CACHED >= 16
#pragma unroll 1
#else
#pragma unroll
#endif
 for (int part = 0; part < CHUNKS / SLICES; ++part) {
        const uint chunk = part * SLICES + slice;
        float4 rows[SUM_ROWS];
        UNROLL for (int i = 0; i < SUM_ROWS; ++i) {
            // Rows that are a multiple of eight apart have their chunks in the same order.
            const int at = MEMBERS_DOWN % 8 ? place(row_of(member, i), chunk)
                                            : place(row_of(member, 0), chunk) + i * MEMBERS_DOWN * CHUNKS;
            rows[i] = as_float4(stage[at]);
        }
        float4 columns[4][SUM_VECTORS];
        UNROLL for (int depth = 0; depth < 4; ++depth)
            UNROLL for (int j = 0; j < SUM_VECTORS; ++j)
                columns[depth][j] = as_float4((weights + chunk * COLUMNS)[depth * (COLUMNS / 4) + j * MEMBERS_ACROSS]);
#define DO(i, j, depth) sums[i][(j) / 4][(j) % 4] += lane_of(rows[i], depth) * lane_of(columns[depth][(j) / 4], (j) % 4)
#define FD UNROLL for (int depth = 0; depth < 4; ++depth)
#define FI UNROLL for (int i = 0; i < SUM_ROWS; ++i)
#define FJ UNROLL for (int j = 0; j < OWN_COLUMNS; ++j)
#define V (CACHED / 2 % 8)
#if V == 0
        FD FI FJ DO(i, j, depth);
#elif V == 1
        FD FI FJ DO(i, (i % 2 ? OWN_COLUMNS - 1 - j : j), depth);
#elif V == 2
        FI FD FJ DO(i, j, depth);
#elif V == 3
        FD FJ FI DO(i, j, depth);
#elif V == 4
        FD FJ FI DO((j % 2 ? SUM_ROWS - 1 - i : i), j, depth);
#endif
    }
}
