// Softmax on a CPU. A work-item owns `count` consecutive lines.
// Constants: those of softmax.h and writer.h, and ROOM, the vectors that a work-item may keep between its passes.
#include "softmax.h"
#include "writer.h"

#define SEGMENT 64  // vectors that are summed apart, so that a long sum loses less

// e^x for x <= 0, within 3e-7, and 0 where that is not a normal float. The built-in is a call on some runtimes.
INLINE floats exponential(floats x) {
    const float magic = 0x1.8p23f + 127.0f;  // adding it leaves the biased, rounded exponent in the low bits
    const floats rounded = x * M_LOG2E_F + magic, twos = rounded - magic;
    const floats r = twos * 2.12194440e-4f + (twos * -0.693359375f + x);  // ln 2 in two parts
    const floats cubic = ((0.00829022937f * r + 0.0418983921f) * r + 0.166676402f) * r + 0.499991447f;  // a minimax fit
    const floats near_one = (cubic * r + 0.999999702f) * r + 1.0f;
    return x < -87.3f ? 0.0f : near_one * as_floats(as_uints(rounded) << 23);
}

// The `count` values at `row`, then -infinity. `readable` values follow in the blob.
INLINE floats load_rest(const global SOURCE_TYPE *row, int count, int readable) {
    if (readable >= WIDTH) return LANE < count ? LOAD(SOURCE_TYPE, WIDTH, row) : -INFINITY;
    FloatLanes lanes = {(floats)-INFINITY};
    for (int lane = 0; lane < count; ++lane) lanes.at[lane] = LOAD(SOURCE_TYPE, 1, row + lane);
    return lanes.all;
}

INLINE float greatest_in_row(const global SOURCE_TYPE *row, int vectors, floats rest) {
    floats most = GREATER(rest, -INFINITY), other = most;
    for (int v = 0; v < vectors; v += 2) {
        const floats a = LOAD(SOURCE_TYPE, WIDTH, row + v * WIDTH);
        const floats b = LOAD(SOURCE_TYPE, WIDTH, row + LESSER(v + 1, vectors - 1) * WIDTH);
        most = GREATER(a, most);
        other = GREATER(b, other);
    }
    return greatest_lane(GREATER(most, other));
}

// For lines whose values are adjacent, in an INNER of 1. What does not fit in the room is computed twice.
CPU_KERNEL void softmax_rows(SOFTMAX_ARGUMENTS, int count, int past_cache) {
    const int first = get_global_id(0) * count, vectors = (LENGTH - 1) / WIDTH, whole = vectors * WIDTH;
    floats kept[ROOM], room[WRITER_ROOM];
    Writer writer = open_writer(room, target + target_offset + first * LENGTH, sizeof(TARGET_TYPE), past_cache);
    for (int line = first; line < LESSER(first + count, LINES); ++line) {
        const global SOURCE_TYPE *row = source + source_offset + line * strides.s0;
        const floats rest = load_rest(row + whole, LENGTH - whole, (LINES - 1 - line) * strides.s0 + LENGTH - whole);
        const float most = greatest_in_row(row, vectors, rest);
        const floats rest_power = exponential(rest - most);
        floats sums = rest_power;
        for (int start = 0; start < vectors; start += SEGMENT) {
            floats part = 0.0f;
            for (int v = start; v < LESSER(start + SEGMENT, vectors); ++v) {
                PREFETCH(row + strides.s0 + v * WIDTH);
                const floats shifted = LOAD(SOURCE_TYPE, WIDTH, row + v * WIDTH) - most, power = exponential(shifted);
                if (v < ROOM) kept[v] = KEPT(shifted, power);
                part += power;
            }
            sums += part;
        }
        const float factor = FACTOR(sum_of_lanes(sums));
        for (int v = 0; v < LESSER(vectors, ROOM); ++v) write_lanes(&writer, FINISH(kept[v], factor), WIDTH);
        for (int v = ROOM; v < vectors; ++v) {
            const floats shifted = LOAD(SOURCE_TYPE, WIDTH, row + v * WIDTH) - most;
            write_lanes(&writer, FINISH(KEPT(shifted, exponential(shifted)), factor), WIDTH);
        }
        write_lanes(&writer, FINISH(KEPT(rest - most, rest_power), factor), LENGTH - whole);
    }
    close_writer(&writer);
}

