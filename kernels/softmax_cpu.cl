// Softmax on a CPU. A work-item owns `count` consecutive lines.
// Constants: those of softmax.h and writer.h; KERNEL, the one to build; PAIRS, whether lines have two values; and
// ROOM, the vectors that a work-item may keep between its passes, a multiple of SEGMENT.
#include "softmax.h"
#define TYPE SOURCE_TYPE
#include "transpose.h"
#include "writer.h"

#define SOFTMAX_ROWS 0
#define SOFTMAX_COLUMNS 1
#define SOFTMAX_GATHERED 2

#define SEGMENT 64  // vectors that are summed apart, so that a long sum loses less
#define SHORT_ROW 128
#define CLOSE_ROW 2048  // a row, its powers and the next row then fit in the first-level cache

#define TOGETHER 4  // exponentials whose steps take turns, since one is too long a chain for a processor to overlap
#define EACH_OF(count) UNROLL for (int i = 0; i < (count); ++i)

// e^x for x <= 0, within 3e-7 + 2e-8 |x| of its size, and 0 below -87.7. The built-in is a call on some runtimes.
INLINE void exponentials(const floats *x, floats *powers, int count) {
    const float magic = 0x1.8p23f + 127.0f;  // adding it leaves the biased, rounded exponent in the low bits
    const float minimax[] = {0.00967151299f, 0.0555073358f, 0.240222424f, 0.693147004f, 1.0f};
    floats rest[TOGETHER], rounded[TOGETHER];
    EACH_OF(count) rest[i] = GREATER(-88.0f, x[i]);
    EACH_OF(count) rounded[i] = rest[i] * M_LOG2E_F + magic;
    EACH_OF(count) rest[i] = rest[i] * M_LOG2E_F + (magic - rounded[i]), powers[i] = 0.00132647273f;
    UNROLL for (int term = 0; term < 5; ++term) EACH_OF(count) powers[i] = powers[i] * rest[i] + minimax[term];
    EACH_OF(count) powers[i] *= as_floats(as_uints(rounded[i]) << 23);
}

// What a line's terms add up to.
typedef struct {
    floats sum, ties;
} Totals;

// Turns `count` values into what is kept of them.
INLINE void raise_some(floats *values, int count, floats most, Totals *totals) {
    floats shifted[TOGETHER], powers[TOGETHER];
    EACH_OF(count) shifted[i] = SHIFTED(values[i], most);
    exponentials(shifted, powers, count);
    EACH_OF(count) {
        values[i] = KEPT(shifted[i], powers[i]);
        totals->sum += TERM(shifted[i], powers[i]);
        if (LOG) totals->ties += TIE(shifted[i]);
    }
}

// Turns `length` vectors, with a line in each lane, into what is kept of them, and gives the lines' factors.
INLINE floats raise_lanes(floats *values, int length) {
    floats most = -INFINITY;
    for (int i = 0; i < length; ++i) most = GREATER(values[i], most);
    Totals totals = {0.0f, 0.0f};
    for (int start = 0; start < length; start += SEGMENT) {
        const int end = LESSER(start + SEGMENT, length);
        Totals part = {0.0f, totals.ties};
        int at = start;
        for (; at + TOGETHER <= end; at += TOGETHER) raise_some(values + at, TOGETHER, most, &part);
        for (; at < end; ++at) raise_some(values + at, 1, most, &part);
        totals.sum += part.sum, totals.ties = part.ties;
    }
    return FACTOR(totals.sum, totals.ties);
}

INLINE void softmax_lanes(floats *values, int length) {
    const floats factor = raise_lanes(values, length);
    for (int i = 0; i < length; ++i) values[i] = FINISH(values[i], factor);
}

#if KERNEL == SOFTMAX_ROWS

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

// The next `count` vectors of a row. It fetches the row that is `ahead`. With a `writer`, what was kept of the row
// before is finished by `factor` and written meanwhile, so that memory is never idle.
INLINE void raise_vectors(const global SOURCE_TYPE *row, int count, float most, floats *kept, int ahead, bool is_close,
                          Writer *writer, float factor, Totals *totals) {
    floats values[TOGETHER];
    EACH_OF(CEIL_DIV(count * WIDTH, 16)) {
        if (is_close) PREFETCH_CLOSE(row + ahead + 16 * i);
        else PREFETCH(row + ahead + 16 * i);
    }
    EACH_OF(count) values[i] = LOAD(SOURCE_TYPE, WIDTH, row + i * WIDTH);
    raise_some(values, count, most, totals);
    EACH_OF(count) {
        if (writer) write_lanes(writer, FINISH(kept[i], factor), WIDTH);
        kept[i] = values[i];
    }
}

