"""A depthwise convolution and the 1x1 convolution after it, in one launch on a GPU."""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

import numpy as np

from ocl4dnn.ops.base import Candidate
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.convolution import gpu_gemm
from ocl4dnn.ops.convolution.gpu_product import FILTERED, Walk
from ocl4dnn.ops.convolution.gpu_program import Offer
from ocl4dnn.ops.convolution.gpu_tiles import Tile, tiles
from ocl4dnn.ops.convolution.joined import Joined
from ocl4dnn.ops.convolution.op import Convolution
from ocl4dnn.ops.steps import CHANNEL_PADDING, constant_chain, operand_tensors
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities

_MOST_LOADS = 50
"""Of sources, by one work-item in one step. They are all under way at once, each into registers of its own."""
_TAP_TIME = 3.6e-4
"""Microseconds for one tap of one chunk: two loads from the first-level cache."""
_PROLOGUE_TIME = 8e-5
_STEP_DELAY = 0.3
_CONTENDERS = 3


class Separable(Joined):
    """Each tile of columns computes the depthwise result anew, so a window pays only where launches cost the most."""

    first: Convolution
    second: Convolution

    @staticmethod
    def fits(first: Convolution, second: Convolution) -> bool:
        filters = first.is_depthwise and not (first.transposed or operand_tensors(first.steps))
        mixes = second.is_flat and second.groups == 1
        return (
            filters and mixes and second.source == first.target and not (second.transposed or second.reads_any_strides)
        )

    @property
    def precision(self) -> str:
        return self.second.precision

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        for offer in self.offers(device)[:_CONTENDERS]:
            yield Candidate(offer.name, offer.launches)
        yield from self.fallbacks(device)

    @property
    def is_prologue(self) -> bool:
        """Whether the depthwise convolution only scales and shifts, which costs little even in every tile."""
        return self.first.is_flat

    def offers(self, device: Capabilities) -> list[Offer]:
        """The fused kernels, best first."""
        first, op = self.first, replace(self.second, source=self.first.source)
        if not (found := gpu_gemm.family_of(self.second, device)):
            return []
        (family, product), taps = found, math.prod(first.window)
        if self.is_prologue:
            choice = [_slowed(tile, _PROLOGUE_TIME, 0.0) for tile in tiles(family)]
        else:
            y, x = (Walk(op.target.shape[2 + i], 1, first.stride[i], first.pad[i], first.dilation[i]) for i in (0, 1))
            product = replace(product, y=y, x=x, reading=FILTERED)
            # Rows pass through registers, so further stages would not start their loads any sooner.
            choice = [replace(tile, stages=2, registers=0) for tile in tiles(family) if _can_filter(tile, taps)]
            choice = [_slowed(tile, taps * _TAP_TIME, _STEP_DELAY) for tile in choice]
        shape = (taps + 1, round_up(first.source.shape[1], CHANNEL_PADDING))
        filters = Tensor.of(Derived(shape, _filters, (first.weights, first.bias, shape)))
        before = gpu_gemm.Filter(filters, first.window, constant_chain("depthwise_steps", first.steps, product.width))
        offers = gpu_gemm.offers_with(op, product, choice, device, before)
        return sorted((offer._replace(name=f"separable_{offer.name}") for offer in offers), key=attrgetter("cost"))


def _can_filter(tile: Tile, taps: int) -> bool:
    chunks = tile.rows * tile.chunks
    is_busy = 2 * chunks >= tile.items  # work-items without a row go through the taps all the same
    return is_busy and ceil_div(chunks, tile.items) * taps * tile.width // 4 <= _MOST_LOADS


def _slowed(tile: Tile, for_four_values: float, delay: float) -> Tile:
    costs, extra = tile.costs, tile.rows * tile.depth / 4 * for_four_values
    return replace(tile, costs=costs._replace(step=costs.step + extra, lone_step=costs.lone_step + extra + delay))


def _filters(weights: Array, bias: Array, shape: tuple[int, int]) -> Array:
    packed = np.zeros(shape, np.float32)
    packed[:-1, : len(weights)] = weights.reshape(len(weights), -1).T
    packed[-1, : len(weights)] = bias.ravel()
    return packed
