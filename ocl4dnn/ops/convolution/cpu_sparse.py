"""Direct convolution on a CPU that skips inputs of zero, and when it beats the one that does not."""

import math

import numpy as np

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import Array, Derived, filled
from ocl4dnn.ops.convolution.cpu_tiles import FETCH_COST, Tile, item_count, pack, padded_bias, program_for, work_share
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.memory import aligned_empty

_VECTORS = 8
"""So many sums hide the latency of two FMA units."""
_STEP_FLOATS = 4096
"""The weights of a step fill half of a first-level cache."""
_MOST_PIXELS, _MOST_MASKS = 100, 8192
"""These bound what lies on a worker thread's stack."""
_LEAST_DEPTH = 16
_PRODUCT_COST, _STEP_COST = 0.54, 6
"""Of an input channel, half of which are zero, and of a step, in input channels of the direct kernel."""
_FETCHED_SHARE = 0.85
"""A processor also fetches most of the weights that lie between those in use."""


def _chunk(device: Capabilities) -> int:
    return min(_STEP_FLOATS // (_VECTORS * device.vector_width), 64)


def _steps(op: ConvolutionSpec, device: Capabilities) -> int:
    return math.prod(op.window) * ceil_div(op.source.shape[1], _chunk(device))


def _longest_run(op: ConvolutionSpec, device: Capabilities) -> int:
    return min(_MOST_PIXELS, _MOST_MASKS // _steps(op, device))


def fits(op: ConvolutionSpec, device: Capabilities) -> bool:
    outputs, depth = op.weights.shape[:2]
    wide = depth >= _LEAST_DEPTH and 2 * outputs > _VECTORS * device.vector_width
    return op.groups == 1 and not op.transposed and wide and _steps(op, device) <= _MOST_MASKS


def relative_cost(op: ConvolutionSpec, device: Capabilities) -> float:
    """The expected time, over the direct kernel's."""
    if not op.rectified or device.vector_width < 8:  # narrower units cannot load a vector for every FMA
        return math.inf
    outputs, depth = op.weights.shape[:2]
    work = _PRODUCT_COST + _STEP_COST * ceil_div(depth, _chunk(device)) / depth
    # Each run of pixels fetches all the weights again.
    pixels = op.target.size // outputs
    fetching = ceil_div(pixels, _longest_run(op, device)) * _FETCHED_SHARE * FETCH_COST / max(pixels, FETCH_COST)
    return max(work, fetching) * round_up(outputs, _VECTORS * device.vector_width) / outputs


def launch(op: ConvolutionSpec, device: Capabilities) -> Launch:
    tile, (outputs, depth) = Tile(1, _VECTORS, device.vector_width), op.weights.shape[:2]
    pixels, blocks = op.target.size // outputs, ceil_div(outputs, tile.block)
    limits = {"CHUNK": _chunk(device), "MOST_PIXELS": _MOST_PIXELS, "MOST_MASKS": _MOST_MASKS}
    source, operands = program_for("convolution_cpu_sparse.cl", op, device, (), tile.defines(device) | limits)
    # Work-items that share pixels each look for the same zeros, so there are fewer than the direct kernel has.
    share = work_share(op, pixels, blocks, tile, min(item_count(op, device), 2 * device.compute_units))
    run = ceil_div(share[0], ceil_div(share[0], _longest_run(op, device)))
    packed = Derived((blocks * math.prod(op.weights.shape[1:]) + 1, tile.block), _pack, (op.weights, tile.block))
    arguments: list[Argument] = [op.source, op.source.shape, op.source.pitch, op.target, op.target.shape]
    arguments += [op.target.pitch, Tensor.of(packed), padded_bias(op), Tensor.of(filled((round_up(depth, 16),), 0.0))]
    arguments += [op.window, op.stride, op.dilation, op.pad, run, share, *operands]
    return Launch(source, "sparse", arguments, (ceil_div(blocks, share[1]), ceil_div(pixels, share[0])), (1, 1))


def _pack(weights: Array, block: int) -> Array:
    """The direct kernel's packing, and a last row that is zero if all weights are finite."""
    outputs, depth, *window = weights.shape
    packed = aligned_empty((ceil_div(outputs, block) * depth * math.prod(window) + 1, block))
    pack(weights, 1, depth, block, packed[:-1].reshape(-1, *window, depth, block))
    packed[-1] = not np.isfinite([weights.min(), weights.max()]).all()
    return packed
