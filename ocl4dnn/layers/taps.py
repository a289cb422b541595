"""Where the taps of a convolution's kernel fall, over any number of spatial axes."""

import math
import weakref
from collections.abc import Sequence
from typing import NamedTuple, cast

import numpy as np

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.tensor import MOST_ELEMENTS, Shape, Tensor, format_shape


class Axis(NamedTuple):
    """One spatial axis of a convolution."""

    size: int = 1
    kernel: int = 1
    stride: int = 1
    pad: int = 0
    dilation: int = 1
    transposed: bool = False

    @property
    def span(self) -> int:
        return self.dilation * (self.kernel - 1) + 1

    @property
    def output(self) -> int:
        if self.transposed:
            return self.stride * (self.size - 1) + self.span - 2 * self.pad
        return (self.size + 2 * self.pad - self.span) // self.stride + 1


class Taps:
    """The geometry in a layer's `convolution_param`, which has up to three spellings for each setting."""

    def __init__(self, layer: Layer, transposed: bool = False) -> None:
        # A cycle would keep a dropped net's weights until a collection.
        self._layer = cast(Layer, weakref.proxy(layer))
        self._transposed = transposed
        self._planar: str | None = None
        self._settings = {
            "kernel_size": self._read("kernel_size", "kernel", least=1),
            "stride": self._read("stride", "stride", least=1) or [1],
            "pad": self._read("pad", "pad", least=0) or [0],
            "dilation": self._read("dilation", None, least=1) or [1],
        }

    def _read(self, field: str, prefix: str | None, least: int) -> list[int]:
        layer, param = self._layer, self._layer.param
        spellings = {field: list(getattr(param, field))}
        if prefix is None:
            spellings["hole"] = [param.hole] if param.HasField("hole") else []
        else:
            spellings[f"{prefix}_shape"] = list(getattr(param, f"{prefix}_shape").dim)
            if param.HasField(f"{prefix}_h") or param.HasField(f"{prefix}_w"):
                self._planar = f"{prefix}_h and {prefix}_w"
                spellings[self._planar] = [getattr(param, f"{prefix}_h"), getattr(param, f"{prefix}_w")]
        given = [name for name, values in spellings.items() if values]
        if len(given) > 1:
            layer.fail(f"give either {given[0]} or {given[1]}, not both")
        values = spellings[given[0]] if given else []
        if any(not least <= value <= MOST_ELEMENTS for value in values):
            layer.fail(f"{given[0]} must be from {least} to {MOST_ELEMENTS:,}, not {format_shape(values)}")
        return values

    def axes(self, bottom: Shape) -> list[Axis]:
        """One for each axis of the bottom after its channels."""
        layer = self._layer
        sizes = bottom[layer.require_axis(layer.param.axis, bottom) + 1 :]
        has = f"a bottom of {format_shape(bottom)} has {len(sizes)} spatial axes"
        if self._planar and len(sizes) != 2:
            layer.fail(f"{self._planar} are for 2 spatial axes, but {has}")
        if sizes and not self._settings["kernel_size"]:
            layer.fail("it needs kernel_size, or kernel_h and kernel_w")
        for field, values in self._settings.items():
            if len(values) not in (0, 1, len(sizes)):
                layer.fail(f"{field} has {len(values)} values, but {has}; give one for each, or one for all")
        kernel, stride, pad, dilation = (values * len(sizes) for values in self._settings.values())
        axes = [Axis(size, kernel[i], stride[i], pad[i], dilation[i], self._transposed) for i, size in enumerate(sizes)]
        self._require_fit(axes)
        return axes

    def _require_fit(self, axes: Sequence[Axis]) -> None:
        plane, spans, pads = (format_shape([getattr(axis, name) for axis in axes]) for name in ("size", "span", "pad"))
        if any(axis.size < 1 for axis in axes):
            self._layer.fail(f"the bottom's planes of {plane} are empty")
        if any(axis.output < 1 for axis in axes):
            if self._transposed:
                self._layer.fail(f"a pad of {pads} leaves nothing of the output for an input of {plane}")
            self._layer.fail(f"the kernel spans {spans}, which is more than the input of {plane} with a pad of {pads}")
        if any(axis.size * axis.stride + 2 * axis.pad + axis.span > MOST_ELEMENTS for axis in axes):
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
