// target = steps(source, operands...), over up to eight strided axes, the target's fastest first.
// A work-item owns a tile of the first two axes if TILED, otherwise ROWS rows of WIDTH aligned elements.
// Constants: SOURCE_TYPE, TARGET_TYPE, BYTES, WIDTH, ROWS, TILED, and SOURCE_KIND, which like an operand's kind says
// how its elements lie along the first axis. The target's are adjacent unless WIDTH is 1. With SPREAD, a work-item's
// rows lie far apart, so that neighbouring work-items write neighbours past the end of a row too.
#include "bytes.h"
#include "generated.h"
#include "indices.h"

#define REPEATED 0
#define ADJACENT 1
#define SCATTERED 2

#define GATHER1(type, p, step) LOAD(type, 1, p)
#define GATHER2(type, p, step) (float2)(GATHER1(type, p, step), GATHER1(type, p + step, step))
#define GATHER4(type, p, step) (float4)(GATHER2(type, p, step), GATHER2(type, p + 2 * step, step))
#define GATHER8(type, p, step) (float8)(GATHER4(type, p, step), GATHER4(type, p + 4 * step, step))
#define GATHER16(type, p, step) (float16)(GATHER8(type, p, step), GATHER8(type, p + 8 * step, step))

#if TILED
#define LOAD_RUN LOAD
#define STORE_RUN STORE
#else
#define LOAD_RUN LOAD_ALIGNED
#define STORE_RUN STORE_ALIGNED
#endif

#define AT(name) (name + row * name##_strides.s1 + column * name##_strides.s0)
#define READ(name, type, kind, width)                           \
    (kind == REPEATED   ? (VECTOR(width))LOAD(type, 1, AT(name)) \
     : kind == ADJACENT ? LOAD_RUN(type, width, AT(name))        \
                        : PASTE(GATHER, width)(type, AT(name), name##_strides.s0))
#define READ_VECTOR(name, type, kind) , READ(name, type, kind, WIDTH)
#define READ_SCALAR(name, type, kind) , LOAD(type, 1, AT(name))
#define DECLARE(name, type, kind) , TENSOR(const type, name), int8 name##_strides
#define SEEK(name, type, kind) name += name##_offset + dot8(index, name##_strides);

INLINE int dot8(int8 a, int8 b) {
    const int8 products = a * b;
    const int4 halves = products.lo + products.hi;
    return halves.x + halves.y + halves.z + halves.w;
}

#if TILED
CPU_KERNEL
#else
kernel
#endif
void pointwise(int count, int8 sizes, int tile_columns, int tile_rows, global TARGET_TYPE *target, int target_offset,
               int8 target_strides, global const SOURCE_TYPE *source, int source_offset,
               int8 source_strides EACH_OPERAND(DECLARE)) {
    uint item = get_global_id(0);
    if (item >= count) return;
#if !TILED
    tile_columns = WIDTH;
    tile_rows = ROWS;
#endif
    int8 index;
    index.s0 = take_digit(&item, CEIL_DIV(sizes.s0, tile_columns)) * tile_columns;
    const int bands = CEIL_DIV(sizes.s1, tile_rows), apart = SPREAD ? bands : 1;
    index.s1 = take_digit(&item, bands) * (SPREAD ? 1 : tile_rows);
    index.s2 = take_digit(&item, sizes.s2);
    index.s3 = take_digit(&item, sizes.s3);
    index.s4 = take_digit(&item, sizes.s4);
    index.s5 = take_digit(&item, sizes.s5);
    index.s6 = take_digit(&item, sizes.s6);
    index.s7 = item;
    SEEK(target, , )
    SEEK(source, , )
    EACH_OPERAND(SEEK)

    const int rows = sizes.s1 - index.s1;
#if TILED
    const int columns = min(tile_columns, sizes.s0 - index.s0);
    for (int row = 0; row < min(tile_rows, rows); ++row) {
        int column = 0;
        for (; column + WIDTH <= columns; column += WIDTH) {
            const VECTOR(WIDTH) x = READ(source, SOURCE_TYPE, SOURCE_KIND, WIDTH);
            STORE_RUN(TARGET_TYPE, WIDTH, PASTE(steps, WIDTH)(x EACH_OPERAND(READ_VECTOR)), AT(target));
        }
        for (; column < columns; ++column)
            STORE(TARGET_TYPE, 1, steps1(LOAD(SOURCE_TYPE, 1, AT(source)) EACH_OPERAND(READ_SCALAR)), AT(target));
    }
#else
    // All loads come first, since the target may be the source.
    VECTOR(WIDTH) results[ROWS];
    const int column = 0;
    UNROLL for (int i = 0; i < ROWS; ++i) {
        const int row = i ? min(i * apart, rows - 1) : 0;
        results[i] = PASTE(steps, WIDTH)(READ(source, SOURCE_TYPE, SOURCE_KIND, WIDTH) EACH_OPERAND(READ_VECTOR));
    }
    UNROLL for (int i = 0, row = 0; i < ROWS; ++i, row += apart)
        if (!i || row < rows) STORE_RUN(TARGET_TYPE, WIDTH, results[i], AT(target));
#endif
}
