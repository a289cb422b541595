// Turns WIDTH rows of memory into vectors with one lane for each row, and back, on a CPU. It takes four columns at a
// time, since shuffles are cheap only within 128 bits, and loads and stores can do the rest.
// Constants: WIDTH, and TYPE, that of the rows.
#include "vectors.h"

// Transposes each square that the same four lanes of four vectors form.
INLINE void transpose_quads(floats *four) {
    UNROLL for (int pass = 0; pass < 2; ++pass) {
        const floats a = four[0], b = four[1], c = four[2], d = four[3];
        four[0] = QUAD_EVENS(a, b), four[1] = QUAD_EVENS(c, d), four[2] = QUAD_ODDS(a, b), four[3] = QUAD_ODDS(c, d);
    }
}

#define QUAD_OF_ROW(lane, rows, apart) LOAD(TYPE, 4, (rows) + (lane) * (apart))

// Four elements of each of WIDTH rows that begin `apart` elements from each other.
INLINE void load_columns(floats *vectors, const global TYPE *rows, size_t apart) {
    floats four[4];
    UNROLL for (int i = 0; i < 4; ++i) four[i] = (floats)(EACH_QUAD(QUAD_OF_ROW, rows + i * apart, apart));
    transpose_quads(four);
    UNROLL for (int i = 0; i < 4; ++i) vectors[i] = four[i];
}

// Lays the lanes of `length` vectors out as WIDTH rows, one after another. Both arrays need four vectors to spare.
INLINE void lanes_to_rows(const floats *vectors, size_t length, float *rows) {
    typedef float4 __attribute__((aligned(4), may_alias)) loose_quad;
    // Backwards, because a row's last four spill into the next row.
    for (int first = (length - 1) & -4; first >= 0; first -= 4) {
        floats four[4];
        UNROLL for (int i = 0; i < 4; ++i) four[i] = vectors[first + i];
        transpose_quads(four);
        UNROLL for (int lane = 0; lane < WIDTH; ++lane) {
            const union { floats all; float4 quads[WIDTH / 4]; } row = {four[lane % 4]};
            *(loose_quad *)(rows + lane * length + first) = row.quads[lane / 4];
        }
    }
}
