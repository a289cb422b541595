"""DeconvNet's reverse of pooling."""

from collections.abc import Sequence

import numpy as np

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.lowering import Ops, unpool
from ocl4dnn.layers.registry import register_yielding
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div, format_shape


@register_yielding("Unpooling")
class Unpooling(Layer):
    """Returns each value to its window: MAX to where a mask points, or else to the first cell; TILE and AVE to all."""

    param_field = "unpooling_param"
    bottoms = Count(least=1, most=2)

    def setup(self) -> None:
        param = self.param
        self._method = param.UnpoolMethod.Name(param.unpool)
        self._plane = self._pair("unpool_size", "unpool")
        self._kernel, self._stride = self._pair("kernel_size", "kernel"), self._pair("stride", "stride")
        if param.pad or param.pad_h or param.pad_w:
            self.fail("pad must be 0")

    def _pair(self, both: str, prefix: str) -> Shape:
        sides = tuple(self.stated(f"{prefix}_{axis}") for axis in "hw")
        pair = (getattr(self.param, both),) * 2 if sides == (None, None) else sides
        if not all(pair) or (pair is sides and self.param.HasField(both)):
            self.fail(f"give either a positive {both}, or a positive {prefix}_h and {prefix}_w")
        return pair

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape = bottom[0]
        self.require_rank(shape, 4)
        if 0 in shape[2:]:
            self.fail(f"a bottom of {format_shape(shape)} has no pixels")
        if len(bottom) == 2 and bottom[1] != shape:
            self.fail(f"the mask must be {format_shape(shape)} like the first bottom, not {format_shape(bottom[1])}")
        return [shape[:2] + self._plane]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        if self._method == "MAX" and len(bottom) == 2:
            return unpool(bottom[0], bottom[1], top[0])
        ops, images = Ops(), bottom[0]
        for axis, new, kernel, stride in zip((2, 3), self._plane, self._kernel, self._stride, strict=True):
            old = images.shape[axis]
            if self._method == "MAX":
                images = ops.blend(images, axis, Derived((1, new), _first_cells, (old, new, stride), "int32"))
                continue
            taps = min(ceil_div(kernel, stride), old)
            cells = Derived((taps, new), _covering, (old, new, kernel, stride, taps), "int32")
            weights = Derived(cells.shape, _shares, (cells, kernel, stride, self._method == "AVE"))
            images = ops.blend(images, axis, cells, weights)
        ops.map(images, into=top[0])
        return ops


def _first_cells(old: int, new: int, stride: int) -> Array:
    """For each new cell, the window that starts there, or -1. The last cell takes those that start beyond it."""
    windows, rest = np.divmod(np.arange(new), stride)
    cells = np.where((rest == 0) & (windows < old), windows, -1)
    if (old - 1) * stride >= new:
        cells[-1] = old - 1
    return cells


def _covering(old: int, new: int, kernel: int, stride: int, taps: int) -> Array:
    """For each new cell, the windows that hold it, filled up with -1."""
    cells = np.arange(new)
    windows = np.minimum(cells // stride, old - 1) - np.arange(taps)[:, None]
    return np.where((windows >= 0) & (cells < windows * stride + kernel), windows, -1)


def _shares(windows: Array, kernel: int, stride: int, averages: bool) -> Array:
    sizes = np.minimum(kernel, windows.shape[1] - windows.astype(np.int64) * stride)
    return 1 / sizes if averages else np.ones(windows.shape)
