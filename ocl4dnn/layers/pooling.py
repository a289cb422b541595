"""Pooling over the windows of a signal, an image or a volume."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ocl4dnn.layers.base import Count
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.pool_window import PoolWindow, Windows
from ocl4dnn.layers.registry import register
from ocl4dnn.layers.signatures import Masked, MaybeMasked, Sizes, given_fields, window_fields
from ocl4dnn.ops import pool
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.functions import AT_LEAST, AT_MOST, ROUND_AWAY
from ocl4dnn.ops.indices import ConvertIndices
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.ops.window import Axis
from ocl4dnn.runtime.discovery import DeviceChoice

LAYOUTS = ("NCHW", "NHWC", "HWCN")
_BYTES = ("uint8", "int8")
_EXACT_IN_FLOAT32 = 2**24
_MOST_CELLS_AT_ONCE = 25


@register("Pooling")
class Pool(MaybeMasked[Masked]):
    """The maximum, mean, sum or norm of each window, over one, two or three spatial axes.

    `kernel_size`, `stride`, `pad`, `pad_end`, `dilation` and `output_size` take a number, or one for each axis.
    As in Caffe, the stride is 1 unless it is given, and sizes round up. MAX passes over NaN.

    pool: MAX, AVE, SUM, L2 (the root of the mean square), LP (the p-norm) or STOCHASTIC.
    global_pooling, output_size: one window, or this many along each axis, in place of a kernel size.
    pad_mode: SAME_UPPER or SAME_LOWER pad for `ceil(size / stride)` windows, with an odd cell last or first.
    round_mode: CEIL, FLOOR, or CEIL_INSIDE, which is PyTorch's and ONNX's ceiling.
    divisor: AVE and L2 count the cells of the PADDED plane, the VALID ones, or the whole KERNEL.
        It is not a number to divide by; for that, scale a SUM.
    dtype: "uint8" or "int8" results, rounded to nearest and saturated.
    mask: adds a second result, where each maximum was found in its PLANE or BLOB (`mask_index`).
    layout: the channels come second (NCHW), last (NHWC), or last but for the batch (HWCN).
    """

    param_field = "pooling_param"
    tops = Count(least=1, most=2)
    takes_half = True
    layout = "NCHW"
    _rounding, _most_axes = "CEIL", 3

    def __init__(
        self,
        *,
        pool: Literal["MAX", "AVE", "SUM", "L2", "LP", "STOCHASTIC"] | str | int | None = None,
        kernel_size: Sizes | None = None,
        stride: Sizes | None = None,
        pad: Sizes | None = None,
        pad_end: Sizes | None = None,
        dilation: Sizes | None = None,
        pad_mode: Literal["SAME_UPPER", "SAME_LOWER"] | str | None = None,
        round_mode: Literal["CEIL", "FLOOR", "CEIL_INSIDE"] | str | int | None = None,
        ceil_mode: bool | None = None,
        global_pooling: bool | None = None,
        output_size: Sizes | None = None,
        divisor: Literal["PADDED", "VALID", "KERNEL"] | str | None = None,
        p: float | None = None,
        dtype: DTypeLike | None = None,
        mask: Masked = False,  # type: ignore[assignment]
        mask_index: Literal["PLANE", "BLOB"] | str | None = None,
        mask_dtype: DTypeLike | None = None,
        layout: str = "NCHW",
        kernel_h: int | None = None,
        kernel_w: int | None = None,
        stride_h: int | None = None,
        stride_w: int | None = None,
        pad_h: int | None = None,
        pad_w: int | None = None,
        torch_pooling: bool | None = None,
        engine: str | int | None = None,
        device: DeviceChoice = None,
        candidate: str | None = None,
        tops: int | None = None,
        **unknown: NoReturn,
    ) -> None:
        fields = window_fields(given_fields(locals(), "mask", "layout"))
        fields |= {name: _type_name(fields[name]) for name in ("dtype", "mask_dtype") if name in fields}
        self.layout = layout
        super().__init__(**{"tops": 2 if mask else 1, **fields})

    def setup(self) -> None:
        if self.layout not in LAYOUTS:
            self.fail(f"layout must be one of {', '.join(LAYOUTS)}, not {self.layout!r}")
        self._method, self._divisor = self.enum("pool"), self.enum("divisor")
        self._window = PoolWindow(self, rounding=self._rounding)
        self._bytes = self.enum("dtype").lower() if self.param.dtype else None
        if self._method == "STOCHASTIC" and self._window.is_padded:
            self.fail("pool: STOCHASTIC allows no pad")
        if self.top_count == 2 and self._method != "MAX":
            self.fail(f"a mask top needs pool: MAX, not {self._method}")
        if not 0 < self.param.p < math.inf or (self.param.HasField("p") and self._method != "LP"):
            self.fail("p must be positive and finite, and needs pool: LP")

    def call_dtypes(self, bottom: Sequence[str], out: Sequence[str]) -> tuple[list[str], list[str]]:
        read, made = super().call_dtypes(bottom, out)
        made[0] = self._bytes or (out[0] if out and out[0] in _BYTES else made[0])
        if bottom[0] == made[0] and self._method in ("MAX", "AVE"):
            read[0] = made[0]
        return read, made[:1] + ["int64"] * (len(made) - 1) if "int64" in out[1:] else made

    def top_dtypes(self, bottom: Sequence[str]) -> list[str]:
        return [self._bytes or bottom[0], self.enum("mask_dtype").lower()][: self.top_count]

    def _first_spatial(self) -> int:
        return self.layout.index("H")

    def _windows(self, shape: Shape) -> Windows:
        if not 1 <= len(shape) - 2 <= self._most_axes:
            meaning = " x ".join(self.layout)
            self.fail(f"the bottom must have 3 to 5 axes, such as {meaning}, but is {format_shape(shape)}")
        return self._window.over(shape[self._first_spatial() :][: len(shape) - 2], shape)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, first = bottom[0], self._first_spatial()
        return [shape[:first] + self._windows(shape).counts + shape[first + len(shape) - 2 :]] * self.top_count

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops: Ops = Ops()
        source, target, masks = bottom[0], top[0], top[1:]
        whole = target.dtype if target.dtype in _BYTES else self._bytes
        if rounds := bool(whole and source.dtype != whole):
            source = source if source.dtype == "float32" else ops.map(source)
            target = Tensor.new(target.shape)
        mask = Tensor.new(target.shape, "int32") if masks and masks[0].dtype == "int64" else next(iter(masks), None)
        ops.extend(self._pool(source, target, mask))
        if rounds:
            limits = np.iinfo(str(whole))
            clip = Step(AT_LEAST, (float(limits.min),)), Step(AT_MOST, (float(limits.max),))
            ops.map(target, Step(ROUND_AWAY), *clip, into=top[0])
        return [*ops, ConvertIndices(mask, masks[0])] if mask and mask is not masks[0] else ops

    def _pool(self, source: Tensor, target: Tensor, mask: Tensor | None) -> list[Op]:
        axes, counts, adaptive = self._windows(source.shape)
        whole = all(axis == Axis(axis.size, axis.size, axis.stride) for axis in axes) and max(counts) == 1
        if whole and len(axes) > 2:  # a volume is then one tall plane
            axes, counts = [Axis(size := math.prod(axis.size for axis in axes[:-1]), size), axes[-1]], (1, 1)
        *outer, depth, rows, columns = [Axis()] * (3 - len(axes)) + axes
        op = pool.Pool(
            self._as_images(source),
            self._as_images(target),
            self._method,
            rows,
            columns,
            depth,
            slices=math.prod(counts[:-2]),
            divisor=self._divisor,
            power=self.param.p,
            adaptive=adaptive,
            window_varies=adaptive or (whole and not self._window.window.settings["kernel_size"]),
            rounding=self._window.steady_rounding,
            mask=mask and self._mask(source, mask),
            mask_index=self.enum("mask_index"),
            mask_last=self.layout != "NCHW",
            images_last=source.shape[-1] if self.layout == "HWCN" else 1,
        )
        is_large = op.is_deep and (adaptive or rows.kernel * columns.kernel > _MOST_CELLS_AT_ONCE)
        splits = self.layout == "NCHW" and not mask and self._method != "STOCHASTIC" and source.dtype == "float32"
        return _axis_by_axis(op, axes[:-2], counts) if outer or (is_large and splits) else [op]

    def _as_images(self, tensor: Tensor) -> Tensor:
        """An N x C x H x W view."""
        return self._four_axes(tensor) if self.layout == "NCHW" else self._four_axes(tensor).transpose(0, 3, 1, 2)

    def _four_axes(self, tensor: Tensor) -> Tensor:
        """All spatial axes but the last count as rows. With the batch last, all images are the channels of one."""
        shape, first = tensor.shape, self._first_spatial()
        last = first + len(shape) - 3
        plane = math.prod(shape[first:last]), shape[last]
        if self.layout == "NCHW":
            return tensor.reshape(*shape[:2], *plane)
        return tensor.reshape(math.prod(shape[:first]), *plane, math.prod(shape[last + 1 :]))

    def _mask(self, source: Tensor, mask: Tensor) -> Tensor:
        index = self.enum("mask_index")
        cells = source.size if index == "BLOB" else math.prod(self._as_images(source).shape[2:])
        if mask.dtype == "float32" and cells - 1 > _EXACT_IN_FLOAT32:
            self.fail(
                f"the mask would count to {cells - 1:,} (mask_index: {index}), "
                f"but a float32 blob is exact only up to {_EXACT_IN_FLOAT32:,}"
            )
        return self._four_axes(mask)


def _axis_by_axis(op: pool.Pool, leading: Sequence[Axis], counts: Shape) -> list[Op]:
    """The last two axes together, and then each earlier one as the rows of an image."""
    ops: list[Op] = []
    source, result, op = op.source, op.target, replace(op, depth=Axis(), slices=1)
    for done, axis in enumerate([op.rows, *reversed(leading)]):
        at = len(leading) - done
        planes = math.prod([*result.shape[:2], *(earlier.size for earlier in leading[:at])])
        columns = Axis(width := math.prod(counts[at + 1 :])) if done else op.columns
        shape = (1, planes, counts[at], width if done else counts[-1])
        target = Tensor.new(shape) if at else result.reshape(*shape)
        images = source.reshape(1, planes, axis.size, columns.size)
        ops.append(replace(op, source=images, target=target, rows=axis, columns=columns))
        source = target
    return ops


def _type_name(dtype: Any) -> Any:
    """NumPy's names for a type, as the prototxt's. What is none is left for the schema to refuse."""
    try:
        name = np.dtype(dtype.lower() if isinstance(dtype, str) else dtype).name
    except TypeError:
        return dtype
    return name.upper()
