// Ends a matrix product whose depth was cut: adds the cuts' sums in a fixed order, then the bias and the epilogue.
// A work-item owns four channels of one pixel. Constants: TARGET_TYPE.
#include "convolution_gpu.h"

kernel void add_cuts(TENSOR(const float, sums), int sums_pitch, int cuts, int pixels, Divisor vectors,
                     TENSOR(const float, bias), TENSOR(TARGET_TYPE, target), int target_pitch EPILOGUE_PARAMS) {
    int pixel = get_global_id(0);
    const int channel = 4 * divide_off(&pixel, vectors);
    if (pixel >= pixels) return;
    sums += sums_offset + pixel * sums_pitch + channel;
    float4 sum = LOAD_ALIGNED(float, 4, bias + bias_offset + channel);
    _Pragma("unroll 4") for (int cut = 0; cut < cuts; ++cut)
        sum += LOAD_ALIGNED(float, 4, sums + cut * pixels * sums_pitch);
    target += target_offset;
    STORE_ALIGNED(TARGET_TYPE, 4, EPILOGUE(sum, pixel, channel), target + pixel * target_pitch + channel);
}