// For an INNER of at least WIDTH, whose lines lie side by side. A work-item owns `count` vectors of lines, for which
// LENGTH + 2 rows fit in the room. The last vector may overlap the one before, so a work-item owns both.
CPU_KERNEL void softmax_columns(SOFTMAX_ARGUMENTS, int count, int past_cache) {
    const int strips = CEIL_DIV(INNER / WIDTH, count - 1), image = get_global_id(0) / strips;
    const int strip = get_global_id(0) % strips, start = strip * (count - 1) * WIDTH, last = INNER - WIDTH - start;
    const int vectors = strip == strips - 1 ? CEIL_DIV(INNER - start, WIDTH) : count - 1;
    source += source_offset + image * strides.s0 + start;
    target += target_offset + image * LENGTH * INNER + start;
    floats room[ROOM], *most = room, *sums = most + vectors, *kept = sums + vectors;
    for (int v = 0; v < vectors; ++v) most[v] = -INFINITY, sums[v] = 0.0f;
    for (int i = 0; i < LENGTH; ++i) {
        for (int v = 0; v < vectors; ++v) {
            PREFETCH(source + (i + 1) * STEP + v * WIDTH);
            const floats value = LOAD(SOURCE_TYPE, WIDTH, source + i * STEP + LESSER(v * WIDTH, last));
            kept[i * vectors + v] = value;
            most[v] = GREATER(value, most[v]);
        }
    }
    for (int i = 0; i < LENGTH; ++i) {
        for (int v = 0; v < vectors; ++v) {
            const floats shifted = kept[i * vectors + v] - most[v], power = exponential(shifted);
            kept[i * vectors + v] = KEPT(shifted, power);
            sums[v] += power;
        }
    }
    for (int v = 0; v < vectors; ++v) sums[v] = FACTOR(sums[v]);
    for (int i = 0; i < LENGTH; ++i) {
        global TARGET_TYPE *row = target + i * INNER;
        if (past_cache && sizeof(TARGET_TYPE) == 4 && INNER % WIDTH == 0 && (size_t)row % sizeof(floats) == 0)
            for (int v = 0; v < vectors; ++v)
                STORE_PAST_CACHE(FINISH(kept[i * vectors + v], sums[v]), (global floats *)row + v);
        else
            for (int v = 0; v < vectors; ++v)
                STORE(TARGET_TYPE, WIDTH, FINISH(kept[i * vectors + v], sums[v]), row + LESSER(v * WIDTH, last));
    }
}

INLINE floats gather(const global SOURCE_TYPE *source, const IntLanes *offsets) {
    FloatLanes lanes;
    UNROLL for (int lane = 0; lane < WIDTH; ++lane) lanes.at[lane] = LOAD(SOURCE_TYPE, 1, source + offsets->at[lane]);
    return lanes.all;
}

// For any strides: each lane follows one line. Surplus lanes repeat the last line.
CPU_KERNEL void softmax_gathered(SOFTMAX_ARGUMENTS, int count, int past_cache) {
    const int first = get_global_id(0) * count, end = LESSER(first + count, LINES);
    source += source_offset, target += target_offset;
    int image = first / INNER, place = first % INNER;
    floats kept[ROOM];
    for (int line = first; line < end; line += WIDTH) {
        IntLanes from, to;
        for (int lane = 0; lane < WIDTH; ++lane) {
            from.at[lane] = image * strides.s0 + place * strides.s2;
            to.at[lane] = image * LENGTH * INNER + place;
            if (line + lane + 1 < end && ++place == INNER) place = 0, ++image;
        }
        floats most = -INFINITY, sum = 0.0f, lost = 0.0f;
        for (int i = 0; i < LENGTH; ++i) {
            const floats value = gather(source + i * STEP, &from);
            if (i < ROOM) kept[i] = value;
            most = GREATER(value, most);
        }
        for (int i = 0; i < LENGTH; ++i) {  // Kahan's sum
            const floats shifted = (i < ROOM ? kept[i] : gather(source + i * STEP, &from)) - most;
            const floats power = exponential(shifted), term = power - lost, before = sum;
            if (i < ROOM) kept[i] = KEPT(shifted, power);
            sum += term;
            lost = (sum - before) - term;
        }
        const floats factor = FACTOR(sum);
        const bool adjacent = to.at[WIDTH - 1] - to.at[0] == WIDTH - 1 && line + WIDTH <= end;
        for (int i = 0; i < LENGTH; ++i) {
            const floats shifted = i < ROOM ? 0.0f : gather(source + i * STEP, &from) - most;
            const FloatLanes result = {FINISH(i < ROOM ? kept[i] : KEPT(shifted, exponential(shifted)), factor)};
            if (adjacent) STORE(TARGET_TYPE, WIDTH, result.all, target + i * INNER + to.at[0]);
            else UNROLL for (int lane = 0; lane < WIDTH; ++lane)
                STORE(TARGET_TYPE, 1, result.at[lane], target + i * INNER + to.at[lane]);
        }
    }
}
