"""Pooling over the windows of an image."""

from collections.abc import Sequence
from typing import Any

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops import pool
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div, format_shape

LAYOUTS = ("NCHW", "NHWC", "HWCN")
_SHAPE_FIELDS = ("kernel_shape", "stride_shape", "pad_shape")
_EXACT_IN_FLOAT32 = 2**24
_LARGEST_SETTING = 2**29  # kernels add a window, a stride and a pad as ints


def window_counts(sizes: Shape, kernel: Shape, stride: Shape, pad: Shape, *, floor: bool = False) -> Shape:
    """Caffe's output size on each axis. Padding on any axis drops, on all, a last window that starts past the image."""
    counts = []
    for size, extent, step, margin in zip(sizes, kernel, stride, pad, strict=True):
        span = size + 2 * margin - extent
        count = (span // step if floor else ceil_div(span, step)) + 1
        counts.append(count - (any(pad) and (count - 1) * step >= size + margin))
    return tuple(counts)


@register("Pooling")
class Pool(Layer):
    """The maximum, mean, root mean square or self-weighted mean of each window.

    `mask=True` adds a second result: where each maximum was found. `layout` names the axes of all arrays.
    """

    param_field = "pooling_param"
    tops = Count(least=1, most=2)
    takes_half = True
    layout = "NCHW"

    def __init__(self, *, mask: bool = False, layout: str = "NCHW", **fields: Any) -> None:
        self.layout = layout
        fields.setdefault("tops", 2 if mask else 1)
        super().__init__(**fields)

    def setup(self) -> None:
        if self.layout not in LAYOUTS:
            self.fail(f"layout must be one of {', '.join(LAYOUTS)}, not {self.layout!r}")
        self._method = self._enum("pool")
        self._floor = self._rounds_down()
        self._kernel, self._stride, self._pad = self._read_window()
        self._check_window()
        if self.top_count == 2 and self._method != "MAX":
            self.fail(f"a mask top needs pool: MAX, not {self._method}")

    def _enum(self, field: str) -> str:
        values = self.param.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
        return str(values[getattr(self.param, field)].name)

    def _rounds_down(self) -> bool:
        floors = {"round_mode": self._enum("round_mode") == "FLOOR", "ceil_mode": not self.param.ceil_mode}
        stated = {name: floor for name, floor in floors.items() if self.param.HasField(name)}
        if self.param.torch_pooling:
            stated["torch_pooling"] = True
        if len(set(stated.values())) > 1:
            self.fail(f"{' and '.join(stated)} disagree on how to round the output size")
        return any(stated.values())

    def _read_window(self) -> tuple[Shape | None, Shape, Shape]:
        if any(map(self.param.HasField, _SHAPE_FIELDS)):
            self.fail(f'{", ".join(_SHAPE_FIELDS)} belong to the type "NdPooling"')
        stride, pad = self._pair("stride", "stride"), self._pair("pad", "pad")
        return self._pair("kernel", "kernel_size"), stride or (1, 1), pad or (0, 0)

    def _pair(self, name: str, square: str) -> Shape | None:
        both, height, width = self.stated(square), self.stated(f"{name}_h"), self.stated(f"{name}_w")
        if (height is None) != (width is None) or (both is not None and height is not None):
            self.fail(f"give either {square}, or both {name}_h and {name}_w")
        return (both, both) if both is not None else None if height is None else (height, width)

    def _check_window(self) -> None:
        if self.param.global_pooling:
            if self._kernel or any(self._pad) or set(self._stride) != {1}:
                self.fail("global_pooling takes no kernel size, stride or pad")
            return
        if not self._kernel:
            self.fail("it needs kernel_size, or kernel_h and kernel_w, or global_pooling")
        for name, values in (("kernel size", self._kernel), ("stride", self._stride)):
            if not all(0 < value <= _LARGEST_SETTING for value in values):
                self.fail(f"the {name} must be from 1 to {_LARGEST_SETTING:,}, not {format_shape(values)}")
        if not all(0 <= pad < kernel for pad, kernel in zip(self._pad, self._kernel, strict=True)):
            self.fail(f"the pad ({format_shape(self._pad)}) must be below the kernel ({format_shape(self._kernel)})")
        if self._method == "STOCHASTIC" and any(self._pad):
            self.fail("pool: STOCHASTIC allows no pad")

    def top_dtypes(self, bottom: Sequence[str]) -> list[str]:
        return [bottom[0], "int32"][: self.top_count]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.require_rank(bottom[0], 4, " x ".join(self.layout))
        first = self.layout.index("H")
        plane = bottom[0][first : first + 2]
        return [bottom[0][:first] + self._window_counts(plane) + bottom[0][first + 2 :]] * self.top_count

    def _window_counts(self, plane: Shape) -> Shape:
        if 0 in plane:
            self.fail(f"an image of {format_shape(plane)} has no pixels to pool")
        kernel = self._kernel or plane
        counts = window_counts(plane, kernel, self._stride, self._pad, floor=self._floor)
        if min(counts) < 1:
            self.fail(f"a kernel of {format_shape(kernel)} does not fit an image of {format_shape(plane)}")
        return counts

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        source, target = self._as_images(bottom[0]), self._as_images(top[0])
        mask = self._mask(source, top[1]) if len(top) == 2 else None
        kernel = self._kernel or source.shape[2:]
        op = pool.Pool(
            source,
            target,
            self._method,
            (kernel[0], kernel[1]),
            (self._stride[0], self._stride[1]),
            (self._pad[0], self._pad[1]),
            self._enum("divisor"),
            window_varies=self.param.global_pooling,
            mask=mask,
            mask_index=self._enum("mask_index"),
            mask_last=self.layout != "NCHW",
            images_last=bottom[0].shape[3] if self.layout == "HWCN" else 1,
        )
        return [op]

    def _as_images(self, tensor: Tensor) -> Tensor:
        """An N x C x H x W view."""
        return tensor if self.layout == "NCHW" else self._merge_batch(tensor).transpose(0, 3, 1, 2)

    def _merge_batch(self, tensor: Tensor) -> Tensor:
        """With the batch last, all images are the channels of one."""
        height, width, channels, images = tensor.shape
        return tensor.reshape(1, height, width, channels * images) if self.layout == "HWCN" else tensor

    def _mask(self, source: Tensor, mask: Tensor) -> Tensor:
        index = self._enum("mask_index")
        cells = source.size if index == "BLOB" else source.shape[2] * source.shape[3]
        if mask.dtype == "float32" and cells - 1 > _EXACT_IN_FLOAT32:
            self.fail(
                f"the mask would count to {cells - 1:,} (mask_index: {index}), "
                f"but a float32 blob is exact only up to {_EXACT_IN_FLOAT32:,}"
            )
        return self._merge_batch(mask)
