"""Convolutions on a GPU that are no matrix product worth tiling: depthwise ones, and those with narrow groups."""

import math
from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from ocl4dnn.ops.base import Argument, Launch, per_element
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.convolution.gpu_program import Offer, axis_defines, block_counts, divisor, padded_bias, program
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities

if TYPE_CHECKING:
    from ocl4dnn.ops.convolution.op import Convolution

_BLOCKS = ((1, 1), (1, 2), (2, 1), (2, 2), (1, 4), (4, 1), (2, 4), (4, 2), (4, 4), (7, 1), (7, 2))
_MOST_UNROLLED = 450
"""Vector multiply-adds in one depthwise work-item."""


def depthwise_offers(op: "Convolution", device: Capabilities) -> Iterator[Offer]:
    if not op.is_depthwise or op.transposed or max(op.stride) > 4:
        return
    for width in (4, 8) if op.target.dtype == "float16" else (4,):
        for block in _BLOCKS:
            if math.prod((*block, *op.window)) <= _MOST_UNROLLED and math.prod(block) * width <= 64:
                name = f"depthwise_{block[0]}x{block[1]}x{width}"
                yield Offer(block != (2, 2), name, partial(_depthwise, op, block, width, device))


def _depthwise(op: "Convolution", block: tuple[int, int], width: int, device: Capabilities) -> list[Launch]:
    batch, channels = op.target.shape[:2]
    vectors, (down, across) = ceil_div(channels, width), block_counts(op, block)
    geometry = axis_defines(BLOCK=block, WINDOW=op.window, STRIDE=op.stride, DILATION=op.dilation)
    source, operands = program(
        "convolution_gpu_depthwise.cl", op.steps, width, device, (), TYPE=op.target.ctype, **geometry
    )
    arguments: list[Argument] = [op.source, op.source.pitch, op.source.shape[2:], _by_taps(op, width), padded_bias(op)]
    arguments += [op.target, op.target.pitch, op.target.shape[2:], batch]
    arguments += [divisor(vectors), divisor(across), divisor(down), op.pad, *operands]
    return [per_element(source, "depthwise", arguments, batch * down * across * vectors, device)]


def direct_offers(op: "Convolution", device: Capabilities) -> Iterator[Offer]:
    if op.groups > 1 or op.target.shape[1] <= 4 or op.reads_any_strides:
        for pixels in (1,) if op.transposed else (1, 4, 8):
            yield Offer(1e3 + (pixels != 4), f"direct_{pixels}", partial(direct, op, pixels, device))


def direct(op: "Convolution", pixels: int, device: Capabilities) -> list[Launch]:
    batch, channels, height, width = op.target.shape
    vectors, count = ceil_div(channels, 4), batch * height * width
    source, operands = program(
        "convolution_gpu_direct.cl",
        op.steps,
        4,
        device,
        (),
        SOURCE_TYPE=op.source.ctype,
        TARGET_TYPE=op.target.ctype,
        PIXELS=pixels,
        INPUTS=op.weights.shape[1],
        OUTPUTS=channels // op.groups,
        LANES=_lanes(op),
        TRANSPOSED=op.transposed,
        **axis_defines(WINDOW=op.window, STRIDE=op.stride, DILATION=op.dilation),
    )
    arguments: list[Argument] = [op.source, op.source.strides, op.source.shape[2:], _by_taps(op, 4), padded_bias(op)]
    arguments += [op.target, op.target.pitch, count, op.groups, divisor(vectors), divisor(width), divisor(height)]
    arguments += [op.pad, *operands]
    return [per_element(source, "direct", arguments, ceil_div(count, pixels) * vectors, device)]


def _lanes(op: "Convolution") -> str:
    if op.is_depthwise:
        return "OWN_INPUTS"
    if op.groups > 1 and op.target.shape[1] // op.groups % 4:
        return "OWN_GROUPS"
    return "SHARED_SCALARS" if op.reads_any_strides or op.weights.shape[1] % 4 else "SHARED_VECTORS"


def _by_taps(op: "Convolution", width: int) -> Tensor:
    shape = (*op.window, op.weights.shape[1], round_up(op.weights.shape[0], width))
    return Tensor.of(Derived(shape, _outputs_last, (op.weights, shape)))


def _outputs_last(weights: Array, shape: tuple[int, ...]) -> Array:
    packed = np.zeros(shape, np.float32)
    packed[..., : len(weights)] = weights.transpose(2, 3, 1, 0)
    return packed
