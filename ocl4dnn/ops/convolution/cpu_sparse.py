"""Direct convolution on a CPU that skips inputs of zero, and when it beats the one that does not."""

import math

import numpy as np

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import Array, Derived, filled
from ocl4dnn.ops.convolution.cpu_tiles import (
    FETCH_COST,
    Tile,
    has_heavy_weights,
    item_count,
    pack,
    padded_bias,
    program_for,
    work_share,
)
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.memory import aligned_empty

_VECTORS = 8
"""So many sums hide the latency of two FMA units."""
_SLOWNESS = {_VECTORS: 1.0, 6: 1.05, 5: 1.1, 4: 1.25}
"""Of a pair of pixels, by its vectors."""
_SHALLOW = 256
"""With no more input channels, a narrower tile gains too little to be worth another program."""
_MOST_PIXELS, _MOST_MASKS = 100, 8192
"""These bound what lies on a worker thread's stack."""
_LEAST_DEPTH = 16
_PRODUCT_COST, _STEP_COST = 0.54, 6
"""Of an input channel, half of which are zero, and of a step, in input channels of the direct kernel."""
_FETCHED_SHARE = 0.85
"""A processor also fetches most of the weights that lie between those in use."""


def _tile(op: ConvolutionSpec, device: Capabilities) -> Tile:
    """No pair spans two images, so a batch of single pixels has none. One alone can use the pairs' program."""
    (batch, outputs, height, width), depth = op.target.shape, op.weights.shape[1]
    if device.vector_registers < 3 * _VECTORS or height * width == 1 < batch:
        return Tile(1, _VECTORS, device.vector_width)
    tiles = [Tile(2, vectors, device.vector_width) for vectors in (_SLOWNESS if depth > _SHALLOW else [_VECTORS])]
    return min(tiles, key=lambda tile: _padding_cost(outputs, tile))


def _padding_cost(outputs: int, tile: Tile) -> float:
    return _SLOWNESS[tile.vectors] * round_up(outputs, tile.block) / outputs


def _chunk(tile: Tile, device: Capabilities) -> int:
    """The weights of a step leave a third of the first cache to the sums."""
    return 64 if 64 * 4 * tile.block <= device.first_cache * 2 // 3 else 32


def _longest_run(op: ConvolutionSpec, tile: Tile, device: Capabilities) -> int:
    steps = math.prod(op.window) * ceil_div(op.source.shape[1], _chunk(tile, device))
    return min(_MOST_PIXELS, _MOST_MASKS // steps) // tile.pixels * tile.pixels


def fits(op: ConvolutionSpec, device: Capabilities) -> bool:
    outputs, depth = op.weights.shape[:2]
    if op.groups > 1 or op.transposed or depth < _LEAST_DEPTH:
        return False
    tile = _tile(op, device)
    return 2 * outputs > tile.block and _longest_run(op, tile, device) > 0


def relative_cost(op: ConvolutionSpec, device: Capabilities) -> float:
    """The expected time, over the direct kernel's."""
    if not op.rectified or device.vector_width < 8:  # narrower units cannot load a vector for every FMA
        return math.inf
    tile, (outputs, depth) = _tile(op, device), op.weights.shape[:2]
    work = _PRODUCT_COST + _STEP_COST * ceil_div(depth, _chunk(tile, device)) / depth
    # Each run of pixels fetches all the weights again.
    pixels = op.target.size // outputs
    runs = ceil_div(pixels, _longest_run(op, tile, device))
    return max(work, runs * _FETCHED_SHARE * FETCH_COST / max(pixels, FETCH_COST)) * _padding_cost(outputs, tile)


def launch(op: ConvolutionSpec, device: Capabilities) -> Launch:
    tile, (batch, outputs, height, width), depth = _tile(op, device), op.target.shape, op.weights.shape[1]
    slots, blocks = batch * round_up(height * width, tile.pixels), ceil_div(outputs, tile.block)
    limits = {"CHUNK": _chunk(tile, device), "MOST_PIXELS": _MOST_PIXELS, "MOST_MASKS": _MOST_MASKS}
    source, operands = program_for("convolution_cpu_sparse.cl", op, device, (), tile.defines(device) | limits)
    share = _share(op, slots, blocks, tile, device)
    run = round_up(ceil_div(share[0], ceil_div(share[0], _longest_run(op, tile, device))), tile.pixels)
    packed = Derived((blocks * math.prod(op.weights.shape[1:]) + 1, tile.block), _pack, (op.weights, tile.block))
    arguments: list[Argument] = [op.source, op.source.shape, op.source.pitch, op.target, op.target.shape]
    arguments += [op.target.pitch, Tensor.of(packed), padded_bias(op), Tensor.of(filled((round_up(depth, 16),), 0.0))]
    arguments += [op.window, op.stride, op.dilation, op.pad, run, share, *operands]
    return Launch(source, "sparse", arguments, (ceil_div(blocks, share[1]), ceil_div(slots, share[0])), (1, 1))


def _share(op: ConvolutionSpec, slots: int, blocks: int, tile: Tile, device: Capabilities) -> tuple[int, int]:
    """The slots and blocks of one work-item. Those that share pixels each look for the same zeros, so they are few."""
    items = min(item_count(op, device), 2 * device.compute_units // tile.pixels)
    if not has_heavy_weights(op):
        return work_share(op, slots, blocks, tile, items)
    counts = range(1, min(items, blocks) + 1)
    shares = [(round_up(ceil_div(slots, items // parts), tile.pixels), ceil_div(blocks, parts)) for parts in counts]
    return min(shares, key=lambda share: share[1] * (share[0] * _PRODUCT_COST + FETCH_COST))


def _pack(weights: Array, block: int) -> Array:
    """The direct kernel's packing, and a last row that is zero if all weights are finite."""
    outputs, depth, *window = weights.shape
    packed = aligned_empty((ceil_div(outputs, block) * depth * math.prod(window) + 1, block))
    pack(weights, 1, depth, block, packed[:-1].reshape(-1, *window, depth, block))
    packed[-1] = not np.isfinite([weights.min(), weights.max()]).all()
    return packed