// All of a row's vectors, of which the first ROOM are kept.
INLINE void raise_row(const global SOURCE_TYPE *row, int vectors, float most, floats *kept, int ahead, Writer *writer,
                      float factor, Totals *totals) {
    const bool is_close = vectors * WIDTH <= CLOSE_ROW;
    for (int start = 0; start < vectors; start += SEGMENT, row += SEGMENT * WIDTH) {
        floats *segment = kept + LESSER(start, ROOM);
        const int count = LESSER(vectors - start, SEGMENT);
        Totals part = {0.0f, totals->ties};
        int v = 0;
        for (; !writer && v + TOGETHER <= count; v += TOGETHER)
            raise_vectors(row + v * WIDTH, TOGETHER, most, segment + v, ahead, is_close, 0, 0.0f, &part);
        for (; v < count; ++v)
            raise_vectors(row + v * WIDTH, 1, most, segment + v, ahead, is_close, writer, factor, &part);
        totals->sum += part.sum, totals->ties = part.ties;
    }
}

// For lines that are rows of at least WIDTH values: a head of up to WIDTH, then whole vectors.
// What does not fit in the room is computed twice.
CPU_KERNEL void softmax_rows(SOFTMAX_ARGUMENTS, int count, int past_cache) {
    const int first = get_global_id(0) * count, vectors = (LENGTH - 1) / WIDTH, in_head = LENGTH - vectors * WIDTH;
    source += source_offset, target += target_offset;
    floats kept[ROOM + SEGMENT], room[WRITER_ROOM];
    const int end = LESSER(first + count, LINES);
    Writer writer = open_writer(room, target + first * LENGTH, (end - first) * LENGTH, sizeof(TARGET_TYPE), past_cache);
    const bool defers = past_cache && vectors <= ROOM;
    float factor = 0.0f;
    for (int line = first; line < end; ++line) {
        const global SOURCE_TYPE *row = source + line * strides.s0 + in_head;
        floats head = LOAD(SOURCE_TYPE, WIDTH, row - in_head);
        const float most = greatest_in_row(row, vectors, head);
        Totals totals = {0.0f, 0.0f};
        raise_some(&head, 1, most, &totals);
        totals.sum = LANE < in_head ? totals.sum : 0.0f, totals.ties = LANE < in_head ? totals.ties : 0.0f;
        if (defers && line > first) raise_row(row, vectors, most, kept, strides.s0, &writer, factor, &totals);
        else raise_row(row, vectors, most, kept, strides.s0, 0, 0.0f, &totals);
        factor = FACTOR(sum_of_lanes(totals.sum), sum_of_lanes(totals.ties));
        if (!past_cache && vectors <= ROOM) {
            global TARGET_TYPE *results = target + line * LENGTH + in_head;
            STORE(TARGET_TYPE, WIDTH, FINISH(head, factor), results - in_head);
            for (int v = 0; v < vectors; ++v) STORE(TARGET_TYPE, WIDTH, FINISH(kept[v], factor), results + v * WIDTH);
            continue;
        }
        write_lanes(&writer, FINISH(head, factor), in_head);
        if (defers && line + 1 < end) continue;
        for (int v = 0; v < LESSER(vectors, ROOM); ++v) write_lanes(&writer, FINISH(kept[v], factor), WIDTH);
        for (int v = ROOM; v < vectors; ++v) {
            floats value = LOAD(SOURCE_TYPE, WIDTH, row + v * WIDTH);
            raise_some(&value, 1, most, &totals);
            write_lanes(&writer, FINISH(value, factor), WIDTH);
        }
    }
    close_writer(&writer);
}

#elif KERNEL == SOFTMAX_COLUMNS

// For an INNER of at least WIDTH, whose lines lie side by side. A work-item owns `count` vectors of lines, for which
// LENGTH + 1 rows fit in the room. The last vector may overlap the one before, so a work-item owns both.
CPU_KERNEL void softmax_columns(SOFTMAX_ARGUMENTS, int count, int past_cache) {
    const int strips = CEIL_DIV(INNER / WIDTH, count - 1), image = get_global_id(0) / strips;
    const int strip = get_global_id(0) % strips, start = strip * (count - 1) * WIDTH, last = INNER - WIDTH - start;
    const int vectors = strip == strips - 1 ? CEIL_DIV(INNER - start, WIDTH) : count - 1;
    source += source_offset + image * strides.s0 + start;
    target += target_offset + image * LENGTH * INNER + start;
    floats room[ROOM], *factors = room, *kept = room + vectors;
    for (int i = 0; i < LENGTH; ++i) {
        for (int v = 0; v < vectors; ++v) {
            PREFETCH(source + (i + 1) * STEP + v * WIDTH);
            kept[v * LENGTH + i] = LOAD(SOURCE_TYPE, WIDTH, source + i * STEP + LESSER(v * WIDTH, last));
        }
    }
    for (int v = 0; v < vectors; ++v) {
        // The next strip is fetched while memory would be idle.
        for (int i = 0; i < LENGTH && v * WIDTH % 16 == 0; ++i) PREFETCH(source + i * STEP + (vectors + v) * WIDTH);
        factors[v] = raise_lanes(kept + v * LENGTH, LENGTH);
    }
    for (int i = 0; i < LENGTH; ++i) {
        global TARGET_TYPE *row = target + i * INNER;
        if (past_cache && sizeof(TARGET_TYPE) == 4 && INNER % WIDTH == 0 && (size_t)row % sizeof(floats) == 0)
            for (int v = 0; v < vectors; ++v)
                STORE_PAST_CACHE(FINISH(kept[v * LENGTH + i], factors[v]), (global floats *)row + v);
        else
            for (int v = 0; v < vectors; ++v)
                STORE(TARGET_TYPE, WIDTH, FINISH(kept[v * LENGTH + i], factors[v]), row + LESSER(v * WIDTH, last));
    }
}

