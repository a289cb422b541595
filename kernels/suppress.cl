// Non-maximum suppression. For each image and class: of the `most_ranked` best scores above `least_score`, best first
// and the lower index first among equals, keeps each box that no kept one overlaps by more than the threshold.
// A box is x1, y1, x2, y2 and any further values. Writes `most_kept` rows of a score and a box; the spare ones are NaN.
//
// A work-group owns one image and class. It never sorts the whole list: it takes the best BATCH candidates that are
// left, ranks and thins them out, and stops when it has enough. Each of its GROUP items takes WIDTH at a time.
// `pixel` is 1 if both corners count as inside a box, otherwise 0. Constants: GROUP, WIDTH, BATCH, and
// IN_WORDS, which needs a GROUP of BATCH and a threshold that never changes.
#include "ranking.h"

#if WIDTH == 1
typedef ulong Keys;
typedef long Counts;
#else
typedef PASTE(ulong, WIDTH) Keys;
typedef PASTE(long, WIDTH) Counts;
#endif
typedef VECTOR(WIDTH) Floats;

#define IN_FLIGHT 8
#define WORD 32
#define FOR_VECTORS(v, first, end) FOR_EACH(v, (first) / WIDTH, CEIL_DIV(end, WIDTH))

// Candidates in order of rank.
typedef struct {
    Keys unranked[BATCH / WIDTH];
    Floats x1[BATCH / WIDTH], y1[BATCH / WIDTH], x2[BATCH / WIDTH], y2[BATCH / WIDTH];
    Floats overlap[BATCH / WIDTH];  // the largest with any kept box
    int index[BATCH], kept[BATCH], counter;
    uint rivals[IN_WORDS ? BATCH : 1];
} Batch;
#define AT(vectors, i) ((SHARED float *)(vectors))[i]

// Keys differ from each other, are never 0, and are larger for better candidates.
INLINE ulong key_of(float score, int index) { return upsample(in_order(score), ~(uint)index); }

// From a sum of comparisons, which are 1 if true for scalars and -1 for vectors.
INLINE int true_count(Counts counts) {
    const union { Counts all; long lane[WIDTH]; } lanes = {counts};
    long sum = 0;
    UNROLL for (int i = 0; i < WIDTH; ++i) sum += lanes.lane[i];
    return WIDTH == 1 ? sum : -sum;
}

// The counter's value once every item has added to it. It is 0 again afterwards.
INLINE int take_count(SHARED int *counter) {
    SYNC();
    const int count = *counter;
    SYNC();
    if (ITEM == 0) *counter = 0;
    SYNC();
    return count;
}

INLINE int list_candidates(const global float *scores, int step, int count, float least_score, global ulong *keys,
                           SHARED int *counter) {
#if GROUP == 1
    int listed = 0;
    for (int i = 0; i < count; ++i) {  // without a branch, which would be unpredictable
        const float score = scores[i * step];
        keys[listed] = key_of(score, i);
        listed += score > least_score;
    }
#else
    for (int first = ITEM; first < count; first += IN_FLIGHT * GROUP) {
        float own[IN_FLIGHT];
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i) own[i] = scores[min(first + i * GROUP, count - 1) * step];
        UNROLL for (int i = 0; i < IN_FLIGHT; ++i)
            if (first + i * GROUP < count && own[i] > least_score)
                keys[CLAIM(counter)] = key_of(own[i], first + i * GROUP);
    }
    const int listed = take_count(counter);
#endif
    FOR_EACH(i, listed, CEIL_DIV(listed, WIDTH) * WIDTH) keys[i] = 0;
    SYNC();
    return listed;
}

