// The most that a device can copy and compute, as yardsticks. Constants: WIDTH, CHAINS, STEPS, RUN, RATE_KERNEL.
#include "vectors.h"

// A work-item owns RUN vectors.
RATE_KERNEL void copy_rate(TENSOR(const float, source), TENSOR(float, target)) {
    for (int at = get_global_id(0) * RUN * WIDTH, end = at + RUN * WIDTH; at < end; at += WIDTH)
        STORE_ALIGNED(float, WIDTH, LOAD_ALIGNED(float, WIDTH, source + at), target + at);
}

// Chains that do not wait for each other keep every multiplier busy.
RATE_KERNEL void multiply_rate(TENSOR(const float, source), TENSOR(float, target)) {
    const floats factor = source[0];
    floats sums[CHAINS], total = 0.0f;
    UNROLL for (int i = 0; i < CHAINS; ++i) sums[i] = LOAD_ALIGNED(float, WIDTH, source + i * WIDTH);
    for (int step = 0; step < STEPS; ++step)
        UNROLL for (int i = 0; i < CHAINS; ++i) sums[i] = sums[i] * factor + factor;
    UNROLL for (int i = 0; i < CHAINS; ++i) total += sums[i];
    target[get_global_id(0)] = sum_of_lanes(total);
}
