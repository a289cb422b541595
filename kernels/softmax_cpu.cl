// Softmax on a CPU. A work-item owns `count` consecutive lines.
// Constants: those of softmax.h and writer.h, and
// ROOM, the vectors that a work-item may keep between its passes, a multiple of SEGMENT.
#include "softmax.h"
#define TYPE SOURCE_TYPE
#include "transpose.h"
#include "writer.h"

#define SEGMENT 64  // vectors that are summed apart, so that a long sum loses less
#define SHORT_ROW 128
#define CLOSE_ROW 2048  // a row, its powers and the next row then fit in the first-level cache

// e^x for x <= 0, within 3e-7, and 0 where that is not a normal float. The built-in is a call on some runtimes.
INLINE floats exponential(floats x) {
    const float magic = 0x1.8p23f + 127.0f;  // adding it leaves the biased, rounded exponent in the low bits
    const floats rounded = x * M_LOG2E_F + magic, twos = rounded - magic;
    const floats r = twos * 2.12194440e-4f + (twos * -0.693359375f + x);  // ln 2 in two parts
    const floats cubic = ((0.00829022937f * r + 0.0418983921f) * r + 0.166676402f) * r + 0.499991447f;  // a minimax fit
    const floats near_one = (cubic * r + 0.999999702f) * r + 1.0f;
    return x < -87.3f ? 0.0f : near_one * as_floats(as_uints(rounded) << 23);
}

INLINE float greatest_in_row(const global SOURCE_TYPE *row, int vectors, floats head) {
    floats most = GREATER(head, -INFINITY), other = most;
    for (int v = 0; v < vectors; v += 2) {
        const floats a = LOAD(SOURCE_TYPE, WIDTH, row + v * WIDTH);
        const floats b = LOAD(SOURCE_TYPE, WIDTH, row + LESSER(v + 1, vectors - 1) * WIDTH);
        most = GREATER(a, most);
        other = GREATER(b, other);
    }
    return greatest_lane(GREATER(most, other));
}

// Sums the powers of a row's vectors, keeps the first ROOM, and fetches the row that is `ahead`. With a `writer`, what
// was kept of the row before is finished by `factor` and written meanwhile, so that memory is never idle.
INLINE floats raise_row(const global SOURCE_TYPE *row, int vectors, float most, floats *kept, int ahead, Writer *writer,
                        float factor, floats *ties) {
    floats sums = 0.0f;
    for (int start = 0; start < vectors; start += SEGMENT) {
        floats part = 0.0f, *segment = kept + LESSER(start, ROOM);
        const int count = LESSER(vectors - start, SEGMENT);
        for (int v = 0; v < count; ++v, row += WIDTH) {
            if (vectors * WIDTH <= CLOSE_ROW) PREFETCH_CLOSE(row + ahead);
            else PREFETCH(row + ahead);
            const floats shifted = SHIFTED(LOAD(SOURCE_TYPE, WIDTH, row), most), power = exponential(shifted);
            if (writer) write_lanes(writer, FINISH(segment[v], factor), WIDTH);
            segment[v] = KEPT(shifted, power);
            part += TERM(shifted, power);
            *ties += TIE(shifted);
        }
        sums += part;
    }
    return sums;
}

