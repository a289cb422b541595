// Memory traffic on a CPU. A Writer takes runs of any length for consecutive elements. For a large target it gathers
// them into aligned vectors that bypass the cache, which saves reading the target before it is overwritten.
// Constants: WIDTH, and that of cache_hints.h.
#include "cache_hints.h"
#include "vectors.h"

#define WRITER_VECTORS 16
#define WRITER_ROOM (WRITER_VECTORS + 1)

typedef struct {
    floats *waiting;  // WRITER_ROOM vectors
    global char *target, *limit;  // where waiting[0] or else the next run belongs, and the end of all runs
    int item_size;  // 1 for bytes and 2 for halves; other types of 4 bytes pass as the bits of floats
    int first, end;  // of the floats that wait
    bool past_cache;
} Writer;

// For `count` elements in all.
INLINE Writer open_writer(floats *room, global void *target, int count, int item_size, bool past_cache) {
    past_cache = past_cache && item_size == 4;
    const int lead = past_cache ? (size_t)target / item_size % WIDTH : 0;
    global char *start = target;
    const Writer writer = {room, start - lead * item_size, start + (size_t)count * item_size, item_size, lead, lead,
                           past_cache};
    return writer;
}

INLINE void write_singly(Writer *writer, int first, int end) {
    _Pragma("nounroll") for (int at = first; at < end; ++at) {
        const float value = ((float *)writer->waiting)[at];
        if (writer->item_size == 2) STORE(half, 1, value, (global half *)writer->target + at);
        else if (writer->item_size == 1) writer->target[at] = (int)value;
        else ((global float *)writer->target)[at] = value;
    }
}

// Surplus lanes land where the next run will overwrite them.
INLINE void write_at_once(Writer *writer, floats value, int count) {
    typedef WIDE(char) __attribute__((aligned(1))) loose_chars;
    if (writer->target + WIDTH * writer->item_size > writer->limit) {
        writer->waiting[0] = value;
        write_singly(writer, 0, count);
    } else if (writer->item_size == 2) {
        STORE(half, WIDTH, value, (global half *)writer->target);
    } else if (writer->item_size == 1) {
        *(global loose_chars *)writer->target = WIDE(convert_char)(WIDE(convert_int)(value));
    } else {
        STORE(float, WIDTH, value, (global float *)writer->target);
    }
    writer->target += count * writer->item_size;
}

INLINE void write_vectors(Writer *writer, int count) {
    if (writer->first) write_singly(writer, writer->first, WIDTH);
    for (int at = writer->first > 0; at < count; ++at)
        STORE_PAST_CACHE(writer->waiting[at], (global floats *)writer->target + at);
    writer->first = 0;
}

// Appends the first `count` lanes.
INLINE void write_lanes(Writer *writer, floats value, int count) {
    if (!writer->past_cache) {
        write_at_once(writer, value, count);
        return;
    }
    *(loose_floats *)((float *)writer->waiting + writer->end) = value;
    writer->end += count;
    if (writer->end < WRITER_VECTORS * WIDTH) return;
    write_vectors(writer, WRITER_VECTORS);
    writer->waiting[0] = writer->waiting[WRITER_VECTORS];
    writer->target += WRITER_VECTORS * WIDTH * writer->item_size;
    writer->end -= WRITER_VECTORS * WIDTH;
}

INLINE void close_writer(Writer *writer) {
    const int whole = writer->end / WIDTH;
    if (whole) write_vectors(writer, whole);
    write_singly(writer, GREATER(writer->first, whole * WIDTH), writer->end);
}
