"""A net's first convolution on a CPU, which reads the picture where it lies."""

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.convolution.cpu_tiles import Tile, item_count, packed_weights, padded_bias, program
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import ceil_div
from ocl4dnn.runtime.capabilities import Capabilities

_SEGMENT = 120
_MOST_PATCH_FLOATS = 32768
"""The patch lies on a worker thread's stack."""


def fits(op: ConvolutionSpec) -> bool:
    span = _SEGMENT * op.stride[1] + op.window[1] * op.dilation[1]
    small = op.source.shape[1] * op.window[0] * span <= _MOST_PATCH_FLOATS
    return op.reads_any_strides and op.source.dtype == "float32" and small


def launch(op: ConvolutionSpec, device: Capabilities, tile: Tile) -> Launch:
    batch, _, height, _ = op.target.shape
    # With constant offsets compilers load all inputs of a step at once, so those need registers too.
    pixels = (device.vector_registers - tile.vectors - 1) // (tile.vectors + 1)
    tile = tile._replace(pixels=max(n for n in range(1, pixels + 1) if _SEGMENT % n == 0))
    defines = tile.defines(device) | {"DEPTH": op.source.shape[1], "SEGMENT": _SEGMENT}
    source, operands = program("convolution_cpu_picture.cl", op, device, **defines)
    rows = ceil_div(batch * height, item_count(op, device))
    arguments: list[Argument] = [op.source, op.source.shape, op.source.strides, op.target, op.target.shape]
    arguments += [op.target.pitch, packed_weights(op, tile), padded_bias(op), op.pad, rows, *operands]
    return Launch(source, "picture", arguments, (ceil_div(batch * height, rows),), (1,))
