// Arithmetic on positions in tensors.
#ifndef INDICES_H
#define INDICES_H
#include "common.h"

// The last digit of `*number` in base `size`, leaving the other digits in `*number`. An absent axis costs no division.
INLINE int take_digit(uint *number, uint size) {
    if (size == 1) return 0;
    const uint whole = *number;
    *number = whole / size;
    return whole - *number * size;
}

// The input position that a convolution's `tap` connects to `output`. It may lie outside, and is -1 if there is none.
INLINE int input_position(bool transposed, int output, int tap, int stride, int pad, int dilation) {
    if (!transposed) return output * stride - pad + tap * dilation;
    const int spread = output + pad - tap * dilation;
    return spread % stride ? -1 : spread / stride;
}

#endif
