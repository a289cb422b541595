// The gradient of a softmax's scores from its results `y` and their gradient `g`, all dense outer x length x inner:
// BETA * y * (g - sum(g * y)), or for logarithms BETA * (g - exp(y) * sum(g)). Sums run in a fixed order.
// Constants: LOG, BETA, WIDTH; and for teams GROUP, EXCHANGE and HELD, the vectors that a member keeps in registers.
#include "lanes.h"

#define PARAMETERS \
    TENSOR(const float, g), TENSOR(const float, y), TENSOR(float, target), int lines, int length, int inner
#define SEEK(place) g += g_offset + (place), y += y_offset + (place), target += target_offset + (place)

INLINE floats term(floats g, floats y) { return LOG ? g : g * y; }
INLINE floats gradient(floats g, floats y, floats sum) { return BETA * (LOG ? g - exp(y) * sum : y * (g - sum)); }

#ifdef GROUP
#include "team.h"
#define AT(pointer, v) (pointer + (v) * WIDTH * inner)
#define READ(pointer, v) LOAD_ALIGNED(float, WIDTH, AT(pointer, v))

// A team owns one line. WIDTH is above 1 only for rows that are whole, aligned vectors.
TEAM_KERNEL void softmax_gradient_teams(PARAMETERS, int across, int size) {
    local float scratch[GROUP];
    const Team team = join_team(get_group_id(0), across, size, scratch);
    const int line = min(team.task, (uint)lines - 1), vectors = team.task < lines ? length / WIDTH : 0;
    SEEK(line / inner * length * inner + line % inner);
    floats held_g[HELD], held_y[HELD], sum = 0.0f;
    UNROLL for (int i = 0; i < HELD; ++i) {
        const int v = team.member + i * size;
        held_g[i] = v < vectors ? READ(g, v) : 0.0f;
        held_y[i] = v < vectors ? READ(y, v) : 0.0f;
    }
    UNROLL for (int i = 0; i < HELD; ++i) sum += term(held_g[i], held_y[i]);
    for (int v = team.member + HELD * size; v < vectors; v += size) sum += term(READ(g, v), READ(y, v));
    sum = over_team(team, SUM, sum_of_lanes(sum));
    for (int v = team.member + HELD * size; v < vectors; v += size)
        STORE_ALIGNED(float, WIDTH, gradient(READ(g, v), READ(y, v), sum), AT(target, v));
    UNROLL for (int i = 0; i < HELD; ++i) {
        const int v = team.member + i * size;
        if (v < vectors) STORE_ALIGNED(float, WIDTH, gradient(held_g[i], held_y[i], sum), AT(target, v));
    }
}
#else
#define SOME(pointer, count) LOAD_SOME(float, pointer + at, count)

// A work-item owns WIDTH lines that lie side by side.
ITEM_KERNEL void softmax_gradient_columns(PARAMETERS) {
    const int runs = CEIL_DIV(inner, WIDTH), outer = get_global_id(0) / runs, first = get_global_id(0) % runs * WIDTH;
    if (outer * inner >= lines) return;
    SEEK(outer * length * inner + first);
    const int count = inner - first, end = length * inner;
    floats sum = 0.0f;
    for (int at = 0; at < end; at += inner) sum += term(SOME(g, count), SOME(y, count));
    for (int at = 0; at < end; at += inner)
        STORE_SOME(float, gradient(SOME(g, count), SOME(y, count), sum), target + at, count);
}

#if WIDTH > 1
// A work-item owns `run` lines that are rows in memory.
CPU_KERNEL void softmax_gradient_rows(PARAMETERS, int run) {
    const int first = get_global_id(0) * run;
    SEEK(first * length);
    for (int line = first; line < min(first + run, lines); ++line, g += length, y += length, target += length) {
        floats sum = 0.0f;
        for (int at = 0; at < length; at += WIDTH)
            sum += term(SOME(g, length - at), SOME(y, length - at));
        sum = sum_of_lanes(sum);
        for (int at = 0; at < length; at += WIDTH) {
            const int left = length - at;
            STORE_SOME(float, gradient(SOME(g, left), SOME(y, left), sum), target + at, left);
        }
    }
}
#endif
#endif
