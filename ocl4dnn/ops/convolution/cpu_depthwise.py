"""Depthwise convolution on a CPU."""

import numpy as np

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.convolution.cpu_tiles import padded_bias, program
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities

_COLUMNS = 7
"""Divides the widths of nets made for 224 x 224 pictures, and leaves registers for the taps."""
_WIDEST_REACH = 16
_LEAST_ITEM_OUTPUTS = 16384


def fits(op: ConvolutionSpec) -> bool:
    """A row of taps is unrolled, so it must be short."""
    return (
        op.is_depthwise and not op.transposed and max(op.window[1] * op.dilation[1], 4 * op.stride[1]) <= _WIDEST_REACH
    )


def launch(op: ConvolutionSpec, device: Capabilities) -> Launch:
    batch, _, height, _ = op.target.shape
    source, operands = program("convolution_cpu_depthwise.cl", op, device, COLUMNS=_COLUMNS)
    items = max(1, min(2 * device.compute_units, op.target.size // _LEAST_ITEM_OUTPUTS))
    rows = ceil_div(batch * height, items)
    arguments: list[Argument] = [op.source, op.source.shape, op.source.pitch, op.target, op.target.shape]
    arguments += [op.target.pitch, packed_filters(op, device), padded_bias(op), op.pad, rows, *operands]
    return Launch(source, "depthwise", arguments, (ceil_div(batch * height, rows),), (1,))


def packed_filters(op: ConvolutionSpec, device: Capabilities) -> Tensor:
    width = device.vector_width
    return Tensor.of(Derived((ceil_div(op.weights.shape[0], width), *op.window, width), _pack, (op.weights, width)))


def _pack(weights: Array, width: int) -> Array:
    padded = np.pad(weights[:, 0], [(0, -len(weights) % width), (0, 0), (0, 0)])
    return padded.reshape(-1, width, *weights.shape[2:]).transpose(0, 2, 3, 1)
