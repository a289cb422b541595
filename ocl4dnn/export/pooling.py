"""The ONNX nodes for pooling, unpooling and pooling over boxes."""

import math

import numpy as np

from ocl4dnn.export.draft import FLOAT, INT64, Draft, Inexpressible, Term
from ocl4dnn.export.operators import translate
from ocl4dnn.export.views import Views
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.roi import Geometry, ROIPooling
from ocl4dnn.ops.unpool import Unpool
from ocl4dnn.ops.window import Axis

_FLOATS = np.finfo(np.float32)


class _Windows:
    """Runtimes disagree on `ceil_mode`, so a last, partial window is asked for by a longer trailing pad."""

    def __init__(self, op: Pool, draft: Draft) -> None:
        first = 0 if op.is_deep else 1
        self._draft, self._axes, self.counts = draft, op.axes[first:], op.counts[first:]
        self.sizes = tuple(axis.size for axis in self._axes)
        self.is_global = op.is_global and op.window_varies
        pairs = list(zip(self._axes, self.counts, strict=True))
        filled = [min(count, (axis.size + axis.pad - 1) // axis.stride + 1) for axis, count in pairs]
        self._empty = [count - own for count, own in zip(self.counts, filled, strict=True)]
        """How many windows along each axis start past the image."""
        rounds_up = op.rounding != "FLOOR"
        if op.rounding and not any(rounds_up and axis.pad_end + axis.stride > axis.span for axis in self._axes):
            self._ends = [axis.pad_end + rounds_up * (axis.stride - 1) for axis in self._axes]
        else:
            self._ends = [_reach(axis, count) for axis, count in zip(self._axes, filled, strict=True)]
            draft.pinned += [] if self.is_global else [self.sizes]

    def largest(self, x: str, with_places: bool) -> list[str]:
        if self.is_global and not with_places:
            return [self._draft.add("GlobalMaxPool", x)]
        best, *places = self._draft.add_several(1 + with_places, "MaxPool", x, **self._settings(padded=True))
        return [best, *places]

    def mean(self, x: str, divisor: str) -> str:
        draft, pads = self._draft, [axis.pad_end for axis in self._axes]
        if self.is_global:
            return draft.add("GlobalAveragePool", x)
        inner = [min(pad, end) for pad, end in zip(pads, self._ends, strict=True)]
        leading = [axis.pad for axis in self._axes]
        if divisor == "PADDED" and inner != self._ends and any(leading + inner):  # the pad counts, the overhang not
            x = draft.add("Pad", x, [0, 0, *leading, 0, 0, *inner])
            return draft.add("AveragePool", x, **self._settings(padded=False))
        counts_pad = divisor == "KERNEL" or (divisor == "PADDED" and inner == self._ends)
        return draft.add("AveragePool", x, **self._settings(padded=True), count_include_pad=int(counts_pad))

    def total(self, x: str) -> str:
        if self.is_global:
            return self._draft.add("ReduceSum", x, [2, 3])
        return self._draft.add("Mul", self.mean(x, "KERNEL"), float(math.prod(axis.kernel for axis in self._axes)))

    def with_empty(self, result: str, value: float) -> str:
        pads = [0] * (len(self._empty) + 4) + self._empty
        return self._draft.add("Pad", result, pads, value) if any(self._empty) else result

    def _settings(self, *, padded: bool) -> dict[str, list[int]]:
        axes = self._axes
        ends = [end if padded else max(end - axis.pad_end, 0) for axis, end in zip(axes, self._ends, strict=True)]
        if any(max(axis.pad * padded, end) >= axis.kernel for axis, end in zip(axes, ends, strict=True)):
            raise Inexpressible("its dilated windows need more padding than they have cells")
        settings = {
            "kernel_shape": [axis.kernel for axis in axes],
            "strides": [axis.stride for axis in axes],
            "pads": [axis.pad * padded for axis in axes] + ends,
        }
        is_dilated = any(axis.dilation > 1 for axis in axes)
        return settings | {"dilations": [axis.dilation for axis in axes]} if is_dilated else settings


def _reach(axis: Axis, count: int) -> int:
    """How far the last of that many windows extends past the image."""
    return max((count - 1) * axis.stride + axis.span - axis.pad - axis.size, 0)


@translate.register
def _pool(op: Pool, views: Views) -> None:
    if op.adaptive:
        raise Inexpressible("its windows are not evenly spaced")
    draft, windows = views.draft, _Windows(op, views.draft)
    add, shape = draft.add, (*op.target.shape[:2], *windows.counts)
    source = draft.reshape(views.in_order(op.source), *shape[:2], *windows.sizes)
    x = source.name
    if op.method == "MAX":
        result, *places = windows.largest(x, op.mask is not None)
        if op.mask:
            plane = draft.following([math.prod(windows.sizes)], source)
            index = places[0] if op.mask_index == "BLOB" else add("Mod", places[0], plane)
            views.write(op.mask, Term(windows.with_empty(add("Cast", index, to=FLOAT), -1.0), shape))
    elif op.method == "AVE":
        result = windows.mean(x, op.divisor)
    elif op.method == "SUM":
        result = windows.total(x)
    elif op.method == "L2":
        result = add("Sqrt", windows.mean(add("Mul", x, x), op.divisor))
    elif op.method == "LP":
        result = add("Pow", windows.total(add("Pow", add("Abs", x), float(op.power))), 1 / op.power)
    else:
        result = add("Div", windows.total(add("Mul", x, x)), add("Add", windows.total(x), float(_FLOATS.tiny)))
    views.write(op.target, Term(windows.with_empty(result, float(_FLOATS.min) * (op.method == "MAX")), shape))


@translate.register
def _unpool(op: Unpool, views: Views) -> None:
    draft, outer = views.draft, (1, 1) if op.in_blob else op.target.shape[:2]
    count, places = (tensor.size // math.prod(outer) for tensor in (op.source, op.target))
    values, mask = (views.read(tensor.reshape(*outer, count)) for tensor in (op.source, op.mask))
    zeros = draft.add("Pad", draft.add("ConstantOfShape", draft.following([*outer, places], values)), [0] * 5 + [1])
    # An index of -1 points at the further, last cell, which is then dropped.
    scattered = draft.add("ScatterElements", zeros, draft.add("Cast", mask, to=INT64), values, axis=2)
    views.write(op.target, Term(draft.part(scattered, 2, 0, -1), (*outer, places)))


@translate.register
def _roi_pooling(op: ROIPooling, views: Views) -> None:
    draft, binning = views.draft, op.binning
    if op.mask or op.source.shape[1] != op.target.shape[1]:
        raise Inexpressible("it has a mask or is position-sensitive")
    x, boxes, scale = views.read(op.source), views.read(op.boxes), float(binning.scale)
    if binning.geometry is Geometry.ROUNDED_CELLS and op.is_max:
        result = draft.add("MaxRoiPool", x, boxes, pooled_shape=binning.pooled, spatial_scale=scale)
    elif binning.geometry is Geometry.CENTRED_SAMPLES:
        images = draft.add("Cast", draft.add("Squeeze", draft.part(boxes, 1, 0, 1), [1]), to=INT64)
        settings = dict(zip(("output_height", "output_width"), binning.pooled, strict=True))
        mode = {"coordinate_transformation_mode": "half_pixel" if binning.aligned else "output_half_pixel"}
        corners = draft.part(boxes, 1, 1, 5)
        result = draft.add(
            "RoiAlign", x, corners, images, sampling_ratio=binning.samples, spatial_scale=scale, **settings, **mode
        )
    else:
        raise Inexpressible("no standard operator samples boxes in its way")
    views.write(op.target, Term(result, (*op.target.shape[:2], *binning.pooled)))
