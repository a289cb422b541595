"""Spells Hopper's product of a warp group, whose operands are as many as a tile has sums."""

from ocl4dnn.ops.convolution.gpu_tiles import Tile


def wide_product(tile: Tile) -> str:
    """A function that adds the product of 64 rows and all columns, two chunks deep. Sums lie as for `mma.sync`."""
    count = tile.columns // 2
    sums = ", ".join(f'"+f"({("upper", "lower")[i // 2 % 2]}[{i // 4 * 2 + i % 2}])' for i in range(count))
    shape, flags = ("k16.f32.f16.f16", "1, 1, 1, 0") if tile.width == 8 else ("k8.f32.tf32.tf32", "1, 1, 1")
    if tile.width == 8 and tile.taps == 1:  # the rows are described like the columns
        rows_type, rows, passed, flags = "ulong", f"%{count + 1}", '"l"(rows)', f"{flags}, 0"
    else:
        rows_type, rows, passed = "uint4", _operands(count + 1, 4), ", ".join(f'"r"(rows.{word})' for word in "xyzw")
    instruction = f"mma_async.sync.aligned.m64n{tile.columns}{shape} {_operands(0, count)}, {rows}, %{count}, {flags}"
    return (
        f"INLINE void add_wide_product(float *upper, float *lower, {rows_type} rows, ulong columns) {{\n"
        f'    __asm__ volatile("// wgmma.{instruction};" : {sums} : "l"(columns), {passed});\n}}'
    )


def _operands(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + index}" for index in range(count)) + "}"
