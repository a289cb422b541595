"""A net's first convolution on a CPU, which reads the picture where it lies."""

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.convolution.cpu_tiles import item_count, packed_weights, padded_bias, program, tiles_for
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities

_SEGMENT = 120
_MOST_PATCH_FLOATS = 32768
"""The patch lies on a worker thread's stack."""


def fits(op: ConvolutionSpec) -> bool:
    span = _SEGMENT * op.stride[1] + op.window[1] * op.dilation[1]
    small = op.source.shape[1] * op.window[0] * span <= _MOST_PATCH_FLOATS
    return op.reads_any_strides and op.source.dtype == "float32" and small


def launch(op: ConvolutionSpec, device: Capabilities) -> Launch:
    batch, _, height, _ = op.target.shape
    rows = ceil_div(batch * height, item_count(op, device))
    return launch_into(op.target, op, device, ceil_div(batch * height, rows), [rows])


def launch_into(
    target: Tensor, op: ConvolutionSpec, device: Capabilities, items: int, more: list[Argument], pool_side: int = 0
) -> Launch:
    """`more` are the arguments that follow the convolution's."""
    tile = tiles_for(op, device)[0]
    # With constant offsets compilers load all inputs of a step at once, so those need registers too.
    pixels = (device.vector_registers - tile.vectors - 1) // (tile.vectors + 1)
    tile = tile._replace(pixels=max(n for n in range(1, pixels + 1) if _SEGMENT % n == 0))
    defines = tile.defines(device) | {"DEPTH": op.source.shape[1], "SEGMENT": _SEGMENT, "POOL_SIDE": pool_side}
    source, operands = program("convolution_cpu_picture.cl", op, device, **defines)
    arguments: list[Argument] = [op.source, op.source.shape, op.source.strides, target, op.target.shape]
    arguments += [target.pitch, packed_weights(op, tile), padded_bias(op), op.pad, *more, *operands]
    return Launch(source, "picture", arguments, (items,), (1,))
