"""Direct convolution on a CPU, of every kind: pointwise, windowed, grouped and transposed."""

import math

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.convolution.cpu_tiles import (
    Tile,
    block_depth,
    item_count,
    packed_weights,
    padded_bias,
    program,
    work_share,
)
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities


def launch(op: ConvolutionSpec, device: Capabilities, tile: Tile) -> Launch:
    batch, outputs, height, width = op.target.shape
    phases = op.stride if op.transposed else (1, 1)
    pixels = batch * ceil_div(height, phases[0]) * ceil_div(width, phases[1])
    blocks, depth = ceil_div(outputs, tile.block), block_depth(op, tile.block)
    source, operands = program(
        "convolution_cpu.cl",
        op,
        device,
        **tile.defines(device),
        TRANSPOSED=op.transposed and not op.is_flat,
        BORDER=op.transposed or any(op.pad),
        FLAT=op.is_flat,
    )
    share = work_share(op, pixels, blocks, tile, item_count(op, device))
    arguments: list[Argument] = [
        op.source,
        op.source.shape,
        _pixel_strides(op.source),
        op.target,
        op.target.shape,
        op.target.pitch,
    ]
    arguments += [packed_weights(op, tile), padded_bias(op), Tensor.of(filled((depth,), 0.0)), op.pad]
    arguments += [(outputs // op.groups, op.weights.shape[1]), depth, share, *operands]
    grid = ceil_div(blocks, share[1]), ceil_div(pixels, share[0]), math.prod(phases)
    return Launch(source, "convolution", arguments, grid, (1, 1, 1))


def _pixel_strides(source: Tensor) -> Shape:
    _, _, height, width = source.shape
    return height * width * source.pitch, 1, width * source.pitch, source.pitch
