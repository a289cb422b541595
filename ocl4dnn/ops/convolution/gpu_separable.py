"""A depthwise convolution and the 1x1 convolution after it, in one launch on a GPU."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from operator import attrgetter

import numpy as np

from ocl4dnn.ops.base import Candidate, Launch, Op
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.convolution import gpu_gemm
from ocl4dnn.ops.convolution.gpu_product import FILTERED, Product, Walk
from ocl4dnn.ops.convolution.gpu_program import Offer
from ocl4dnn.ops.convolution.gpu_tiles import Tile, tiles
from ocl4dnn.ops.convolution.op import Convolution
from ocl4dnn.ops.steps import constant_chain, operand_tensors
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities

_MOST_LOADS = 50
"""Of sources, by one work-item in one step. They are all under way at once, each into registers of its own."""
_TAP_TIME = 3.6e-4
"""Microseconds for one tap of one chunk: two loads from the first-level cache."""
_STEP_DELAY = 0.3
_CONTENDERS = 3


@dataclass(frozen=True)
class Separable(Op):
    """Each tile of columns computes the depthwise result anew, so this pays only where launches cost the most."""

    depthwise: Convolution
    pointwise: Convolution

    @staticmethod
    def fits(first: Convolution, second: Convolution) -> bool:
        filters = first.is_depthwise and not (first.transposed or operand_tensors(first.steps))
        mixes = (second.window, second.stride, second.pad, second.groups) == ((1, 1), (1, 1), (0, 0), 1)
        return (
            filters and mixes and second.source == first.target and not (second.transposed or second.reads_any_strides)
        )

    @property
    def precision(self) -> str:
        return self.pointwise.precision

    @property
    def flops(self) -> int:
        return self.depthwise.flops + self.pointwise.flops

    @property
    def inputs(self) -> list[Tensor]:
        return [self.depthwise.source, *self.pointwise.inputs[1:]]

    @property
    def outputs(self) -> list[Tensor]:
        return self.pointwise.outputs

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        for offer in self.offers(device)[:_CONTENDERS]:
            yield Candidate(offer.name, offer.launches)
        first, second = (list(op.candidates(device)) for op in (self.depthwise, self.pointwise))
        yield Candidate("separately", lambda: first[0].launches() + second[0].launches())
        yield Candidate("universal", lambda: first[-1].launches() + second[-1].launches())

    def offers(self, device: Capabilities) -> list[Offer]:
        """The fused kernels, best first."""
        if not (found := gpu_gemm.family_of(self.pointwise, device)):
            return []
        (family, product), first = found, self.depthwise
        y, x = (Walk(first.target.shape[2 + i], 1, first.stride[i], first.pad[i], first.dilation[i]) for i in (0, 1))
        product, taps = replace(product, y=y, x=x, reading=FILTERED), math.prod(first.window)
        offers = []
        for tile in tiles(family):
            chunks = tile.rows * tile.chunks
            is_busy = 2 * chunks >= tile.items  # work-items without a row go through the taps all the same
            if is_busy and tile.fits(device) and ceil_div(chunks, tile.items) * taps * tile.width // 4 <= _MOST_LOADS:
                costs, extra = tile.costs, chunks * taps * _TAP_TIME * tile.width / 4
                costs = costs._replace(step=costs.step + extra, lone_step=costs.lone_step + extra + _STEP_DELAY)
                cost = costs.of(tile.load(product, 1, gpu_gemm.traffic(self.pointwise), device))
                offers.append(Offer(cost, f"separable_{tile.name}", partial(self._launches, product, tile, device)))
        return sorted(offers, key=attrgetter("cost"))

    def _launches(self, product: Product, tile: Tile, device: Capabilities) -> list[Launch]:
        first = self.depthwise
        shape = (math.prod(first.window) + 1, tile.steps(product) * tile.depth)
        filters = Tensor.of(Derived(shape, _filters, (first.weights, first.bias, shape)))
        code = constant_chain("depthwise_steps", first.steps, tile.width)
        op = replace(self.pointwise, source=first.source)
        # Rows pass through registers, so further stages would not start their loads any sooner.
        tile = replace(tile, stages=2, registers=0)
        return [gpu_gemm.multiply(op, product, tile, 1, device, gpu_gemm.Filter(filters, first.window, code))]


def _filters(weights: Array, bias: Array, shape: tuple[int, int]) -> Array:
    packed = np.zeros(shape, np.float32)
    packed[:-1, : len(weights)] = weights.reshape(len(weights), -1).T
    packed[-1, : len(weights)] = bias.ravel()
    return packed
