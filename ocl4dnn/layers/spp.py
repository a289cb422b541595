"""Spatial pyramid pooling."""

import math
from collections.abc import Sequence

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.pool_window import Windows, window_counts
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div, format_shape
from ocl4dnn.ops.window import Axis


@register("SPP")
class SPP(Layer):
    """Pools each plane into 1x1, 2x2, 4x4... bins, and joins them into one vector whatever the plane's size."""

    param_field = "spp_param"

    def setup(self) -> None:
        if not self.param.pyramid_height:
            self.fail("spp_param needs a pyramid_height of at least 1")
        self.method = {self.param.MAX: "MAX", self.param.AVE: "AVE"}.get(self.param.pool, "STOCHASTIC")

    def _level(self, plane: Shape, side: int) -> Windows:
        kernels = [ceil_div(size, side) for size in plane]
        axes = [Axis(size, n, n, (n * side - size + 1) // 2) for size, n in zip(plane, kernels, strict=True)]
        level = f"the pyramid's {side}x{side} bins on a plane of {format_shape(plane)}"
        if any(axis.pad >= axis.kernel for axis in axes):
            self.fail(f"some of {level} would hold nothing; lower pyramid_height or give a larger input")
        if any(axis.pad for axis in axes) and self.method == "STOCHASTIC":
            self.fail(f"{level} need a pad, which pool: STOCHASTIC does not allow")
        return Windows(axes, window_counts(axes))

    def _levels(self, shape: Shape) -> list[Windows]:
        self.require_rank(shape, 4)
        return [self._level(shape[2:], 2**level) for level in range(self.param.pyramid_height)]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        bins = sum(math.prod(level.counts) for level in self._levels(bottom[0]))
        images, channels = bottom[0][:2]
        return [(images, channels, 1, 1) if self.param.pyramid_height == 1 else (images, channels * bins)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops: list[Op] = []
        start = 0
        for (rows, columns), bins, _ in self._levels(bottom[0].shape):
            pooled = Tensor.new((*bottom[0].shape[:2], *bins))
            length = math.prod(pooled.shape[1:])
            ops.append(Pool(bottom[0], pooled, self.method, rows, columns, window_varies=True))
            ops.append(copy(pooled, top[0].narrow(1, start, length)))
            start += length
        return ops
