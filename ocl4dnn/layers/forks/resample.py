"""FlowNet2's two layers that resize."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register_yielding
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.interpolate import Interpolate
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_RADII = {"NEAREST": 0.5, "LINEAR": 1, "CUBIC": 2}


def _require_pixels(layer: Layer, bottom: Sequence[Shape]) -> None:
    for shape in bottom:
        layer.require_rank(shape, 4)
        if 0 in shape[2:]:
            layer.fail(f"a bottom of {format_shape(shape)} has no pixels")


@register_yielding("Resample")
class Resample(Layer):
    """Resizes to the second bottom's size, to `height` and `width`, or by `factor`.

    OpenCV lines up the first pixels of the two grids. The fork lines up their edges, and smooths what it shrinks.
    """

    param_field = "resample_param"
    bottoms = Count(least=1, most=2)

    def setup(self) -> None:
        param = self.param
        self._method = param.ResampleType.Name(param.type)
        if self._method not in _RADII:
            self.fail(f"type: {self._method} is not supported, only {', '.join(_RADII)}")
        if bool(param.height) != bool(param.width) or not 0 < param.factor < math.inf:
            self.fail("give a positive height and width, or a positive factor")
        runs_in_opencv = param.HasField("type") and self._method != "CUBIC"
        self._centred = param.centred if param.HasField("centred") else not runs_in_opencv
        if self._method == "CUBIC" and not self._centred:
            self.fail("type: CUBIC is always centred")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        param = self.param
        _require_pixels(self, bottom)
        if param.factor != 1 and (len(bottom) == 2 or param.height):
            self.fail("give either a factor, or else a second bottom or height and width")
        if len(bottom) == 2:
            plane = bottom[1][2:]
        elif param.height:
            plane = (param.height, param.width)
        elif param.HasField("factor"):
            plane = tuple(int(min(size * param.factor, 2**32)) for size in bottom[0][2:])
        else:
            self.fail("it needs a second bottom, height and width, or a factor")
        if 0 in plane:
            self.fail(f"factor: {param.factor:g} leaves no pixels of {format_shape(bottom[0])}")
        return [bottom[0][:2] + plane]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops, images = Ops(), bottom[0]
        steps = [old / new for old, new in zip(images.shape[2:], top[0].shape[2:], strict=True)]
        smooths = self._centred and self.param.antialias and max(steps) > 1 and self._method != "NEAREST"
        # The fork starts each axis by the other's step.
        for axis, step, other in zip((2, 3), steps, steps[::-1], strict=True):
            old, new, stretch = images.shape[axis], top[0].shape[axis], step if smooths else 1.0
            taps = math.ceil(2 * _RADII[self._method] * stretch)
            grid = (self._method, old, new, other / 2 - 0.5 if self._centred else None, stretch, taps)
            weights = None if self._method == "NEAREST" else Derived((taps, new), _weights, grid)
            images = ops.blend(images, axis, Derived((taps, new), _cells, grid, "int32"), weights)
        ops.map(images, into=top[0])
        return ops


def _taps(method: str, old: int, new: int, start: float | None, stretch: float, taps: int) -> tuple[Array, Array]:
    """The old cells that each new one reads, and their weights, as taps x new. OpenCV's grid has no `start`."""
    if method == "NEAREST":
        # These are the originals' orders and types of arithmetic, which decide a position that is nearly a tie.
        if start is None:
            nearest = np.floor(np.arange(new) * (1 / (new / old)))
        else:
            nearest = np.floor(np.arange(new, dtype=np.float32) * np.float32(old / new) + np.float32(start + 0.5))
        return np.clip(nearest, 0, old - 1), np.ones(new)
    positions = np.arange(new) * old / new + (start or 0)
    cells = np.floor(positions - _RADII[method] * stretch) + np.arange(1, taps + 1)[:, None]
    distance = np.abs(cells - positions) / stretch
    if method == "LINEAR":
        weights = 1 - distance
    else:  # Keys's cubic, with a = -0.5
        weights = (distance - 1) * np.where(
            distance < 1, (1.5 * distance - 1) * distance - 1, -0.5 * (distance - 2) ** 2
        )
    weights *= (distance < _RADII[method]) & (cells >= 0) & (cells < old)
    totals = weights.sum(axis=0)
    return np.where(weights != 0, cells, -1), weights / np.where(totals != 0, totals, 1)


def _cells(*grid: Any) -> Array:
    return _taps(*grid)[0]


def _weights(*grid: Any) -> Array:
    return _taps(*grid)[1]


@register_yielding("Accum")
class Accum(Layer):
    """Resizes its bottoms to one size, bilinearly and with the corners aligned, and joins their channels."""

    param_field = "accum_param"
    bottoms = Count(least=1)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        param = self.param
        _require_pixels(self, bottom)
        joined = bottom[: len(bottom) - param.have_reference]
        if not joined:
            self.fail("have_reference needs a bottom before the reference")
        if any(shape[0] != bottom[0][0] for shape in joined):
            self.fail(f"the bottoms must hold equally many images, but are {', '.join(map(format_shape, joined))}")
        plane = tuple(max(shape[axis] for shape in joined) for axis in (2, 3))
        if param.have_reference:
            plane = bottom[-1][2:]
        elif param.top_height > plane[0] and param.top_width > plane[1] and not param.size_divisible_by:
            plane = (param.top_height, param.top_width)  # OpenCV rounds size_divisible_by down, so it never enlarges
        return [(bottom[0][0], sum(shape[1] for shape in joined), *plane)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops, start = Ops(), 0
        for images in bottom[: len(bottom) - self.param.have_reference]:
            piece = top[0].narrow(1, start, images.shape[1])
            if images.shape != piece.shape:
                ops.append(Interpolate(images, images := Tensor.new(piece.shape)))
            ops.map(images, into=piece)
            start += piece.shape[1]
        return ops