// For lines that are rows of at least WIDTH values: a head of up to WIDTH, then whole vectors.
// What does not fit in the room is computed twice.
CPU_KERNEL void softmax_rows(SOFTMAX_ARGUMENTS, int count, int past_cache) {
    const int first = get_global_id(0) * count, vectors = (LENGTH - 1) / WIDTH, in_head = LENGTH - vectors * WIDTH;
    const bool is_buffered = past_cache || vectors > ROOM;
    source += source_offset, target += target_offset;
    floats kept[ROOM + SEGMENT], room[WRITER_ROOM];
    Writer writer = open_writer(room, target + first * LENGTH, sizeof(TARGET_TYPE), past_cache);
    const int end = LESSER(first + count, LINES);
    const bool defers = past_cache && vectors <= ROOM;
    float factor = 0.0f;
    for (int line = first; line < end; ++line) {
        const global SOURCE_TYPE *row = source + line * strides.s0 + in_head;
        const floats head = LOAD(SOURCE_TYPE, WIDTH, row - in_head);
        const float most = greatest_in_row(row, vectors, head);
        const floats lead = SHIFTED(head, most), power = exponential(lead);
        floats ties = LANE < in_head ? (floats)TIE(lead) : 0.0f;
        const floats sums = defers && line > first
                                ? raise_row(row, vectors, most, kept, strides.s0, &writer, factor, &ties)
                                : raise_row(row, vectors, most, kept, strides.s0, 0, 0.0f, &ties);
        factor = FACTOR(sum_of_lanes(sums + (LANE < in_head ? TERM(lead, power) : 0.0f)), sum_of_lanes(ties));
        const floats head_result = FINISH(KEPT(lead, power), factor);
        if (!is_buffered) {
            global TARGET_TYPE *results = target + line * LENGTH + in_head;
            STORE(TARGET_TYPE, WIDTH, head_result, results - in_head);
            for (int v = 0; v < vectors; ++v) STORE(TARGET_TYPE, WIDTH, FINISH(kept[v], factor), results + v * WIDTH);
            continue;
        }
        write_lanes(&writer, head_result, in_head);
        if (defers && line + 1 < end) continue;
        for (int v = 0; v < LESSER(vectors, ROOM); ++v) write_lanes(&writer, FINISH(kept[v], factor), WIDTH);
        for (int v = ROOM; v < vectors; ++v) {
            const floats shifted = SHIFTED(LOAD(SOURCE_TYPE, WIDTH, row + v * WIDTH), most);
            write_lanes(&writer, FINISH(KEPT(shifted, exponential(shifted)), factor), WIDTH);
        }
    }
    close_writer(&writer);
}

// For an INNER of at least WIDTH, whose lines lie side by side. A work-item owns `count` vectors of lines, for which
// LENGTH + 2 + LOG rows fit in the room. The last vector may overlap the one before, so a work-item owns both.
CPU_KERNEL void softmax_columns(SOFTMAX_ARGUMENTS, int count, int past_cache) {
    const int strips = CEIL_DIV(INNER / WIDTH, count - 1), image = get_global_id(0) / strips;
    const int strip = get_global_id(0) % strips, start = strip * (count - 1) * WIDTH, last = INNER - WIDTH - start;
    const int vectors = strip == strips - 1 ? CEIL_DIV(INNER - start, WIDTH) : count - 1;
    source += source_offset + image * strides.s0 + start;
    target += target_offset + image * LENGTH * INNER + start;
    floats room[ROOM], *most = room, *sums = most + vectors, *ties = sums + LOG * vectors, *kept = ties + vectors;
    for (int v = 0; v < vectors; ++v) most[v] = -INFINITY, sums[v] = ties[v] = 0.0f;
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
            PREFETCH(source + i * STEP + (vectors + v) * WIDTH);  // the next strip, while memory would be idle
            const floats shifted = SHIFTED(kept[i * vectors + v], most[v]), power = exponential(shifted);
            kept[i * vectors + v] = KEPT(shifted, power);
            sums[v] += TERM(shifted, power);
            if (LOG) ties[v] += TIE(shifted);
        }
    }
    for (int v = 0; v < vectors; ++v) sums[v] = FACTOR(sums[v], ties[v]);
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

// Turns `length` vectors, with a line in each lane, into their results.
INLINE void softmax_lanes(floats *values, int length) {
    floats most = -INFINITY, sum = 0.0f, ties = 0.0f;
    for (int i = 0; i < length; ++i) most = GREATER(values[i], most);
    for (int start = 0; start < length; start += SEGMENT) {
        floats part = 0.0f;
        for (int i = start; i < LESSER(start + SEGMENT, length); ++i) {
            const floats shifted = SHIFTED(values[i], most), power = exponential(shifted);
            values[i] = KEPT(shifted, power);
            part += TERM(shifted, power);
            ties += TIE(shifted);
        }
        sum += part;
    }
    const floats factor = FACTOR(sum, ties);
    for (int i = 0; i < length; ++i) values[i] = FINISH(values[i], factor);
}

