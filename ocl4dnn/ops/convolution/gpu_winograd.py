"""Winograd's convolution on a GPU: a transform, one matrix product for each point, and a transform back."""

import functools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ocl4dnn.ops.base import Argument, Launch, per_element, turnable
from ocl4dnn.ops.constant import Array, Derived, filled
from ocl4dnn.ops.convolution import gpu_gemm
from ocl4dnn.ops.convolution.gpu_costs import extra_launch_time, stream_time
from ocl4dnn.ops.convolution.gpu_program import (
    Offer,
    axis_defines,
    block_counts,
    divisor,
    has_half_matrix_units,
    has_ptx,
    padded_bias,
    program,
)
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import float_literal

_POINTS = {4: (0.0, 1.0, -1.0), 6: (0.0, 0.625, -0.625, 1.5, -1.5)}
"""By the span of a block, and besides infinity. These round several times better than the usual 1 and 2."""
_BLOCKS = {(3, 3): (4, 2), (5, 5): (2,)}
_LEAST_CHANNELS = 16
_MOST_SCRATCH = 32 << 20
"""Bytes for each compute unit. Speed is not worth running out of memory."""
_WIDTH = 2


def block_sizes(op: ConvolutionSpec, device: Capabilities) -> tuple[int, ...]:
    """There are none for matrix units, whose rounding the transforms would magnify."""
    plain = op.groups == 1 and op.stride == (1, 1) and not op.transposed and device.winograd
    on_matrix_units = {"tf32": has_ptx(device), "fp16": has_half_matrix_units(device)}.get(op.precision)
    if not plain or min(op.weights.shape[:2]) < _LEAST_CHANNELS or on_matrix_units:
        return ()
    # A transform holds all points of its block in registers.
    return tuple(block for block in _BLOCKS.get(op.window, ()) if (block + op.window[0] - 1) ** 2 <= device.most_sums)


def offers(op: ConvolutionSpec, device: Capabilities) -> Iterator[Offer]:
    for block in block_sizes(op, device):
        inner = products(op, block)
        if inner.source.nbytes + inner.target.nbytes > _MOST_SCRATCH * device.compute_units:
            continue
        moved = inner.source.nbytes + op.source.nbytes, inner.target.nbytes + op.target.nbytes
        transforms = sum(extra_launch_time(op, device) + stream_time(nbytes, device) for nbytes in moved)
        for offer in gpu_gemm.offers(inner, device):
            launches = functools.partial(_launches, op, inner, block, offer, device)
            yield Offer(offer.cost + transforms, f"winograd{block}_{offer.name}", launches)


def products(op: ConvolutionSpec, block: int) -> ConvolutionSpec:
    """The 1x1 convolution between the transforms. Its pixels are blocks, and its groups are points."""
    points = (block + op.window[0] - 1) ** 2
    blocks = op.target.shape[0] * math.prod(block_counts(op, (block, block)))
    outputs, inputs = (round_up(size, 4) for size in op.weights.shape[:2])
    return replace(
        op,
        source=Tensor.new_channels_last((blocks, points * inputs, 1, 1), 4),
        target=Tensor.new_channels_last((blocks, points * outputs, 1, 1), 4),
        weights=Derived((points * outputs, inputs, 1, 1), _transform_weights, (op.weights, block)),
        bias=filled((points * outputs,), 0.0),
        pad=(0, 0),
        dilation=(1, 1),
        groups=points,
        steps=(),
        precision="fp32",
    )


def _launches(
    op: ConvolutionSpec, inner: ConvolutionSpec, block: int, middle: Offer, device: Capabilities
) -> list[Launch]:
    to_points, _, from_points = matrices(block, op.window[0])
    source, operands = program(
        "convolution_gpu_winograd.cl",
        op.steps,
        _WIDTH,
        device,
        (),
        TYPE=op.target.ctype,
        BLOCK=block,
        SPAN=len(to_points),
        TO_POINTS=", ".join(map(float_literal, to_points.ravel())),
        FROM_POINTS=", ".join(map(float_literal, from_points.ravel())),
        RAGGED=op.source.shape[1] % 4 > 0,
        **axis_defines(DILATION=op.dilation),
    )
    down, across = block_counts(op, (block, block))
    batch, blocks = op.target.shape[0], inner.target.shape[0]
    outputs, inputs = (ceil_div(size, 4) * 4 // _WIDTH for size in op.weights.shape[:2])
    before: list[Argument] = [op.source, op.source.pitch, op.source.shape[2:], op.source.shape[1], inner.source, batch]
    before += [divisor(inputs), divisor(across), divisor(down), op.pad]
    after: list[Argument] = [inner.target, padded_bias(op), op.target, op.target.pitch, op.target.shape[2:], batch]
    after += [divisor(outputs), divisor(across), divisor(down), *operands]
    return [
        turnable(per_element(source, "to_points", before, blocks * inputs, device)),
        *middle.launches(),
        turnable(per_element(source, "from_points", after, blocks * outputs, device)),
    ]


@functools.cache
def matrices(block: int, window: int) -> tuple[Array, Array, Array]:
    """For inputs, weights and outputs along one axis: `outputs = third @ ((first @ inputs) * (second @ weights))`."""
    points = _POINTS[block + window - 1]
    others = [[other for other in points if other != point] for point in points]

    def powers(count: int) -> Array:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    inputs = [*(np.append(np.poly(roots)[::-1], 0) for roots in others), np.poly(points)[::-1]]
    scales = [math.prod(point - root for root in roots) for point, roots in zip(points, others, strict=True)]
    return np.array(inputs), powers(window) / np.array([*scales, 1])[:, None], powers(block).T


def _transform_weights(weights: Array, block: int) -> Array:
    outputs, inputs, window, _ = weights.shape
    line = matrices(block, window)[1]
    points = np.kron(line, line).astype(np.float32) @ weights.reshape(outputs * inputs, -1).T
    padding = (0, 0), (0, -outputs % 4), (0, -inputs % 4)
    return np.pad(points.reshape(-1, outputs, inputs), padding) if outputs % 4 or inputs % 4 else points