// By bisection, a bound below `taken_from` that `fewest` to `most` keys reach, the ones already taken included.
INLINE ulong next_bound(const global ulong *keys, int listed, ulong taken_from, int fewest, int most,
                        SHARED int *counter) {
    ulong too_low = 0, too_high = taken_from, bound = 1;
    for (int count = listed; count < fewest || count > most;) {
        too_low = count > most ? bound : too_low;
        too_high = count > most ? too_high : bound;
        bound = too_low + (too_high - too_low) / 2;
        Counts counts = 0;
        FOR_VECTORS(v, 0, listed) counts += ((const global Keys *)keys)[v] >= bound;
#if GROUP == 1
        count = true_count(counts);
#else
        atomic_add(counter, true_count(counts));
        count = take_count(counter);
#endif
    }
    return bound;
}

// Fills the batch with the candidates whose keys lie in [bound, taken_from), and returns their number.
INLINE int fill_batch(SHARED Batch *batch, const global ulong *keys, int listed, ulong bound, ulong taken_from,
                      const global float *boxes, int box_size) {
    SHARED ulong *unranked = (SHARED ulong *)batch->unranked;
    FOR_EACH(i, 0, listed) {
        if (keys[i] - bound < taken_from - bound) unranked[CLAIM(&batch->counter)] = keys[i];
    }
    const int size = take_count(&batch->counter);
    FOR_EACH(i, size, CEIL_DIV(size, WIDTH) * WIDTH) {
        unranked[i] = 0;
        AT(batch->x1, i) = AT(batch->y1, i) = AT(batch->x2, i) = AT(batch->y2, i) = AT(batch->overlap, i) = 0.0f;
    }
    SYNC();
    FOR_EACH(i, 0, size) {
        Counts better = 0;
        for (int v = 0; v < CEIL_DIV(size, WIDTH); ++v) better += batch->unranked[v] >= unranked[i];
        const int rank = true_count(better) - 1, index = ~(uint)unranked[i];
        const float4 box = LOAD(float, 4, boxes + box_size * index);
        batch->index[rank] = index;
        AT(batch->x1, rank) = box.s0;
        AT(batch->y1, rank) = box.s1;
        AT(batch->x2, rank) = box.s2;
        AT(batch->y2, rank) = box.s3;
        AT(batch->overlap, rank) = 0.0f;
    }
    SYNC();
    return size;
}

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SMALLER(a, b) ((a) < (b) ? (a) : (b))

INLINE float4 box_at(const SHARED Batch *batch, int at) {
    return (float4)(AT(batch->x1, at), AT(batch->y1, at), AT(batch->x2, at), AT(batch->y2, at));
}

// The intersection over union of one vector of candidates with a box.
INLINE Floats overlap_with(const SHARED Batch *batch, int v, float4 kept, float pixel) {
    const Floats x1 = batch->x1[v], y1 = batch->y1[v], x2 = batch->x2[v], y2 = batch->y2[v];
    const Floats width = SMALLER(x2, (Floats)kept.s2) - LARGER(x1, (Floats)kept.s0) + pixel;
    const Floats height = SMALLER(y2, (Floats)kept.s3) - LARGER(y1, (Floats)kept.s1) + pixel;
    const float kept_area = (kept.s2 - kept.s0 + pixel) * (kept.s3 - kept.s1 + pixel);
    const Floats common = width * height, area = (x2 - x1 + pixel) * (y2 - y1 + pixel);
    return SMALLER(width, height) > 0.0f ? common / (area + kept_area - common) : (Floats)0.0f;
}

INLINE void compare(SHARED Batch *batch, int v, float4 kept, float pixel) {
    const Floats overlap = overlap_with(batch, v, kept, pixel);
    batch->overlap[v] = LARGER(overlap, batch->overlap[v]);
}

