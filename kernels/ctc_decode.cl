// Greedy CTC decoding: the likeliest class of each step, less blanks and, if `merge`, repeats. -1 fills the rest.
// `scores` is steps x sequences x classes. A sequence ends before its first later step whose `going` is 0.
// A work-item owns one sequence. There are no constants.
#include "common.h"

kernel void ctc_decode(int steps, int sequences, int classes, int blank, int merge, TENSOR(const float, scores),
                       TENSOR(const float, going), TENSOR(float, labels), TENSOR(float, costs)) {
    const int sequence = get_global_id(0);
    if (sequence >= sequences) return;
    labels += labels_offset + sequence * steps;
    int length = 0, previous = -1;
    float cost = 0.0f;
    for (int step = 0; step < steps && (step == 0 || going[going_offset + step * sequences + sequence]); ++step) {
        const global float *row = scores + scores_offset + (step * sequences + sequence) * classes;
        int best = 0;
        float largest = row[0];
        for (int c = 1; c < classes; ++c) {
            best = row[c] > largest ? c : best;
            largest = row[c] > largest ? row[c] : largest;
        }
        cost -= largest;
        if (best != blank && !(merge && best == previous)) labels[length++] = best;
        previous = best;
    }
    while (length < steps) labels[length++] = -1.0f;
    costs[costs_offset + sequence] = cost;
}
