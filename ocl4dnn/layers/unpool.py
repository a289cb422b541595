"""The reverse of max pooling."""

from collections.abc import Sequence
from typing import Literal, NoReturn

from ocl4dnn.layers.base import Count
from ocl4dnn.layers.lowering import unpool
from ocl4dnn.layers.pool_window import PoolWindow
from ocl4dnn.layers.registry import register_yielding
from ocl4dnn.layers.signatures import OneTop, Sizes, given_fields, window_fields
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.indices import ConvertIndices
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.runtime.discovery import DeviceChoice

_WINDOW = ("kernel", "stride", "pad", "dilation", "output_size", "mask_index")


@register_yielding("Unpool")
class Unpool(OneTop):
    """Puts each value where a pooling's mask points, among zeros. Call it on the values and the mask.

    Give it the window of that pooling, or the `output_size` that was pooled. Of several values for one place the last
    wins, and an index of -1 points nowhere. `layout` is "NCHW" or "NHWC".
    """

    param_field = "pooling_param"
    bottoms = Count(exactly=2)
    layout = "NCHW"

    def __init__(
        self,
        *,
        kernel_size: Sizes | None = None,
        stride: Sizes | None = None,
        pad: Sizes | None = None,
        pad_end: Sizes | None = None,
        dilation: Sizes | None = None,
        output_size: Sizes | None = None,
        mask_index: Literal["PLANE", "BLOB"] | str | None = None,
        layout: str = "NCHW",
        device: DeviceChoice = None,
        candidate: str | None = None,
        **unknown: NoReturn,
    ) -> None:
        self.layout = layout
        super().__init__(**window_fields(given_fields(locals(), "layout")))

    def setup(self) -> None:
        for field, _ in self.param.ListFields():
            if not field.name.startswith(_WINDOW) or field.name == "pad_mode":
                self.fail(f"it takes a window, output_size and mask_index, but no {field.name}")
        if self.layout not in ("NCHW", "NHWC"):
            self.fail(f"layout must be NCHW or NHWC, not {self.layout!r}")
        self._window = PoolWindow(self, transposed=True)

    def call_dtypes(self, bottom: Sequence[str], out: Sequence[str]) -> tuple[list[str], list[str]]:
        read, made = super().call_dtypes(bottom, out)
        return [read[0], *(kind if kind in ("int32", "int64") else "float32" for kind in bottom[1:])], made

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, first = bottom[0], self.layout.index("H")
        plane = shape[first:][: len(shape) - 2]
        if len(shape) < 3 or 0 in plane:
            self.fail(f"the bottom needs images, channels and pixels, but is {format_shape(shape)}")
        if bottom[1] != shape:
            self.fail(f"the mask must be {format_shape(shape)} like the first bottom, not {format_shape(bottom[1])}")
        if not (sizes := self._window.output_size(shape)):
            axes = self._window.window.along(plane, shape)
            self._window.window.require_fit(axes)
            sizes = tuple(axis.output for axis in axes)
        return [shape[:first] + sizes + shape[first + len(plane) :]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        rank = len(top[0].shape)
        order = range(rank) if self.layout == "NCHW" else (0, rank - 1, *range(1, rank - 1))
        indices = Tensor.new(bottom[1].shape, "int32") if bottom[1].dtype == "int64" else bottom[1]
        source, mask, target = (tensor.transpose(*order) for tensor in (bottom[0], indices, top[0]))
        ops = unpool(source, mask, target, in_blob=self.enum("mask_index") == "BLOB")
        return ops if indices is bottom[1] else [ConvertIndices(bottom[1], indices), *ops]
