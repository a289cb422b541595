// The convolution of a picture on matrix units, and a MAX pooling of its result, which is then never stored.
// A work-group owns COLUMNS channels of TILE_Y x TILE_X pixels of the convolution. It copies their patch of the picture
// to local memory, with PIXEL values for each pixel, so that a row of a window is a run of chunks there.
// The results take the patch's place, a part of the channels at a time, and are pooled from there.
//
// Constants: those above; ITEMS, OWN_ROWS, OWN_COLUMNS, WIDTH, MATRIX_UNITS; SOURCE_TYPE, TARGET_TYPE; INPUTS;
// RECTIFIES, for a ReLU after the pooling; WINDOW_, STRIDE_, POOL_ and POOL_STRIDE_ with Y and X.
#include "convolution_gpu.h"
#include "convolution_gpu_chunk.h"
#include "convolution_gpu_warps.h"

#define PATCH_Y ((TILE_Y - 1) * STRIDE_Y + WINDOW_Y)
#define PATCH_X ((TILE_X - 1) * STRIDE_X + WINDOW_X)
#define WORD_VALUES (WIDTH / 4)
#define ROW_WORDS CEIL_DIV(PATCH_X * PIXEL, WORD_VALUES)
#define PATCH_CHUNKS (PATCH_Y * ROW_WORDS / 4 + 2)  // the last window's last chunk may pass the end
#define WINDOW_ROW_CHUNKS CEIL_DIV(WINDOW_X * PIXEL, WIDTH)
#define STEPS CEIL_DIV(WINDOW_Y * WINDOW_ROW_CHUNKS, 2)

#define PART_VECTORS (SUM_VECTORS > 1 ? 2 : 1)
#define PIXEL_CHUNKS (4 * PART_VECTORS)
#define RESULT_CHUNKS (ITEMS / 32 * OWN_ROWS * PIXEL_CHUNKS)
#define POOLED_Y ((TILE_Y - POOL_Y) / POOL_STRIDE_Y + 1)
#define POOLED_X ((TILE_X - POOL_X) / POOL_STRIDE_X + 1)

#if WIDTH == 8
#define DEPOSIT(value, patch, at) vstore_half(value, at, (local half *)(patch))
INLINE uint4 greater(uint4 a, uint4 b) {
    return (uint4)(greater_halves(a.x, b.x), greater_halves(a.y, b.y), greater_halves(a.z, b.z),
                   greater_halves(a.w, b.w));
}
#else
#define DEPOSIT(value, patch, at) ((patch)[at] = round_to_tf32(as_uint(value)))
INLINE uint4 greater(uint4 a, uint4 b) { return as_uint4(fmax(as_float4(a), as_float4(b))); }
#endif

INLINE void copy_patch(local uint *patch, const global SOURCE_TYPE *source, uint start, int4 strides, int2 size,
                       int2 corner) {
    float values[CEIL_DIV(PATCH_Y * PATCH_X, ITEMS)][PIXEL];
    UNROLL for (int pass = 0; pass * ITEMS < PATCH_Y * PATCH_X; ++pass) {
        const uint cell = pass * ITEMS + get_local_id(0);
        const uint y = corner.s0 + cell / PATCH_X, x = corner.s1 + cell % PATCH_X;
        const bool present = is_inside(y, x, size) & (cell < PATCH_Y * PATCH_X);
        UNROLL for (int input = 0; input < PIXEL; ++input) {
            const uint place = start + input * strides.s1 + y * strides.s2 + x * strides.s3;
            values[pass][input] = present && input < INPUTS ? LOAD(SOURCE_TYPE, 1, AT(source, place)) : 0.0f;
        }
    }
    UNROLL for (int pass = 0; pass * ITEMS < PATCH_Y * PATCH_X; ++pass) {
        const uint cell = pass * ITEMS + get_local_id(0);
        const uint at = cell / PATCH_X * ROW_WORDS * WORD_VALUES + cell % PATCH_X * PIXEL;
        UNROLL for (int input = 0; input < PIXEL; ++input)
            if (cell < PATCH_Y * PATCH_X) DEPOSIT(values[pass][input], patch, at + input);
    }
}

// A lane's word of one chunk of a window. What lies past the window has weights of zero, but may be NaN.
INLINE uint word_of_window(const local uint *window, int chunk) {
    if (chunk >= WINDOW_Y * WINDOW_ROW_CHUNKS) return 0;
    const uint word = window[chunk / WINDOW_ROW_CHUNKS * ROW_WORDS + chunk % WINDOW_ROW_CHUNKS * 4];
    const int left = WINDOW_X * PIXEL - chunk % WINDOW_ROW_CHUNKS * WIDTH;
    const int own = left - (int)(get_local_id(0) % 4) * WORD_VALUES;
    return left >= WIDTH ? word : word & (own >= WORD_VALUES ? ~0u : own > 0 ? 0xFFFFu : 0);
}