#else

#if PAIRS  // two classes are common, and then all stays in registers
#undef LENGTH
#define LENGTH 2
#endif

// Turns WIDTH lines into their results. They are rows of the target, or else lie side by side in it.
// In the source they begin `apart` elements from each other. Unless that is 1, they are rows with four more to read.
INLINE void softmax_even_lines(floats *values, const global SOURCE_TYPE *source, global TARGET_TYPE *target, int length,
                               int apart, int step, int inner) {
    if (apart == 1) {
        for (int i = 0; i < length; ++i) values[i] = LOAD(SOURCE_TYPE, WIDTH, source + i * step);
    } else if (PAIRS && apart == 2) {
        const floats a = LOAD(SOURCE_TYPE, WIDTH, source), b = LOAD(SOURCE_TYPE, WIDTH, source + WIDTH);
        values[0] = EVENS(a, b), values[1] = ODDS(a, b);
    } else {
        for (int i = 0; i < length; i += 4) load_columns(values + i, source + i, apart);
    }
    softmax_lanes(values, length);
    floats rows[SHORT_ROW + 4];
    if (inner > 1) {
        for (int i = 0; i < length; ++i) STORE(TARGET_TYPE, WIDTH, values[i], target + i * inner);
        return;
    } else if (PAIRS) {
        EACH_OF(2) rows[i].even = i ? values[0].hi : values[0].lo, rows[i].odd = i ? values[1].hi : values[1].lo;
    } else {
        lanes_to_rows(values, length, (float *)rows);
    }
    for (int i = 0; i < length; ++i) STORE(TARGET_TYPE, WIDTH, rows[i], target + i * WIDTH);
}

// For lines with any strides that fit in the room. Each lane follows one line.
CPU_KERNEL void softmax_gathered(SOFTMAX_ARGUMENTS, int count, int past_cache) {
    const int first = get_global_id(0) * count, end = LESSER(first + count, LINES);
    const int source_end = SOURCE_OF(LINES - 1) + LENGTH, apart = INNER == 1 ? strides.s0 : strides.s2;
    const bool is_even = (apart == 1 || STEP == 1) && (INNER > 1 || LENGTH <= SHORT_ROW);
    source += source_offset, target += target_offset;
    floats values[ROOM + 4], pair[4];
    for (int line = first, outer = first / INNER, inner = first % INNER; line < end; line += WIDTH) {
        const int lanes = LESSER(end - line, WIDTH), from = outer * strides.s0 + inner * strides.s2;
        const int to = outer * LENGTH * INNER + inner;
        const bool is_whole = lanes == WIDTH && (INNER == 1 || inner + WIDTH <= INNER);
        if (INNER == 1) outer += WIDTH;
        else for (inner += WIDTH; inner >= INNER; inner -= INNER) ++outer;
        if (is_even && is_whole && (apart == 1 || from + (WIDTH - 1) * apart + LENGTH + 4 <= source_end)) {
            softmax_even_lines(PAIRS ? pair : values, source + from, target + to, LENGTH, apart, STEP, INNER);
            continue;
        }
        int sources[WIDTH], targets[WIDTH];
        for (int lane = 0; lane < WIDTH; ++lane) {
            const int own = line + LESSER(lane, lanes - 1);  // surplus lanes repeat the last line
            sources[lane] = SOURCE_OF(own), targets[lane] = TARGET_OF(own);
        }
        for (int i = 0; i < LENGTH; ++i)
            _Pragma("nounroll") for (int lane = 0; lane < WIDTH; ++lane)
                ((float *)(values + i))[lane] = LOAD(SOURCE_TYPE, 1, source + sources[lane] + i * STEP);
        softmax_lanes(values, LENGTH);
        for (int i = 0; i < LENGTH; ++i)
            _Pragma("nounroll") for (int lane = 0; lane < WIDTH; ++lane)
                STORE(TARGET_TYPE, 1, ((float *)(values + i))[lane], target + targets[lane] + i * INNER);
    }
}

#endif
