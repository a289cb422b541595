// One time step of an LSTM (GATES is 4: input, forget, output, candidate) or of a tanh RNN (GATES is 1).
// A work-item owns WIDTH units of ROWS sequences, along the first and third dimension. The SLICES work-items along
// the second share the sum over the previous state. Weights are packed as [unit / PACK][previous unit][gate][PACK].
// Constants: GATES, WIDTH, ROWS, SLICES, PACK.
#include "lanes.h"

#define EACH_SUM UNROLL for (int row = 0; row < ROWS; ++row) UNROLL for (int gate = 0; gate < GATES; ++gate)

ITEM_KERNEL void recur(TENSOR(const float, drive), TENSOR(const float, cont), TENSOR(const float, weights),
                       TENSOR(const float, last_hidden), TENSOR(float, hidden),
#if GATES > 1
                       TENSOR(const float, last_cell), TENSOR(float, cell),
#endif
                       int sequences, int units) {
    const int unit = get_global_id(0) * WIDTH, slice = get_local_id(1), first = get_global_id(2) * ROWS;
    weights += weights_offset + unit / PACK * units * GATES * PACK + unit % PACK;
    last_hidden += last_hidden_offset;

    floats sums[ROWS][GATES];
    EACH_SUM sums[row][gate] = 0.0f;
    for (int previous = slice; previous < units; previous += SLICES)
        EACH_SUM sums[row][gate] += last_hidden[min(first + row, sequences - 1) * units + previous] *
                                    LOAD(float, WIDTH, weights + (previous * GATES + gate) * PACK);
#if SLICES > 1
    local float shares[SLICES][ROWS][GATES][PACK];
    EACH_SUM shares[slice][row][gate][unit % PACK] = sums[row][gate];
    barrier(CLK_LOCAL_MEM_FENCE);
    if (slice > 0) return;
    for (int other = 1; other < SLICES; ++other) EACH_SUM sums[row][gate] += shares[other][row][gate][unit % PACK];
#endif

    const int count = units - unit;
    UNROLL for (int row = 0; row < ROWS; ++row) {
        const int sequence = first + row, place = sequence * units + unit;
        if (sequence >= sequences || count <= 0) continue;
        const float keep = cont[cont_offset + sequence];
        floats gates[GATES];
        UNROLL for (int gate = 0; gate < GATES; ++gate)
            gates[gate] = keep * sums[row][gate] +
                          LOAD_SOME(float, drive + drive_offset + (sequence * GATES + gate) * units + unit, count);
#if GATES > 1
        const floats kept = keep * sigmoid(gates[1]) * LOAD_SOME(float, last_cell + last_cell_offset + place, count);
        const floats state = kept + sigmoid(gates[0]) * tanh(gates[3]);
        STORE_SOME(float, state, cell + cell_offset + place, count);
        STORE_SOME(float, sigmoid(gates[2]) * tanh(state), hidden + hidden_offset + place, count);
#else
        STORE_SOME(float, tanh(gates[0]), hidden + hidden_offset + place, count);
#endif
    }
}
