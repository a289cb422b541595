// Copies matrices across their diagonal: target[row * target_pitch + column] = source[column * source_pitch + row].
// A work-item owns SIDE x SIDE values of one matrix, which has at least WIDTH rows and columns.
// Constants: TYPE, WIDTH, SIDE.
#include "transpose.h"

CPU_KERNEL void transpose_matrices(int columns, int rows, TENSOR(const TYPE, source), int source_pitch, int source_step,
                                   TENSOR(TYPE, target), int target_pitch, int target_step) {
    const int left = get_global_id(0) * SIDE, top = get_global_id(1) * SIDE, matrix = get_global_id(2);
    source += source_offset + matrix * source_step;
    target += target_offset + matrix * target_step;
    for (int y = top; y < min(top + SIDE, rows); y += WIDTH)
        for (int x = left; x < min(left + SIDE, columns); x += WIDTH) {
            // A square on the edge moves inwards to stay whole, and stores only what is its own.
            const int row = min(y, rows - WIDTH), column = min(x, columns - WIDTH);
            floats square[WIDTH];
            UNROLL for (int i = 0; i < WIDTH; i += 4)
                load_columns(square + i, source + column * source_pitch + row + i, source_pitch);
            UNROLL for (int i = 0; i < WIDTH; ++i) if (row + i >= y) {
                global TYPE *place = target + (row + i) * target_pitch + column;
                const FloatLanes line = {square[i]};
                if (column >= left) STORE(TYPE, WIDTH, line.all, place);
                else for (int j = x - column; j < WIDTH; ++j) STORE(TYPE, 1, line.at[j], place + j);
            }
        }
}
