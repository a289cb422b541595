"""The window of a convolution or a pooling, over any number of spatial axes."""

import math
import weakref
from collections.abc import Sequence
from typing import cast

import numpy as np

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.model.window import spellings
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.tensor import MOST_ELEMENTS, Shape, Tensor, format_shape
from ocl4dnn.ops.window import Axis


class Window:
    """The geometry in a layer's parameters, which have up to three spellings for each setting."""

    _last: tuple[Shape | None, list[Axis]] = (None, [])
    """A bottom and its axes, which a layer asks for several times."""

    def __init__(self, layer: Layer, transposed: bool = False, most: int = MOST_ELEMENTS) -> None:
        # A cycle would keep a dropped net's weights until a collection.
        self._layer = cast(Layer, weakref.proxy(layer))
        self._transposed, self._most = transposed, most
        self._planar: str | None = None
        self._by_rank: dict[int, list[Axis]] = {}
        least = {"kernel_size": 1, "stride": 1, "pad": 0, "dilation": 1, "pad_end": 0}
        self.settings = {field: self._read(field, least[field]) for field in least}
        """The values that are stated: none, one for all axes, or one for each."""

    def _read(self, field: str, least: int) -> list[int]:
        (name, values), *others = spellings(self._layer.param, field).items() or [(field, [])]
        if others:
            self._layer.fail(f"give either {name} or {others[0][0]}, not both")
        if any(not least <= value <= self._most for value in values):
            self._layer.fail(f"{name} must be from {least} to {self._most:,}, not {format_shape(values)}")
        if " and " in name:
            self._planar = name
        return values

    def along(self, sizes: Shape, bottom: Shape) -> list[Axis]:
        """An axis for each of the bottom's spatial sizes. Where no kernel is stated it covers the axis."""
        if (rank := len(sizes)) not in self._by_rank:
            self._require_rank(rank, bottom)
            self._by_rank[rank] = [self._settings_along(index) for index in range(rank)]
        pairs = zip(sizes, self._by_rank[rank], strict=True)
        return [Axis(size, axis.kernel or size, *axis[2:]) for size, axis in pairs]

    def _settings_along(self, index: int) -> Axis:
        own = {field: values[index % len(values)] for field, values in self.settings.items() if values}
        kernel, stride, pad = own.get("kernel_size", 0), own.get("stride", 1), own.get("pad", 0)
        return Axis(0, kernel, stride, pad, own.get("dilation", 1), self._transposed, own.get("pad_end", pad) - pad)

    def _require_rank(self, rank: int, bottom: Shape) -> None:
        has = f"a bottom of {format_shape(bottom)} has {rank} spatial axes"
        if self._planar and rank != 2:
            self._layer.fail(f"{self._planar} are for 2 spatial axes, but {has}")
        for field, values in self.settings.items():
            if len(values) not in (0, 1, rank):
                self._layer.fail(f"{field} has {len(values)} values, but {has}; give one for each, or one for all")

    def axes(self, bottom: Shape) -> list[Axis]:
        """A convolution's axes, which follow the bottom's channels."""
        layer, (last, axes) = self._layer, self._last
        if bottom == last:
            return axes
        axes = self.along(bottom[layer.require_axis(layer.param.axis, bottom) + 1 :], bottom)
        if axes and not self.settings["kernel_size"]:
            layer.fail("it needs kernel_size, or kernel_h and kernel_w")
        self.require_fit(axes)
        self._last = bottom, axes
        return axes

    def require_fit(self, axes: Sequence[Axis]) -> None:
        if all(
            axis.size > 0 < axis.output and axis.size * axis.stride + 2 * axis.pad + axis.span <= MOST_ELEMENTS
            for axis in axes
        ):
            return
        plane, spans, pads = (format_shape([getattr(axis, name) for axis in axes]) for name in ("size", "span", "pad"))
        if any(axis.size < 1 for axis in axes):
            self._layer.fail(f"the bottom's planes of {plane} are empty")
        if any(axis.output < 1 for axis in axes):
            if self._transposed:
                self._layer.fail(f"a pad of {pads} leaves nothing of the output for an input of {plane}")
            self._layer.fail(f"the kernel spans {spans}, which is more than the input of {plane} with a pad of {pads}")
        self._layer.fail(f"the kernel, stride and pad reach past the limit of {MOST_ELEMENTS:,} positions")


def unfold(ops: Ops, source: Tensor, axes: Sequence[Axis], into: Tensor | None = None) -> Tensor:
    """What each tap sees at each output: from A x positions x B to A x (taps x outputs) x B."""
    count = math.prod(axis.kernel * axis.output for axis in axes)
    return ops.take_rows(source, Tensor.of(Derived((count,), _positions, tuple(axes), "int32")), into)


def _positions(*axes: Axis) -> Array:
    """For each tap and output, the input's position in row-major order, or -1."""
    flat, inside = np.zeros((), np.int64), np.ones((), bool)
    grids = np.ix_(*(range(axis.kernel) for axis in axes), *(range(axis.output) for axis in axes))
    for axis, tap, output in zip(axes, grids, grids[len(axes) :], strict=False):
        if axis.transposed:
            position, between = np.divmod(output + axis.pad - tap * axis.dilation, axis.stride)
            inside = inside & (between == 0)
        else:
            position = output * axis.stride - axis.pad + tap * axis.dilation
        flat, inside = flat * axis.size + position, inside & (position >= 0) & (position < axis.size)
    return np.where(inside, flat, -1)
