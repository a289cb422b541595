"""Register tiles for the CPU kernels, and the split of their work among cores."""

import functools
import math
from typing import Any, NamedTuple

from ocl4dnn.ops.base import Argument
from ocl4dnn.ops.constant import Array, Derived, zero_padded
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.steps import CHANNEL_PADDING, epilogue
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.memory import aligned_empty
from ocl4dnn.runtime.programs import FLUSH_DENORMALS, ONE_BUILD
from ocl4dnn.runtime.source import Source, specialise

# By the number of vector registers: pixels, vectors, and the time of a multiply-add relative to the best tile's.
_TILES = {
    32: [(6, 4, 1.0), (7, 3, 1.02), (8, 2, 1.08), (8, 1, 1.4)],
    16: [(6, 2, 1.0), (4, 3, 1.03), (8, 1, 1.4)],
}
_LEAST_ITEM_FLOPS = 400_000
CACHED_FLOATS = 65536
"""A quarter of a typical L2 cache."""
FETCH_COST = 11
"""Of one vector of weights from main memory, in vector multiply-adds, which can hide it."""


class Tile(NamedTuple):
    pixels: int
    vectors: int
    width: int

    @property
    def block(self) -> int:
        """Output channels."""
        return self.vectors * self.width

    def __str__(self) -> str:
        return f"{self.pixels}x{self.block}"

    def defines(self, device: Capabilities) -> dict[str, Any]:
        return {"PIXELS": self.pixels, "VECTORS": self.vectors, "CACHE_HINTS": device.prefetch}


def block_depth(op: ConvolutionSpec, block: int) -> int:
    """The input channels that a block of outputs reads: those of every group that it touches."""
    return _block_depth(op.weights.shape, op.groups, block)


@functools.lru_cache(1024)
def _block_depth(weights: Shape, groups: int, block: int) -> int:
    outputs, depth = weights[:2]
    size = outputs // groups
    return depth * max(
        (min(first + block, outputs) - 1) // size - first // size + 1 for first in range(0, outputs, block)
    )


def tiles_for(op: ConvolutionSpec, device: Capabilities) -> list[Tile]:
    """Best first, by the work that each does for this many outputs."""
    return _ranked_tiles(op.weights.shape, op.groups, device.vector_registers, device.vector_width)


@functools.lru_cache(1024)
def _ranked_tiles(weights: Shape, groups: int, registers: int, width: int) -> list[Tile]:
    costs = {}
    for pixels, vectors, slowness in _TILES[registers]:
        tile = Tile(pixels, vectors, width)
        blocks: float = ceil_div(weights[0], tile.block)
        if math.prod(weights) > CACHED_FLOATS and blocks > 2:  # cores will divide the blocks
            blocks += blocks % 2 / 2
        costs[tile] = blocks * tile.block * _block_depth(weights, groups, tile.block) * slowness
    return sorted(costs, key=costs.__getitem__)


def program(file: str, op: ConvolutionSpec, device: Capabilities, **defines: Any) -> tuple[Source, list[Argument]]:
    """A kernel file that is specialised on the op's window and epilogue, and the arguments of that epilogue."""
    return program_for(file, op, device, (op.window, op.stride, op.dilation), defines)


def program_for(
    file: str,
    op: ConvolutionSpec,
    device: Capabilities,
    geometry: tuple[Shape, ...],
    defines: dict[str, Any],
    functions: str = "",
) -> tuple[Source, list[Argument]]:
    """`geometry` is the window, stride and dilation, or empty if the kernel takes them as arguments."""
    generated, operands = epilogue(op.steps, device.vector_width, shares_program=True)
    return _source(file, generated + functions, geometry, device.vector_width, op.target.ctype, **defines), operands


@functools.lru_cache(1024)
def _source(file: str, generated: str, geometry: tuple[Shape, ...], width: int, ctype: str, **defines: Any) -> Source:
    for name, (y, x) in zip(("WINDOW", "STRIDE", "DILATION"), geometry, strict=False):
        defines |= {f"{name}_Y": y, f"{name}_X": x}
    # Dead channels of real models decay to denormals, on which some processors are a hundred times slower.
    options = FLUSH_DENORMALS, ONE_BUILD
    return specialise(file, generated=generated, options=options, **defines, WIDTH=width, TARGET_TYPE=ctype)


def padded_bias(op: ConvolutionSpec) -> Tensor:
    return Tensor.of(zero_padded(op.bias, 3 * CHANNEL_PADDING))


def item_count(op: ConvolutionSpec, device: Capabilities) -> int:
    return max(1, min(4 * device.compute_units, op.flops // _LEAST_ITEM_FLOPS))


def overlapping_item_count(op: ConvolutionSpec, device: Capabilities, rows: int, tall_run: int) -> int:
    """Neighbours compute some rows twice, so a core gets further work-items only if each keeps a tall run."""
    cores = device.compute_units
    return min(item_count(op, device), cores * max(rows // (cores * tall_run), 1))


def has_heavy_weights(op: ConvolutionSpec) -> bool:
    return math.prod(op.weights.shape) > max(op.source.size, CACHED_FLOATS)


def work_share(op: ConvolutionSpec, pixels: int, blocks: int, tile: Tile, items: int) -> tuple[int, int]:
    """The pixels and blocks of one work-item. Cores divide whichever of weights and inputs is the larger."""
    runs = ceil_div(op.source.size, CACHED_FLOATS) if blocks > 1 else 1
    if has_heavy_weights(op):
        parts = min(blocks, items)
        runs = round_up(ceil_div(runs, 3), ceil_div(items, 2 * parts))
        own_blocks = blocks // parts  # rounding up would leave fewer items, which divide less evenly
    else:
        runs = round_up(runs, items)
        own_blocks = ceil_div(blocks, min(blocks, ceil_div(items, ceil_div(pixels, tile.pixels))))
    return round_up(ceil_div(pixels, runs), tile.pixels), own_blocks


def packed_weights(op: ConvolutionSpec, tile: Tile) -> Tensor:
    depth = block_depth(op, tile.block)
    shape = ceil_div(op.target.shape[1], tile.block), *op.window, depth, tile.block
    return Tensor.of(Derived(shape, pack, (op.weights, op.groups, depth, tile.block)))


def pack(weights: Array, groups: int, depth: int, block: int, out: Array | None = None) -> Array:
    """Block x height x width x depth x outputs of the block. Where a block spans groups, the gaps hold zeros."""
    outputs, inputs, *window = weights.shape
    packed = aligned_empty((ceil_div(outputs, block), *window, depth, block)) if out is None else out
    size = outputs // groups
    for target, first in zip(packed, range(0, outputs, block), strict=True):
        end = min(first + block, outputs)
        if inputs < depth or end - first < block:
            target[...] = 0
        first_input = min(first // size * inputs, groups * inputs - depth)
        for group in range(first // size, (end - 1) // size + 1):
            low, high, start = max(first, group * size), min(end, (group + 1) * size), group * inputs - first_input
            target[:, :, start : start + inputs, low - first : high - first] = weights[low:high].transpose(2, 3, 1, 0)
    return packed