// Loads WIDTH lines that begin `apart` elements from each other. `readable` elements follow `source` in the blob.
INLINE void load_even_lines(floats *values, const global SOURCE_TYPE *source, int apart, int length, int step,
                            int readable) {
    if (apart == 1) {
        for (int i = 0; i < length; ++i) values[i] = LOAD(SOURCE_TYPE, WIDTH, source + i * step);
    } else if (step == 1 && length == 2 && apart == 2) {
        const floats a = LOAD(SOURCE_TYPE, WIDTH, source), b = LOAD(SOURCE_TYPE, WIDTH, source + WIDTH);
        values[0] = EVENS(a, b), values[1] = ODDS(a, b);
    } else if (step == 1 && length > 2 && (WIDTH - 1) * apart + length + WIDTH <= readable) {
        for (int i = 0; i < length; i += WIDTH) load_transposed(values + i, source + i, apart);
    } else {
        for (int i = 0; i < length; ++i) {
            FloatLanes lanes;
            UNROLL for (int lane = 0; lane < WIDTH; ++lane)
                lanes.at[lane] = LOAD(SOURCE_TYPE, 1, source + i * step + (size_t)lane * apart);
            values[i] = lanes.all;
        }
    }
}

// Stores WIDTH rows, one after another.
INLINE void store_rows(const floats *values, int length, global TARGET_TYPE *target) {
    floats rows[SHORT_ROW + WIDTH];
    if (length == 2) {
        UNROLL for (int i = 0; i < 2; ++i) {
            rows[i].even = i ? values[0].hi : values[0].lo;
            rows[i].odd = i ? values[1].hi : values[1].lo;
        }
    } else {
        lanes_to_rows(values, length, rows);
    }
    for (int i = 0; i < length; ++i) STORE(TARGET_TYPE, WIDTH, rows[i], target + i * WIDTH);
}

// For lines with any strides that fit in the room. Each lane follows one line.
CPU_KERNEL void softmax_gathered(SOFTMAX_ARGUMENTS, int count, int past_cache) {
    const int first = get_global_id(0) * count, end = LESSER(first + count, LINES);
    const int source_end = SOURCE_OF(LINES - 1) + LENGTH;
    source += source_offset, target += target_offset;
    floats values[ROOM + WIDTH];
    for (int line = first; line < end; line += WIDTH) {
        const int lanes = LESSER(end - line, WIDTH), from = SOURCE_OF(line), to = TARGET_OF(line);
        const bool are_rows = INNER == 1 && LENGTH <= SHORT_ROW;
        if (lanes == WIDTH && (are_rows || line % INNER + WIDTH <= INNER)) {
            load_even_lines(values, source + from, are_rows ? strides.s0 : strides.s2, LENGTH, STEP, source_end - from);
            softmax_lanes(values, LENGTH);
            if (are_rows) store_rows(values, LENGTH, target + to);
            else for (int i = 0; i < LENGTH; ++i) STORE(TARGET_TYPE, WIDTH, values[i], target + to + i * INNER);
            continue;
        }
        int sources[WIDTH], targets[WIDTH];
        for (int lane = 0; lane < WIDTH; ++lane) {
            const int own = line + LESSER(lane, lanes - 1);  // surplus lanes repeat the last line
            sources[lane] = SOURCE_OF(own), targets[lane] = TARGET_OF(own);
        }
        for (int i = 0; i < LENGTH; ++i)
            UNROLL for (int lane = 0; lane < WIDTH; ++lane)
                ((float *)(values + i))[lane] = LOAD(SOURCE_TYPE, 1, source + sources[lane] + i * STEP);
        softmax_lanes(values, LENGTH);
        for (int i = 0; i < LENGTH; ++i)
            UNROLL for (int lane = 0; lane < WIDTH; ++lane)
                STORE(TARGET_TYPE, 1, ((float *)(values + i))[lane], target + targets[lane] + i * INNER);
    }
}
