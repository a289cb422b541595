"""Convolution on a GPU that passes inputs between the lanes of a sub-group, and needs no local memory."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.convolution.gpu_costs import blend, stream_time
from ocl4dnn.ops.convolution.gpu_gemm import traffic
from ocl4dnn.ops.convolution.gpu_program import Offer, divisor, padded_bias, program
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities

_STEP = 16
_BLOCKS, _HALF_BLOCKS = ((8, 2), (4, 4)), ((6, 2),)
"""The pixels and channels of a work-item. With halves, Intel's compiler spills on larger ones."""
_INPUT_TIME = 0.06
"""Microseconds that a sub-group needs for one input of each pixel, if it has its lanes to itself."""
_HALVES_GAIN = 1.5


def offers(op: ConvolutionSpec, device: Capabilities) -> Iterator[Offer]:
    outputs, inputs = op.weights.shape[:2]
    lanes = device.sub_group_size
    has_shuffles = device.shuffle_rate and _STEP <= lanes <= device.max_group_size
    if op.groups > 1 or op.transposed or inputs < _STEP or not has_shuffles:
        return
    halves = device.half_arithmetic and op.source.dtype == op.target.dtype == "float16"
    depth, rate = math.prod(op.window) * round_up(inputs, _STEP), device.shuffle_rate * (_HALVES_GAIN if halves else 1)
    for rank, (pixels, width) in enumerate(_HALF_BLOCKS if halves else _BLOCKS):
        sums = round_up(op.target.size // outputs, pixels) * round_up(outputs, lanes * width)
        throughput = sums * depth / device.compute_units / rate * (1 + 0.1 * rank)
        cost = blend(throughput, depth * _INPUT_TIME, stream_time(traffic(op), device))
        yield Offer(cost, f"shuffles_{pixels}x{width}", partial(_launches, op, pixels, width, halves, device))


def _launches(op: ConvolutionSpec, pixels: int, width: int, halves: bool, device: Capabilities) -> list[Launch]:
    (outputs, inputs), lanes = op.weights.shape[:2], device.sub_group_size
    count, blocks = op.target.size // outputs, ceil_div(outputs, lanes * width)
    source, operands = program(
        "convolution_gpu_shuffles.cl",
        op.steps,
        width,
        device,
        SOURCE_TYPE=op.source.ctype,
        TARGET_TYPE=op.target.ctype,
        LANES=lanes,
        PIXELS=pixels,
        HALVES=halves,
    )
    shape = blocks, *op.window, round_up(inputs, _STEP), lanes * width
    weights = Tensor.of(Derived(shape, _in_blocks, (op.weights, shape), "float16" if halves else "float32"))
    arguments: list[Argument] = [op.source, op.source.pitch, op.source.shape[2:], inputs, weights, padded_bias(op)]
    arguments += [op.target, op.target.pitch, count, outputs, *map(divisor, (blocks, *op.target.shape[:1:-1]))]
    arguments += [op.window, op.stride, op.pad, op.dilation, *operands]
    return [Launch(source, "shuffles", arguments, (ceil_div(count, pixels) * blocks * lanes,), (lanes,))]


def _in_blocks(weights: Array, shape: tuple[int, ...]) -> Array:
    blocks, _, _, depth, block = shape
    padded = np.pad(weights, [(0, blocks * block - len(weights)), (0, depth - weights.shape[1]), (0, 0), (0, 0)])
    return padded.reshape(blocks, block, *padded.shape[1:]).transpose(0, 3, 4, 2, 1)
