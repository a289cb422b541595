"""Spatial pyramid pooling."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.pooling import window_counts
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div, format_shape


class _Level(NamedTuple):
    kernel: tuple[int, int]
    pad: tuple[int, int]
    bins: Shape


@register("SPP")
class SPP(Layer):
    """Pools each plane into 1x1, 2x2, 4x4... bins, and joins them into one vector whatever the plane's size."""

    param_field = "spp_param"

    def setup(self) -> None:
        if not self.param.pyramid_height:
            self.fail("spp_param needs a pyramid_height of at least 1")
        self.method = {self.param.MAX: "MAX", self.param.AVE: "AVE"}.get(self.param.pool, "STOCHASTIC")

    def _level(self, plane: Shape, side: int) -> _Level:
        kernel = ceil_div(plane[0], side), ceil_div(plane[1], side)
        pad = (kernel[0] * side - plane[0] + 1) // 2, (kernel[1] * side - plane[1] + 1) // 2
        level = f"the pyramid's {side}x{side} bins on a plane of {format_shape(plane)}"
        if pad[0] >= kernel[0] or pad[1] >= kernel[1]:
            self.fail(f"some of {level} would hold nothing; lower pyramid_height or give a larger input")
        if any(pad) and self.method == "STOCHASTIC":
            self.fail(f"{level} need a pad, which pool: STOCHASTIC does not allow")
        return _Level(kernel, pad, window_counts(plane, kernel, kernel, pad))

    def _levels(self, shape: Shape) -> list[_Level]:
        self.require_rank(shape, 4)
        return [self._level(shape[2:], 2**level) for level in range(self.param.pyramid_height)]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        bins = sum(math.prod(level.bins) for level in self._levels(bottom[0]))
        images, channels = bottom[0][:2]
        return [(images, channels, 1, 1) if self.param.pyramid_height == 1 else (images, channels * bins)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops: list[Op] = []
        start = 0
        for kernel, pad, bins in self._levels(bottom[0].shape):
            pooled = Tensor.new((*bottom[0].shape[:2], *bins))
            length = math.prod(pooled.shape[1:])
            ops.append(Pool(bottom[0], pooled, self.method, kernel, kernel, pad, window_varies=True))
            ops.append(copy(pooled, top[0].narrow(1, start, length)))
            start += length
        return ops
