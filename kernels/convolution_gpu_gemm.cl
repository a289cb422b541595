// Convolution as a matrix product: a row for each output pixel, a column for each output channel, and the window
// as depth. The rows are never laid out in memory, but gathered step by step into STAGES buffers of local memory.
//
// A work-group owns ROWS x COLUMNS sums. Its ITEMS work-items form SLICES teams, which each take a share of every
// step's depth and add up at the end. The grid's second axis cuts the depth too: each cut writes a target of its own.
//
// If TAPS is 3, the loader sees only the middle column of a window that is three wide: a row's taps to the left and
// right are what its neighbours have loaded. A stage then holds one more row at each end.
//
// Constants: those above; SOURCE_TYPE, TARGET_TYPE; CHUNKS, the depth of a step in chunks of 16 bytes; WIDTH, the
// values in a chunk and in a stored vector; MATRIX_UNITS; WARP_GROUPS; TRANSPOSED; and those of the headers.
#include "convolution_gpu.h"
#include "convolution_gpu_chunk.h"

#define TEAM (ITEMS / SLICES)
#define MEMBER ((uint)get_local_id(0) % TEAM)
#define SLICE (SLICES > 1 ? (uint)get_local_id(0) / TEAM : 0)
#define LOADED_ROWS (ROWS + TAPS - 1)
#define ROW_CHUNKS ((ROWS + (TAPS > 1) * 8) * CHUNKS)  // the weights follow on a whole block of eight rows
#define WEIGHT_CHUNKS (TAPS * COLUMNS * CHUNKS)
#define STAGE_CHUNKS (ROW_CHUNKS + WEIGHT_CHUNKS)

// Where a chunk of a row lies in a stage. Chunks trade places so that eight rows in a run use all memory banks.
INLINE int place(uint row, uint chunk) {
    return row * CHUNKS + (chunk ^ (CHUNKS < 8 ? row * CHUNKS / 8 % CHUNKS : row % 8));
}

#if MATRIX_UNITS
// Sixteen rows, two chunks deep, as an operand for this tap. The low four bits of `edges` are for a lane's two rows.
INLINE uint4 tap_operand(uint4 rows, uint tap, uint edges) {
    rows = as_operand(rows);
    if (TAPS > 1 && tap != 1) {
        if (edges >> tap / 2 & 1) rows.even = 0;
        if (edges >> (tap / 2 + 2) & 1) rows.odd = 0;
    }
    return rows;
}
#endif

#include "convolution_gpu_loader.h"
// Each of these gives a work-item SUM_ROWS x SUM_VECTORS vectors of sums, and defines row_of, column_of, accumulate.
#if WARP_GROUPS
#include "convolution_gpu_wgmma.h"
#elif MATRIX_UNITS
#include "convolution_gpu_mma.h"
#else
#include "convolution_gpu_fma.h"
#endif

#define SUMS (SUM_ROWS * SUM_VECTORS)
#define EXCHANGE_CHUNKS (SLICES > 1 ? ITEMS * SUMS * WIDTH / 4 : 0)
#define LOCAL_CHUNKS (STAGES * STAGE_CHUNKS > EXCHANGE_CHUNKS ? STAGES * STAGE_CHUNKS : EXCHANGE_CHUNKS)
#define RESULTS CEIL_DIV(SUMS, SLICES)

// The products of warp groups run on into the next step, so their stage is refilled one step later.
#define AHEAD (STAGES - 1 - (WARP_GROUPS > 0))
#if !WARP_GROUPS
#define SHOW_STAGE()
#define AWAIT_SUMS(sums)
#endif

INLINE int next_stage(int stage) { return stage == (STAGES - 1) * STAGE_CHUNKS ? 0 : stage + STAGE_CHUNKS; }