// The weights are few, and come from the first-level cache.
INLINE void multiply_patch(float sums[SUM_ROWS][SUM_VECTORS][WIDTH], const local uint *patch,
                           const global uint4 *weights) {
    const uint item = get_local_id(0);
    const local uint *windows[SUM_ROWS];
    UNROLL for (int i = 0; i < SUM_ROWS; ++i) {
        const uint row = min(row_of(item, i), TILE_Y * TILE_X - 1u);
        windows[i] = patch + row / TILE_X * STRIDE_Y * ROW_WORDS + row % TILE_X * (STRIDE_X * PIXEL / WORD_VALUES) +
                     item % 4;
    }
    UNROLL for (int chunk = 0; chunk < 2 * STEPS; chunk += 2) {
        uint4 columns[COLUMNS / 16];
        UNROLL for (int j = 0; j < COLUMNS / 16; ++j) columns[j] = (weights + item % 32)[chunk * COLUMNS + j * 32];
        UNROLL for (int i = 0; i < SUM_ROWS; i += 2) {
            const local uint *upper = windows[i], *lower = windows[i + 1];
            const uint4 rows = (uint4)(word_of_window(upper, chunk), word_of_window(lower, chunk),
                                       word_of_window(upper, chunk + 1), word_of_window(lower, chunk + 1));
            add_products(sums + i, rows, columns);
        }
    }
}

// The halves of every other pixel trade places, so that two rows of sums use all memory banks.
INLINE uint result_place(uint row, uint chunk) { return row * PIXEL_CHUNKS + (chunk ^ row % PART_VECTORS * 4); }

// As in pool.h, a NaN never wins.
INLINE uint4 pooled(const local uint4 *results, uint first_row, uint chunk) {
    uint4 best = as_chunk((Vector)(RECTIFIES ? 0.0f : -FLT_MAX));
    UNROLL for (int cell = 0; cell < POOL_Y * POOL_X; ++cell)
        best = greater(results[result_place(first_row + cell / POOL_X * TILE_X + cell % POOL_X, chunk)], best);
    return best;
}

// `convolved` is the size of the convolution's own result.
kernel __attribute__((reqd_work_group_size(ITEMS, 1, 1))) void convolve_and_pool(
    int turn, TENSOR(const SOURCE_TYPE, source), int4 source_strides, int2 source_size, TENSOR(const uint4, weights),
    TENSOR(const float, bias), TENSOR(TARGET_TYPE, target), int target_pitch, int2 target_size, int2 convolved,
    int columns, Divisor column_tiles, Divisor tiles_x, Divisor tiles_y, int2 pad, int2 pool_pad EPILOGUE_PARAMS) {
    local uint4 memory[PATCH_CHUNKS > RESULT_CHUNKS ? PATCH_CHUNKS : RESULT_CHUNKS] __attribute__((aligned(128)));
    const uint item = get_local_id(0);
    int image = TURNED_GROUP;
    const int column_tile = divide_off(&image, column_tiles);
    const int first_x = divide_off(&image, tiles_x) * POOLED_X, first_y = divide_off(&image, tiles_y) * POOLED_Y;
    const int2 corner = (int2)(first_y * POOL_STRIDE_Y, first_x * POOL_STRIDE_X) - pool_pad;
    copy_patch((local uint *)memory, source, source_offset + image * source_strides.s0, source_strides, source_size,
               corner * (int2)(STRIDE_Y, STRIDE_X) - pad);
    barrier(CLK_LOCAL_MEM_FENCE);

    float sums[SUM_ROWS][SUM_VECTORS][WIDTH];
    UNROLL for (int i = 0; i < SUM_ROWS * SUM_VECTORS * WIDTH; ++i)
        sums[i / WIDTH / SUM_VECTORS][i / WIDTH % SUM_VECTORS][i % WIDTH] = 0.0f;
    multiply_patch(sums, (const local uint *)memory, AT(weights, weights_offset + column_tile * 2 * STEPS * COLUMNS));

    UNROLL for (int part = 0; part < SUM_VECTORS; part += PART_VECTORS) {
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int i = 0; i < SUM_ROWS * PART_VECTORS; ++i) {
            const uint row = row_of(item, i / PART_VECTORS), vector = part + i % PART_VECTORS;
            const int y = corner.s0 + row / TILE_X, x = corner.s1 + row % TILE_X;
            const bool inside = is_inside(y, x, convolved);
            const int channel = min(column_tile * COLUMNS + (int)column_of(item, vector), columns - WIDTH);
            Vector values = as_vector(sums[i / PART_VECTORS][vector]);
            values += LOAD_ALIGNED(float, WIDTH, AT(bias, (uint)bias_offset + channel));
            values = EPILOGUE(values, inside ? (image * convolved.s0 + y) * convolved.s1 + x : 0, channel);
            const uint4 chunk = as_chunk(values), nothing = as_chunk((Vector)-FLT_MAX);
            memory[result_place(row, i % PART_VECTORS * 4 + item % 4)] = inside ? chunk : nothing;
        }
        barrier(CLK_LOCAL_MEM_FENCE);
        UNROLL for (int pass = 0; pass * ITEMS < POOLED_Y * POOLED_X * PIXEL_CHUNKS; ++pass) {
            const uint output = (pass * ITEMS + item) / PIXEL_CHUNKS, chunk = item % PIXEL_CHUNKS;
            const uint y = output / POOLED_X, x = output % POOLED_X;
            const int channel = column_tile * COLUMNS + (part * 4 + chunk) * WIDTH;
            if (y >= POOLED_Y || channel >= columns || !is_inside(first_y + y, first_x + x, target_size)) continue;
            const uint pixel = (image * target_size.s0 + first_y + y) * target_size.s1 + first_x + x;
            *(global uint4 *)AT(target, target_offset + pixel * target_pitch + channel) =
                pooled(memory, y * POOL_STRIDE_Y * TILE_X + x * POOL_STRIDE_X, chunk);
        }
    }
}