// Lists up to `room` of the batch's candidates in `kept`, and gives their number.
#if IN_WORDS
// An item owns a candidate. Its rivals are the better ones of a WORD that it overlaps too much, or all if it is out.
INLINE int thin_out(SHARED Batch *batch, int size, int room, float *threshold, float eta, float pixel) {
    bool is_out = ITEM >= size || batch->overlap[ITEM] > *threshold;
    int kept = 0;
    for (int first = 0; first < size; first += WORD) {
        const uint place = ITEM - first;
        uint rivals = 0, winners = 0;
        _Pragma("unroll 4") for (int bit = 0; bit < (is_out ? 0 : min(ITEM - first, WORD)); ++bit)
            rivals |= (uint)(overlap_with(batch, ITEM, box_at(batch, first + bit), pixel) > *threshold) << bit;
        if (place < WORD) batch->rivals[ITEM] = is_out ? UINT_MAX : rivals;
        SYNC();
        UNROLL for (int bit = 0; bit < WORD; ++bit)
            winners |= batch->rivals[first + bit] & (winners | 1u << bit) ? 0 : 1u << bit;
        if (place < WORD && winners >> place & 1)
            batch->kept[kept + popcount(winners & ((1u << place) - 1))] = batch->index[ITEM];
        is_out |= (rivals & winners) != 0;
        kept += popcount(winners);
    }
    SYNC();
    return min(kept, room);
}
#else
INLINE int thin_out(SHARED Batch *batch, int size, int room, float *threshold, float eta, float pixel) {
    int kept = 0;
    for (int next = 0; next < size && kept < room; ++next) {
        while (next < size && AT(batch->overlap, next) > *threshold) ++next;
        const bool found = next < size;
        const int at = min(next, size - 1);
        const float4 box = box_at(batch, at);
        if (found && ITEM == 0) batch->kept[kept] = batch->index[at];
        FOR_VECTORS(v, next + 1, size) compare(batch, v, box, pixel);
        kept += found;
        *threshold *= found && *threshold > 0.5f ? eta : 1.0f;
        SYNC();
    }
    return kept;
}
#endif

RANKING_KERNEL
void suppress(TENSOR(const float, scores), int count, int classes, TENSOR(const float, boxes), int box_sets,
              int box_size, global float *target, int target_offset, int most_kept, global ulong *keys,
              int keys_offset, int keys_per_list, int skipped_class, int most_ranked, float least_score,
              float threshold, float eta, float pixel) {
    const int list = get_group_id(0), image = list / classes, label = list % classes, row = 1 + box_size;
    scores += scores_offset + image * count * classes + label;
    boxes += boxes_offset + (box_sets > 1 ? list : image) * count * box_size;
    target += target_offset + list * most_kept * row;
    keys += list * keys_per_list;
    count = label == skipped_class ? 0 : count;

    SHARED Batch batch;
    if (ITEM == 0) batch.counter = 0;
    SYNC();
    const int listed = list_candidates(scores, classes, count, least_score, keys, &batch.counter);
    const int end = min(listed, most_ranked);
    int taken = 0, kept = 0;
    ulong taken_from = ULONG_MAX;
    while (taken < end && kept < most_kept) {
        // Any size from half the room upwards will do, which makes the bisection short.
        const int wanted = min(end - taken, BATCH / 2), room = min(BATCH, 2 * wanted);
        const ulong bound = next_bound(keys, listed, taken_from, taken + wanted, taken + room, &batch.counter);
        const int size = min(fill_batch(&batch, keys, listed, bound, taken_from, boxes, box_size), end - taken);
        for (int k = 0; k < kept; ++k) {
            const float4 box = LOAD(float, 4, target + k * row + 1);
            FOR_VECTORS(v, 0, size) compare(&batch, v, box, pixel);
        }
        SYNC();
        const int kept_before = kept;
        kept += thin_out(&batch, size, most_kept - kept, &threshold, eta, pixel);
        FOR_EACH(k, kept_before, kept) {
            const int index = batch.kept[k - kept_before];
            target[k * row] = scores[index * classes];
            for (int i = 0; i < box_size; ++i) target[k * row + 1 + i] = boxes[index * box_size + i];
        }
        taken += size;
        taken_from = bound;
    }
    FOR_EACH(i, kept * row, most_kept * row) target[i] = NAN;
}
