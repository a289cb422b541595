"""A block of MobileNet v2's kind in one launch on a CPU, so that its wide tensors never leave the cache."""

import math
from collections.abc import Iterator
from functools import partial
from typing import cast

from ocl4dnn.ops.base import Argument, Candidate, Launch
from ocl4dnn.ops.convolution import cpu_sparse
from ocl4dnn.ops.convolution.cpu_depthwise import packed_filters
from ocl4dnn.ops.convolution.cpu_tiles import (
    CACHED_FLOATS,
    Tile,
    overlapping_item_count,
    packed_weights,
    padded_bias,
    program_for,
    tiles_for,
)
from ocl4dnn.ops.convolution.joined import Joined, parts_of
from ocl4dnn.ops.convolution.op import Convolution
from ocl4dnn.ops.steps import constant_chain, operand_tensors
from ocl4dnn.ops.tensor import ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities

_WINDOW, _VECTORS, _SPAN = 3, 3, 58
_MOST_LAST_WEIGHTS = CACHED_FLOATS // 4
"""Every core reads them all, and a last layer with more of them gains more by skipping zeros."""
_SPLITTING_BLOCKS = 1.1
"""The next layer divides its work by rows, and so fetches what other cores have written."""
_MOST_RECOMPUTED = 1.5
_TALL_RUN = 28
"""Rows. The two that neighbours both compute are then few, and more work-items than cores even out the load."""


class Expanded(Joined):
    """A 1x1 convolution and a depthwise one, or such a pair and a further 1x1 convolution."""

    first: "Convolution | Expanded"
    second: Convolution

    @property
    def _layers(self) -> list[Convolution]:
        return cast(list[Convolution], parts_of(self))

    def fits(self, device: Capabilities) -> bool:
        """The size of the picture has no say, so that a plan which is carried over to another equals a new one.

        A pair that does not widen, or that follows a ReLU as in MobileNet v1, gains too little for another program.
        """
        first, middle, *rest = layers = self._layers
        is_window = (middle.window, middle.dilation) == ((_WINDOW, _WINDOW), (1, 1)) and max(middle.pad) <= 1
        filters = middle.is_depthwise and is_window and middle.stride in ((1, 1), (2, 2))
        if not (filters and all(op.is_flat and op.groups == 1 for op in (first, *rest))):
            return False
        is_plain = not any(op.transposed or op.reads_any_strides or op.source.dtype != "float32" for op in layers)
        if not is_plain or operand_tensors(first.steps + middle.steps):
            return False
        wide, inputs = first.weights.shape[:2]
        if not rest:
            return wide > inputs and not first.rectified
        narrows = rest[0].target.shape[1] < wide and math.prod(rest[0].weights.shape) <= _MOST_LAST_WEIGHTS
        return narrows and not (first.rectified and cpu_sparse.fits(first, device))

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        """With a last layer, cores can only divide the rows. Many cores get so few that most are computed twice."""
        apart, universal = self.fallbacks(device)
        shares = self._shares(device)
        best = min(shares, key=shares.__getitem__) if len(self._layers) == 2 else next(iter(shares))
        joined = Candidate("cpu_expanded", partial(self._launches, device, best))
        yield from (joined, apart) if shares[best] <= _MOST_RECOMPUTED * min(shares.values()) else (apart, joined)
        yield universal

    def _shares(self, device: Capabilities) -> dict[tuple[int, int], float]:
        """The time for each choice of a work-item's rows and blocks. The first has all blocks."""
        first, middle = self._layers[:2]
        (batch, wide, height, _), stride = middle.target.shape, middle.stride[0]
        rows, blocks = batch * height, ceil_div(wide, _tile(first, device).block)
        items = overlapping_item_count(first, device, rows, _TALL_RUN)
        shares = {}
        for parts in range(1, min(items, blocks) + 1):
            own_rows, own_blocks = share = ceil_div(rows, items // parts), ceil_div(blocks, parts)
            shares[share] = own_blocks * ((own_rows - 1) * stride + _WINDOW) * (_SPLITTING_BLOCKS if parts > 1 else 1)
        return shares

    def _launches(self, device: Capabilities, share: tuple[int, int]) -> list[Launch]:
        first, middle, *rest = self._layers
        last = rest[0] if rest else first.changed(steps=())  # its weights only stand in for the arguments
        tile, target, stride = _tile(first, device), self.second.target, middle.stride[0]
        between = (("after_expanding", first.steps), ("after_filtering", middle.steps))
        functions = "".join(f"\n{constant_chain(name, steps, tile.width)}" for name, steps in between)
        defines = tile.defines(device) | {"SPAN": _SPAN}
        source, operands = program_for("convolution_cpu_expanded.cl", last, device, (), defines, functions)
        batch, wide, height, width = middle.target.shape
        longest = ((_SPAN - _WINDOW) // stride + 1) // tile.pixels * tile.pixels
        strip = round_up(ceil_div(width, ceil_div(width, longest)), tile.pixels)
        arguments: list[Argument] = [first.source, first.source.shape, first.source.pitch]
        arguments += [target, target.shape, target.pitch, packed_weights(first, tile), padded_bias(first)]
        arguments += [packed_filters(middle, device), padded_bias(middle), packed_weights(last, tile)]
        arguments += [padded_bias(last), wide, target.shape[1] if rest else 0, stride, middle.pad, strip, share]
        grid = ceil_div(wide, share[1] * tile.block), ceil_div(batch * height, share[0])
        return [Launch(source, "expanded", [*arguments, *operands], grid, (1, 1))]


def _tile(op: Convolution, device: Capabilities) -> Tile:
    """One tile serves all channel counts, so that a net needs few programs."""
    return next(tile for tile in tiles_for(op, device) if tile.vectors == _VECTORS)
