// YOLO's boxes for one grid, as parts of the image's size, each with its likeliest class and that class's score.
// A work-item owns one box. Constants: TYPE, and SOFTMAX, whether classes have a softmax or each a sigmoid.
#define WIDTH 1
#include "vectors.h"

#define VALUE(index) LOAD(TYPE, 1, source + (index) * strides.s1)
#define FIRST_CLASS 5

kernel void yolo_boxes(TENSOR(const TYPE, source), int4 sizes, int4 strides, TENSOR(const float, anchors),
                       int anchor_count, TENSOR(float, scores), int scores_per_image, TENSOR(float, boxes),
                       int values_per_image) {
    const int per_image = sizes.s2 * sizes.s3 * anchor_count, length = sizes.s1 / anchor_count;
    const int image = (int)get_global_id(0) / per_image, box = (int)get_global_id(0) % per_image;
    if (image >= sizes.s0) return;
    const int anchor = box % anchor_count, column = box / anchor_count % sizes.s3, row = box / anchor_count / sizes.s3;
    source += source_offset + image * strides.s0 + anchor * length * strides.s1;
    source += row * strides.s2 + column * strides.s3;

    int best = FIRST_CLASS;
    float largest = VALUE(best), sum = 0.0f;
    for (int i = FIRST_CLASS + 1; i < length; ++i) {
        best = VALUE(i) > largest ? i : best;
        largest = VALUE(i) > largest ? VALUE(i) : largest;
    }
    for (int i = FIRST_CLASS; SOFTMAX && i < length; ++i) sum += exp(VALUE(i) - largest);
    const float likelihood = SOFTMAX ? 1.0f / sum : sigmoid(largest);
    scores[scores_offset + image * scores_per_image + box] = sigmoid(VALUE(4)) * likelihood;

    const float2 grid = (float2)(sizes.s3, sizes.s2), size = LOAD(float, 2, anchors + anchors_offset + 2 * anchor);
    const float2 centre = (float2)(column + sigmoid(VALUE(0)), row + sigmoid(VALUE(1))) / grid;
    const float2 reach = 0.5f * (float2)(exp(VALUE(2)), exp(VALUE(3))) * size / grid;
    boxes += boxes_offset + image * values_per_image + 5 * box;
    STORE(float, 4, (float4)(centre - reach, centre + reach), boxes);
    boxes[4] = best - FIRST_CLASS;
}
