// Convolution for GPUs whose sub-groups pass values faster than local memory does.
// A work-group of LANES items owns PIXELS pixels, and each item WIDTH channels of them. An item loads one input channel
// of each pixel, and gets the other channels of the step from its neighbours.
// Weights are packed as block x tap x inputs, in whole steps, x (LANES * WIDTH).
// Constants: LANES; PIXELS; SOURCE_TYPE, TARGET_TYPE; and HALVES, whether a step is summed in half precision.
#include "convolution_gpu.h"

#define STEP 16  // no sub-group may be smaller
#define EACH_PIXEL(p) UNROLL for (int p = 0; p < PIXELS; ++p)

#ifdef cl_intel_required_subgroup_size
#define ONE_SUB_GROUP __attribute__((intel_reqd_sub_group_size(LANES)))
#else
#define ONE_SUB_GROUP
#endif

#if HALVES
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
typedef half Value;
typedef PASTE(half, WIDTH) Values;
#define READ(pointer) (*(pointer))
#else
typedef float Value;
typedef VECTOR(WIDTH) Values;
#define READ(pointer) LOAD(SOURCE_TYPE, 1, pointer)
#endif

// Only a step's sums are halves, since a longer run of them would round too much.
INLINE void add_step(VECTOR(WIDTH) sums[PIXELS], const Value inputs[PIXELS], const global Values *weights) {
#if HALVES
    Values part[PIXELS];
    EACH_PIXEL(p) part[p] = 0;
#else
    Values *part = sums;
#endif
    UNROLL for (int lane = 0; lane < STEP; ++lane) {
        const Values factors = weights[lane * LANES];
        EACH_PIXEL(p) part[p] = fma((Values)sub_group_broadcast(inputs[p], lane), factors, part[p]);
    }
    if (HALVES) EACH_PIXEL(p) sums[p] += PASTE(convert_float, WIDTH)(part[p]);
}

kernel __attribute__((reqd_work_group_size(LANES, 1, 1))) ONE_SUB_GROUP void shuffles(
    TENSOR(const SOURCE_TYPE, source), int source_pitch, int2 source_size, int depth, TENSOR(const Values, weights),
    TENSOR(const float, bias), TENSOR(TARGET_TYPE, target), int target_pitch, int pixels, int outputs, Divisor blocks,
    Divisor width, Divisor height, int2 window, int2 stride, int2 pad, int2 dilation EPILOGUE_PARAMS) {
    int run = get_group_id(0);
    const int block = divide_off(&run, blocks), channel = (block * LANES + (int)get_local_id(0)) * WIDTH;
    const int own_input = get_sub_group_local_id() % STEP;
    weights += (size_t)block * window.s0 * window.s1 * CEIL_DIV(depth, STEP) * STEP * LANES + get_local_id(0);

    int images[PIXELS], tops[PIXELS], lefts[PIXELS];
    VECTOR(WIDTH) sums[PIXELS];
    EACH_PIXEL(p) {
        images[p] = min(run * PIXELS + p, pixels - 1);
        lefts[p] = divide_off(&images[p], width) * stride.s1 - pad.s1;
        tops[p] = divide_off(&images[p], height) * stride.s0 - pad.s0;
        sums[p] = LOAD_ALIGNED(float, WIDTH, bias + channel);
    }

    for (int tap_y = 0; tap_y < window.s0; ++tap_y)
        for (int tap_x = 0; tap_x < window.s1; ++tap_x) {
            int places[PIXELS];
            EACH_PIXEL(p) {
                const int y = tops[p] + tap_y * dilation.s0, x = lefts[p] + tap_x * dilation.s1;
                const uint cell = ((uint)images[p] * source_size.s0 + y) * source_size.s1 + x;
                places[p] = is_inside(y, x, source_size) ? source_offset + cell * source_pitch : -1;
            }
            _Pragma("nounroll") for (int first = 0; first < depth; first += STEP, weights += STEP * LANES) {
                const int input = first + own_input;
                Value inputs[PIXELS];
                EACH_PIXEL(p) inputs[p] = places[p] >= 0 && input < depth ? READ(source + (places[p] + input)) : 0;
                add_step(sums, inputs, weights);
            }
        }

    EACH_PIXEL(p) {
        const int pixel = run * PIXELS + p;
        global TARGET_TYPE *place = target + target_offset + channel;
        if (pixel < pixels && channel < outputs)
            STORE_ALIGNED(TARGET_TYPE, WIDTH, EPILOGUE(sums[p], pixel, channel), place + pixel * target_pitch);
    }
}
