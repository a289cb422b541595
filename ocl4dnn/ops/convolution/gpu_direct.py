"""Convolutions on a GPU that are no matrix product worth tiling: depthwise ones, and those with narrow groups."""

import math
import operator
from collections.abc import Iterator
from functools import partial

import numpy as np

from ocl4dnn.ops import chain
from ocl4dnn.ops.base import Argument, Launch, per_element, turnable
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.convolution.gpu_costs import blend, stream_time, turns_of
from ocl4dnn.ops.convolution.gpu_program import Offer, axis_defines, block_counts, divisor, padded_bias, program
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities

_BLOCKS = {False: ((7, 2), (2, 4), (2, 2), (1, 1)), True: ((2, 4), (1, 2), (1, 1))}
"""Rows and columns of a depthwise work-item, by whether there is a stride. Best first."""
_WIDTH = 4
_LEAST_ITEMS = 256
"""For each compute unit. With fewer, a smaller block is better."""
_MOST_UNROLLED = 300
"""Vector multiply-adds in one depthwise work-item."""
_TURN_TIME = 1.7
_RUN = 32
_ROOMY_SUMS = 32

_DIRECT_RATES = {1: 35e3, 4: 52e3}
"""Multiply-adds in a microsecond on one compute unit, by the pixels of a work-item."""
_DIRECT_STEP_TIME = 0.1


def depthwise_offers(op: ConvolutionSpec, device: Capabilities) -> Iterator[Offer]:
    if not op.is_depthwise or op.transposed or any(map(operator.gt, op.stride, op.window)):
        return
    streaming = stream_time(op.source.nbytes + op.target.nbytes, device)
    # Its inputs and weights take several times the registers of its sums.
    most_sums = device.most_sums if device.most_sums >= _ROOMY_SUMS else 4
    for rank, (rows, columns) in enumerate(_BLOCKS[op.stride != (1, 1)]):
        if rows * columns * math.prod(op.window) <= _MOST_UNROLLED and rows * columns * _WIDTH <= most_sums:
            covered = math.prod(block_counts(op, (rows, columns))) * rows * columns / math.prod(op.target.shape[2:])
            too_few = op.target.size < _LEAST_ITEMS * device.compute_units * rows * columns * _WIDTH
            latency = 0.1 * rows * columns * _WIDTH if too_few else 0.0
            groups = ceil_div(round(op.target.size * covered), rows * columns * _WIDTH * chain.GROUP)
            latency += (turns_of(groups, op, device) - 1) * _TURN_TIME
            cost = blend(0.0, 0.0, streaming * (1 + 0.05 * rank) * covered**0.25) + latency
            launches = partial(_depthwise, op, (rows, columns), device)
            yield Offer(cost, f"depthwise_{rows}x{columns}x{_WIDTH}", launches)


def _depthwise(op: ConvolutionSpec, block: tuple[int, int], device: Capabilities) -> list[Launch]:
    batch, channels = op.target.shape[:2]
    vectors, (down, across) = ceil_div(channels, _WIDTH), block_counts(op, block)
    geometry = axis_defines(BLOCK=block, WINDOW=op.window, STRIDE=op.stride, DILATION=op.dilation)
    source, operands = program(
        "convolution_gpu_depthwise.cl", op.steps, _WIDTH, device, (), TYPE=op.target.ctype, RUN=_RUN, **geometry
    )
    shape = (ceil_div(vectors, _RUN), math.prod(op.window), _RUN * _WIDTH)
    weights = Tensor.of(Derived(shape, _in_runs, (op.weights, shape)))
    arguments: list[Argument] = [op.source, op.source.pitch, op.source.shape[2:], weights, padded_bias(op)]
    arguments += [op.target, op.target.pitch, op.target.shape[2:], batch]
    arguments += [divisor(vectors), divisor(across), divisor(down), op.pad, *operands]
    return [turnable(per_element(source, "depthwise", arguments, batch * down * across * vectors, device))]


def _in_runs(weights: Array, shape: tuple[int, int, int]) -> Array:
    runs, taps, channels = shape
    padded = np.pad(weights.reshape(-1, taps), ((0, runs * channels - len(weights)), (0, 0)))
    return padded.reshape(runs, channels, taps).transpose(0, 2, 1)


def direct_offers(op: ConvolutionSpec, device: Capabilities) -> Iterator[Offer]:
    if op.groups == 1 and op.target.shape[1] > 4 and not op.reads_any_strides:
        return
    depth = math.prod(op.weights.shape[1:]) / (math.prod(op.stride) if op.transposed else 1)
    products = op.target.size / op.target.shape[1] * round_up(op.target.shape[1], 4) * depth
    streaming = 1.3 * stream_time(op.source.nbytes + op.target.nbytes, device)
    for pixels in (1,) if op.transposed or op.is_depthwise else _DIRECT_RATES:
        throughput = products / device.compute_units / _DIRECT_RATES[pixels]
        turns = turns_of(ceil_div(op.target.size, 4 * pixels * chain.GROUP), op, device)
        cost = blend(throughput, turns * (depth + 10) * _DIRECT_STEP_TIME * pixels**0.25, streaming)
        yield Offer(cost, f"direct_{pixels}", partial(_direct, op, pixels, device))


def _direct(op: ConvolutionSpec, pixels: int, device: Capabilities) -> list[Launch]:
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
    arguments: list[Argument] = [op.source, op.source.strides, op.source.shape[2:], _by_taps(op), padded_bias(op)]
    arguments += [op.target, op.target.pitch, count, op.groups, divisor(vectors), divisor(width), divisor(height)]
    arguments += [op.pad, *operands]
    return [per_element(source, "direct", arguments, ceil_div(count, pixels) * vectors, device)]


def _lanes(op: ConvolutionSpec) -> str:
    if op.is_depthwise:
        return "OWN_INPUTS"
    if op.groups > 1 and op.target.shape[1] // op.groups % 4:
        return "OWN_GROUPS"
    return "SHARED_SCALARS" if op.reads_any_strides or op.weights.shape[1] % 4 else "SHARED_VECTORS"


def _by_taps(op: ConvolutionSpec) -> Tensor:
    shape = (*op.window, op.weights.shape[1], round_up(op.weights.shape[0], 4))
    return Tensor.of(Derived(shape, _outputs_last, (op.weights, shape)))


def _outputs_last(weights: Array, shape: tuple[int, ...]) -> Array:
    packed = np.zeros(shape, np.float32)
    packed[..., : len(weights)] = weights.transpose(2, 3, 1, 0)
    return packed
