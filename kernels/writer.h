// Memory traffic on a CPU. A Writer takes runs of any length for consecutive elements, and stores whole aligned
// vectors. Those can bypass the cache, which saves reading a large target before it is overwritten.
// Constants: WIDTH, and that of cache_hints.h.
#include "cache_hints.h"
#include "vectors.h"

#define WRITER_VECTORS 16
#define WRITER_ROOM (WRITER_VECTORS + 1)

typedef struct {
    floats *waiting;  // WRITER_ROOM vectors
    global char *target;  // where waiting[0] belongs
    int item_size;  // 1 for bytes and 2 for halves; other types of 4 bytes pass as the bits of floats
    int first, end;  // of the floats that wait
    bool past_cache;
} Writer;

INLINE Writer open_writer(floats *room, global void *target, int item_size, bool past_cache) {
    const int lead = (size_t)target / item_size % WIDTH;
    const Writer writer = {room, (global char *)target - lead * item_size, item_size, lead, lead, past_cache};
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

INLINE void write_vectors(Writer *writer, int count) {
    int at = 0;
    if (writer->first) {
        write_singly(writer, writer->first, WIDTH);
        writer->first = 0;
        at = 1;
    }
    if (writer->item_size == 2)
        for (; at < count; ++at) STORE(half, WIDTH, writer->waiting[at], (global half *)writer->target + at * WIDTH);
    else if (writer->item_size == 1)
        for (; at < count; ++at)
            ((global WIDE(char) *)writer->target)[at] = WIDE(convert_char)(WIDE(convert_int)(writer->waiting[at]));
    else if (writer->past_cache)
        for (; at < count; ++at) STORE_PAST_CACHE(writer->waiting[at], (global floats *)writer->target + at);
    else
        for (; at < count; ++at) STORE(float, WIDTH, writer->waiting[at], (global float *)writer->target + at * WIDTH);
}

// Appends the first `count` lanes.
INLINE void write_lanes(Writer *writer, floats value, int count) {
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