// The weights of the first steps are already on their way.
// One barrier a step is enough: the stage that is refilled is one that an earlier step has used.
INLINE void run_steps(float sums[SUM_ROWS][SUM_VECTORS][WIDTH], local uint4 *stages, Loader *loader,
                      const Geometry *geometry, int first, int end, uint edges) {
    UNROLL for (int stage = 0; stage < AHEAD; ++stage) {
        if (first + stage < end) {
            fetch_rows(loader, geometry, first + stage, stages + stage * STAGE_CHUNKS);
            deposit_rows(loader, stages + stage * STAGE_CHUNKS);
        }
        CLOSE_COPY_BATCH();
    }
    AWAIT_SUMS(sums);  // or their zeros would count as written while products run, and those would run one by one
    int current = 0, vacant = AHEAD * STAGE_CHUNKS;
    _Pragma("unroll 1") for (int step = first; step < end; ++step) {
        AWAIT_COPY_BATCHES(AHEAD - 1);
#if PROLOGUE
        apply_prologue(loader, geometry, step, stages + current);
        load_prologue(loader, min(step + 1, end - 1));
#endif
        SHOW_STAGE();
        barrier(CLK_LOCAL_MEM_FENCE);
        const bool more = step + AHEAD < end;
        if (more) {
            fetch_weights(loader, step + AHEAD, stages + vacant);
            fetch_rows(loader, geometry, step + AHEAD, stages + vacant);
        }
        CLOSE_COPY_BATCH();
        accumulate(sums, stages + current, MEMBER, SLICE, edges);
        if (more) {
            deposit_rows(loader, stages + vacant);
            deposit_weights(loader, stages + vacant);
        }
        vacant = WARP_GROUPS ? next_stage(vacant) : current;
        current = next_stage(current);
    }
    AWAIT_SUMS(sums);
}

// Two bits for each of a work-item's rows: whether it has no neighbour to the left, and none to the right.
INLINE uint edges_of(int first_row, Divisor width) {
    uint edges = 0;
    UNROLL for (int i = 0; i < SUM_ROWS; ++i) {
        int pixel = first_row + row_of(MEMBER, i);
        const int x = divide_off(&pixel, width);
        edges |= ((x == 0) | (x == width.s0 - 1) << 1) << 2 * i;
    }
    return edges;
}

// Adds up the teams' sums, in a fixed order. Result `i` of a work-item is its vector number `i * SLICES + slice`.
INLINE void collect(Vector *results, float sums[SUM_ROWS][SUM_VECTORS][WIDTH], local Vector *exchange, int member,
                    int slice) {
#if SLICES == 1
    UNROLL for (int i = 0; i < SUMS; ++i) results[i] = as_vector(sums[i / SUM_VECTORS][i % SUM_VECTORS]);
#else
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < SUMS; ++i)
        exchange[(slice * SUMS + i) * TEAM + member] = as_vector(sums[i / SUM_VECTORS][i % SUM_VECTORS]);
    barrier(CLK_LOCAL_MEM_FENCE);
    UNROLL for (int i = 0; i < RESULTS; ++i) {
        results[i] = 0.0f;
        if (i * SLICES + slice < SUMS) {
            UNROLL for (int other = 0; other < SLICES; ++other)
                results[i] += exchange[(other * SUMS + i * SLICES + slice) * TEAM + member];
        }
    }
#endif
}

// In a transposed convolution a row is a cell of stride x stride pixels, and the columns go through its pixels.
typedef struct {
    Divisor channels, width;
    int height;
    int2 crop, target_size;
} Cells;

// Turns a row and a column into a pixel and a channel of the group. False if the pixel is cropped.
INLINE bool spread_cell(int *row, int *column, const Geometry *geometry, const Cells *cells) {
    int image = *row, within = *column;
    *column = divide_off(&within, cells->channels);
    const int cell_x = divide_off(&image, geometry->width);
    const int x = cell_x * cells->width.s0 + divide_off(&within, cells->width) - cells->crop.s1;
    const int y = divide_off(&image, geometry->height) * cells->height + within - cells->crop.s0;
    const bool inside = is_inside(y, x, cells->target_size);
    *row = inside ? (image * cells->target_size.s0 + y) * cells->target_size.s1 + x : 0;
    return inside;
}

kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void multiply(
    int turn, TENSOR(const SOURCE_TYPE, source), TENSOR(const uint4, weights), TENSOR(const float, bias),
    TENSOR(TARGET_TYPE, target), int target_pitch, int target_cut_stride, int group_outputs,
    int rows, int columns, int steps, int cut_steps, Divisor column_tiles, Divisor groups,
    int4 source_strides, int2 source_size, int group_inputs, Divisor width, Divisor height,
    Divisor tap_depth, Divisor window_width, int window_height, int2 stride, int2 pad, int2 dilation
#if TRANSPOSED
    , Divisor cell_channels, Divisor cell_width, int cell_height, int2 crop, int2 target_size
#elif READING == FILTERED || PROLOGUE
    , TENSOR(const float, filters), int filter_pitch
#endif
    EPILOGUE_PARAMS) {
    // Asynchronous copies are much slower into memory that does not begin on a cache line. Warp groups need eight.
    local Vector memory[LOCAL_CHUNKS * 4 / WIDTH] __attribute__((aligned(WARP_GROUPS ? 1024 : 128)));
    local uint4 *stages = (local uint4 *)memory;

    // Neighbouring work-groups read the same rows, which then come from the cache.
    int row_tile = TURNED_GROUP;
    const int column_tile = divide_off(&row_tile, column_tiles), group = divide_off(&row_tile, groups);
    const Geometry geometry = {source_strides, width, height, tap_depth, window_width, source_size, stride, pad,
                               dilation, window_height, group_inputs, rows};
    Loader loader;
    aim(&loader, &geometry, source, source_offset + group * group_inputs * source_strides.s1,
        row_tile * ROWS - TAPS / 2,
        weights + weights_offset + (size_t)(group * column_tiles.s0 + column_tile) * steps * WEIGHT_CHUNKS);
    const int cut = get_group_id(1), first = cut * cut_steps, end = min(first + cut_steps, steps);
#if READING == FILTERED || PROLOGUE
    loader.filters = filters + filters_offset;
    loader.filter_pitch = filter_pitch;
#endif
#if PROLOGUE
    load_prologue(&loader, first);
#endif
    UNROLL for (int stage = 0; stage < AHEAD; ++stage) {
        if (first + stage >= end) continue;
        fetch_weights(&loader, first + stage, stages + stage * STAGE_CHUNKS);
        deposit_weights(&loader, stages + stage * STAGE_CHUNKS);
    }
    const uint edges = TAPS > 1 ? edges_of(row_tile * ROWS, width) : 0;
    AWAIT_INPUTS();

    float sums[SUM_ROWS][SUM_VECTORS][WIDTH];
    UNROLL for (int i = 0; i < SUMS; ++i)
        UNROLL for (int lane = 0; lane < WIDTH; ++lane) sums[i / SUM_VECTORS][i % SUM_VECTORS][lane] = 0.0f;
    run_steps(sums, stages, &loader, &geometry, first, end, edges);

    const uint member = MEMBER, slice = SLICE;
    Vector results[RESULTS];
    collect(results, sums, memory, member, slice);

    // No branch comes before the last load of an operand, so that all of them are under way together.
    const uint start = target_offset + cut * target_cut_stride;
    uint places[RESULTS];
    bool wanted[RESULTS];
    UNROLL for (int i = 0; i < RESULTS; ++i) {
        const uint vector = i * SLICES + slice;
        int pixel = row_tile * ROWS + row_of(member, vector / SUM_VECTORS);
        int channel = column_tile * COLUMNS + column_of(member, vector % SUM_VECTORS);
        wanted[i] = (vector < SUMS) & (pixel < rows) & (channel < columns);
        pixel = min(pixel, rows - 1);
        channel = min(channel, columns - WIDTH);
#if TRANSPOSED
        const Cells cells = {cell_channels, cell_width, cell_height, crop, target_size};
        wanted[i] &= spread_cell(&pixel, &channel, &geometry, &cells);
#endif
        channel += group * group_outputs;
        results[i] += LOAD_ALIGNED(float, WIDTH, AT(bias, (uint)bias_offset + channel));
        results[i] = EPILOGUE(results[i], pixel, channel);
        COMPUTE_NOW(results[i]);
        places[i] = start + pixel * target_pitch + channel;
    }
    UNROLL for (int i = 0; i < RESULTS; ++i)
        if (wanted[i]) STORE_ALIGNED(TARGET_TYPE, WIDTH, results[i], AT(target, places[i]));
}
