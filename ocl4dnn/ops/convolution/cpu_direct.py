"""Direct convolution on a CPU, of every kind: pointwise, windowed, grouped, transposed, and a net's first."""

import math
from typing import TYPE_CHECKING

import numpy as np

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import Array, Constant, Derived, filled
from ocl4dnn.ops.convolution.cpu_tiles import Tile, block_depth, padded_bias, program
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.memory import aligned_empty

if TYPE_CHECKING:
    from ocl4dnn.ops.convolution.op import Convolution

_CACHED_FLOATS = 65536
"""A quarter of a typical L2 cache: for the inputs that a work-item meets again with each block of outputs."""
_LEAST_ITEM_FLOPS = 400_000


def launch(op: "Convolution", device: Capabilities, tile: Tile) -> Launch:
    batch, outputs, height, width = op.target.shape
    phases = op.stride if op.transposed else (1, 1)
    pixels = batch * ceil_div(height, phases[0]) * ceil_div(width, phases[1])
    blocks, depth = ceil_div(outputs, tile.block), block_depth(op, tile.block)
    is_picture = op.reads_any_strides
    flat = not is_picture and (op.window, op.stride, op.pad) == ((1, 1), (1, 1), (0, 0))
    source, operands = program(
        "convolution_cpu.cl",
        op,
        device,
        **tile.defines(device),
        TRANSPOSED=op.transposed and not flat,
        BORDER=op.transposed or any(op.pad),
        FLAT=flat,
        PICTURE_DEPTH=depth if is_picture else 0,
    )
    strides = op.source.strides if is_picture else _pixel_strides(op.source)
    packed = Derived((blocks, *op.window, depth, tile.block), pack_blocks, (op.weights, op.groups, depth, tile.block))
    table = _offset_table(op, strides) if is_picture else filled((depth,), 0.0)
    share = _share(op, pixels, blocks, tile, device.compute_units)
    arguments: list[Argument] = [op.source, op.source.shape, strides, op.target, op.target.shape, op.target.pitch]
    arguments += [Tensor.of(packed), padded_bias(op), Tensor.of(table), op.pad]
    arguments += [(outputs // op.groups, op.weights.shape[1]), depth, share, *operands]
    grid = ceil_div(blocks, share[1]), ceil_div(pixels, share[0]), math.prod(phases)
    return Launch(source, "convolution", arguments, grid, (1, 1, 1))


def _pixel_strides(source: Tensor) -> Shape:
    _, _, height, width = source.shape
    return height * width * source.pitch, 1, width * source.pitch, source.pitch


def _share(op: "Convolution", pixels: int, blocks: int, tile: Tile, cores: int) -> tuple[int, int]:
    """The pixels and blocks of one work-item. Cores divide whichever of weights and inputs is the larger."""
    items = max(1, min(2 * cores, op.flops // _LEAST_ITEM_FLOPS))
    runs = ceil_div(op.source.size, _CACHED_FLOATS) if blocks > 1 else 1
    if math.prod(op.weights.shape) > max(op.source.size, _CACHED_FLOATS):
        parts = min(blocks, items)
        runs = round_up(ceil_div(runs, 2), ceil_div(items, parts))
    else:
        runs = round_up(runs, items)
        parts = min(blocks, ceil_div(items, ceil_div(pixels, tile.pixels)))
    return round_up(ceil_div(pixels, runs), tile.pixels), ceil_div(blocks, parts)


def _offset_table(op: "Convolution", strides: Shape) -> Constant:
    shape = (*op.window, op.source.shape[1])
    steps = op.dilation[0] * strides[2], op.dilation[1] * strides[3], strides[1]
    return Derived(shape, _offsets, (shape, steps), "int32")


def _offsets(shape: Shape, steps: Shape) -> Array:
    return np.tensordot(steps, np.indices(shape), 1)


def pack_blocks(weights: Array, groups: int, depth: int, block: int) -> Array:
    """Block x height x width x depth x outputs of the block. Where a block spans groups, the gaps hold zeros."""
    outputs, inputs, *window = weights.shape
    packed = aligned_empty((ceil_div(outputs, block), *window, depth, block))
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
