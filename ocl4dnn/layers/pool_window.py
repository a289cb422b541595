"""Where the windows of a pooling fall, by Caffe's rules and by those of PyTorch and ONNX."""

import weakref
from collections.abc import Sequence
from typing import NamedTuple, cast

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.window import Window
from ocl4dnn.ops.tensor import Shape, ceil_div, format_shape
from ocl4dnn.ops.window import Axis

_LARGEST_SETTING = 2**29  # kernels add a window, a stride and a pad as ints


class Windows(NamedTuple):
    axes: list[Axis]
    counts: Shape
    adaptive: bool = False
    """The windows are not evenly spaced, and each axis's kernel is only the largest."""


def window_counts(axes: Sequence[Axis], rounding: str = "CEIL") -> Shape:
    """In Caffe's CEIL, padding on any axis drops, on all, a last window that starts past the image."""
    if rounding == "FLOOR":
        return tuple(axis.output for axis in axes)
    drops = rounding == "CEIL_INSIDE" or any(axis.pad or axis.pad_end for axis in axes)
    lasts = [ceil_div(axis.slack, axis.stride) for axis in axes]
    return tuple(n + 1 - (drops and n * a.stride >= a.size + a.pad) for n, a in zip(lasts, axes, strict=True))


class PoolWindow:
    """The fields of a `pooling_param` that say where its windows lie."""

    def __init__(self, layer: Layer, *, transposed: bool = False, rounding: str = "CEIL") -> None:
        self._layer, param = cast(Layer, weakref.proxy(layer)), layer.param
        for name, both in (("kernel", "kernel_size"), ("stride", "stride"), ("pad", "pad")):
            if param.HasField(f"{name}_h") != param.HasField(f"{name}_w"):
                layer.fail(f"give either {both}, or both {name}_h and {name}_w")
        self.window = Window(layer, transposed, _LARGEST_SETTING)
        self._rounding, self._pad_mode = self._read_rounding(rounding), layer.enum("pad_mode")
        stated = self.window.settings
        self.is_padded = bool(param.pad_mode or any(stated["pad"] + stated["pad_end"]))
        is_moved = self.is_padded or max(stated["stride"] + stated["dilation"], default=1) > 1
        if 0 in param.output_size:
            layer.fail("output_size must be positive")
        if param.global_pooling and (stated["kernel_size"] or is_moved or param.output_size):
            layer.fail("global_pooling takes no kernel size, stride or pad")
        if param.output_size and (stated["kernel_size"] or is_moved) and not transposed:
            layer.fail("output_size takes no kernel size, stride or pad")
        if not (stated["kernel_size"] or param.global_pooling or param.output_size):
            layer.fail("it needs kernel_size, or kernel_h and kernel_w, or global_pooling, or output_size")
        if param.pad_mode and any(stated["pad"] + stated["pad_end"]):
            layer.fail(f"pad_mode: {self._pad_mode} takes no pad")
        if not transposed and stated["kernel_size"] and (rank := self._stated_rank()):
            self._require_cells(self.window.along((1,) * rank, (1,) * (rank + 2)))

    @property
    def steady_rounding(self) -> str:
        """The rounding, unless the kernel or the pad follows the size of the bottom."""
        return self._rounding if self._pad_mode == "EXPLICIT" and self.window.settings["kernel_size"] else ""

    def _stated_rank(self) -> int | None:
        """None if the settings disagree, which is reported with the bottom that they are used on."""
        lengths = {len(values) for values in self.window.settings.values()} - {0, 1}
        return None if len(lengths) > 1 else max(lengths, default=2)

    def _read_rounding(self, default: str) -> str:
        layer, param = self._layer, self._layer.param
        modes = {"round_mode": layer.enum("round_mode"), "ceil_mode": "CEIL" if param.ceil_mode else "FLOOR"}
        stated = {name: mode for name, mode in modes.items() if param.HasField(name)}
        if param.torch_pooling:
            stated["torch_pooling"] = "FLOOR"
        if len({mode == "FLOOR" for mode in stated.values()}) > 1:
            layer.fail(f"{' and '.join(stated)} disagree on how to round the output size")
        return next(iter(stated.values()), default)

    def _require_cells(self, axes: Sequence[Axis]) -> None:
        spans, pads = [axis.span for axis in axes], [max(axis.pad, axis.pad_end) for axis in axes]
        if max(spans) > _LARGEST_SETTING:
            self._layer.fail(f"the kernel spans {format_shape(spans)}, and the limit is {_LARGEST_SETTING:,}")
        if any(pad >= span for pad, span in zip(pads, spans, strict=True)):
            self._layer.fail(f"the pad ({format_shape(pads)}) must be below the kernel ({format_shape(spans)})")

    def output_size(self, bottom: Shape) -> Shape:
        sizes, axes = tuple(self._layer.param.output_size), len(bottom) - 2
        if len(sizes) not in (0, 1, axes):
            self._layer.fail(
                f"output_size has {len(sizes)} values, but a bottom of {format_shape(bottom)} has {axes} spatial axes"
            )
        return (sizes * axes)[:axes]

    def over(self, plane: Shape, bottom: Shape) -> Windows:
        """The windows on the spatial sizes of a bottom."""
        if 0 in plane:
            self._layer.fail(f"an image of {format_shape(plane)} has no pixels to pool")
        if counts := self.output_size(bottom):
            return _adaptive(plane, counts)
        axes = self.window.along(plane, bottom)
        if self._pad_mode != "EXPLICIT":
            return Windows(
                [_same(axis, self._pad_mode) for axis in axes], tuple(ceil_div(a.size, a.stride) for a in axes)
            )
        counts = window_counts(axes, self._rounding)
        if min(counts) < 1:
            kernel = format_shape([axis.span for axis in axes])
            self._layer.fail(f"a kernel of {kernel} does not fit an image of {format_shape(plane)}")
        return Windows(axes, counts)


def _same(axis: Axis, mode: str) -> Axis:
    total = max((ceil_div(axis.size, axis.stride) - 1) * axis.stride + axis.span - axis.size, 0)
    leading = total // 2 if mode == "SAME_UPPER" else total - total // 2
    return axis._replace(pad=leading, more_at_end=total - 2 * leading)


def _adaptive(plane: Shape, counts: Shape) -> Windows:
    """Where each axis leaves a remainder of at most one, these are ordinary windows, which have faster kernels."""
    pairs = list(zip(plane, counts, strict=True))
    even = all(size >= count and size % count <= 1 for size, count in pairs)
    axes = [Axis(size, min(ceil_div(size, count) + (not even), size), max(size // count, 1)) for size, count in pairs]
    return Windows(axes, counts, not even)
