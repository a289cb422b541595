// Turns WIDTH rows of memory into vectors with one lane for each row, and back, on a CPU.
// Constants: WIDTH, and TYPE, that of the rows.
#include "vectors.h"

INLINE void transpose(floats *square) {
    UNROLL for (int pass = 1; pass < WIDTH; pass *= 2) {
        floats mixed[WIDTH];
        UNROLL for (int pair = 0; pair < WIDTH / 2; ++pair) {
            mixed[pair] = EVENS(square[2 * pair], square[2 * pair + 1]);
            mixed[pair + WIDTH / 2] = ODDS(square[2 * pair], square[2 * pair + 1]);
        }
        UNROLL for (int row = 0; row < WIDTH; ++row) square[row] = mixed[row];
    }
}

// WIDTH elements of each of WIDTH rows that begin `apart` elements from each other.
INLINE void load_transposed(floats *vectors, const global TYPE *rows, size_t apart) {
    floats square[WIDTH];
    UNROLL for (int row = 0; row < WIDTH; ++row) square[row] = LOAD(TYPE, WIDTH, rows + row * apart);
    transpose(square);
    UNROLL for (int i = 0; i < WIDTH; ++i) vectors[i] = square[i];
}

// Lays the lanes of `length` vectors out as WIDTH rows, one after another. Both arrays need WIDTH vectors to spare.
INLINE void lanes_to_rows(const floats *vectors, int length, floats *rows) {
    // Backwards, because a row's last vector spills into the next row.
    for (int first = (length - 1) & -WIDTH; first >= 0; first -= WIDTH) {
        floats square[WIDTH];
        UNROLL for (int i = 0; i < WIDTH; ++i) square[i] = vectors[first + i];
        transpose(square);
        UNROLL for (int i = 0; i < WIDTH; ++i)
            *(loose_floats *)((float *)rows + (size_t)i * length + first) = square[i];
    }
}
