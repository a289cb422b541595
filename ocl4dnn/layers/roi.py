"""Layers that pool regions of interest, given as rows of (image, x1, y1, x2, y2), into a fixed grid of bins."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn

import numpy as np

from ocl4dnn.engine.arrays import as_real, is_device_array
from ocl4dnn.errors import Error
from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register
from ocl4dnn.layers.signatures import Masked, MaybeMasked, OneTop, given_fields
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.functions import ADD, MULTIPLY, SUBTRACT
from ocl4dnn.ops.host import Check
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.roi import Binning, Geometry, ROIPooling
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.runtime.discovery import DeviceChoice

_MOST_BINS = 2**15  # along one axis
_MOST_SAMPLES = 1024
_MOST_FLOAT_INDEX = 2**24
_LATE_FAULT = "ROI {} of an earlier call was not finite, or its batch index was not that of an image"


class _RegionLayer(Layer):
    bottoms = Count(exactly=2)
    takes_half = True

    _binning: Binning
    _is_max = False
    _context = 0.0
    layout = "NCHW"

    def _take_call_options(self, layout: str, check: str) -> None:
        if layout not in ("NCHW", "NHWC") or check not in ("now", "later"):
            raise Error(f'{self.type}: layout is NCHW or NHWC and check "now" or "later", not {layout!r} and {check!r}')
        self.layout, self.late_fault = layout, _LATE_FAULT if check == "later" else None

    def check(self) -> None:
        """With `check="later"`, wait for the calls so far and raise an Error if any had a bad box."""
        self._caller.report_late_faults(self)

    def call_inputs(self, bottom: Sequence[Any]) -> Sequence[Any]:
        """A list with K x 4 boxes for each image becomes rows of five."""
        if len(bottom) != 2 or not isinstance(bottom[1], list | tuple):
            return bottom
        lists = [as_real(item.get() if is_device_array(item) else item, self.fail) for item in bottom[1]]
        if not lists or not all(item.shape[1:] == (4,) or item.shape == (0,) for item in lists):
            return bottom
        if np.shape(bottom[0])[:1] != (len(lists),):
            self.fail(
                f"there are boxes for {len(lists)} image(s), but the features are {format_shape(np.shape(bottom[0]))}"
            )
        rows = [np.insert(item.reshape(-1, 4).astype(np.float32), 0, index, axis=1) for index, item in enumerate(lists)]
        return bottom[0], np.concatenate(rows)

    def _size(self, name: str, value: int, least: int = 1, most: int = _MOST_BINS) -> int:
        if not least <= value <= most:
            self.fail(f"in {self.param_field}, {name} must be from {least} to {most}, not {value}")
        return value

    def _pooled(self) -> tuple[int, int]:
        return self._size("pooled_h", self.param.pooled_h), self._size("pooled_w", self.param.pooled_w)

    def _scale(self) -> float:
        scale: float = self.param.spatial_scale if self.param.HasField("spatial_scale") else 1.0
        if not 0 < scale < math.inf:
            self.fail(f"spatial_scale must be positive and finite, not {scale:g}")
        return scale

    def _top_channels(self, channels: int) -> int:
        return channels

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        features, boxes = bottom
        self.require_rank(features, 4, " x ".join(self.layout))
        features = tuple(features[self.layout.index(axis)] for axis in "NCHW")
        if boxes != (0,) and next((size for size in reversed(boxes) if size != 1), 1) != 5:
            self.fail(f"the ROIs must be R x 5 (image, x1, y1, x2, y2), but are {format_shape(boxes)}")
        rois = math.prod(boxes) // 5
        if rois and 0 in (features[0], *features[2:]):
            self.fail(f"there are ROIs, but the features of {format_shape(features)} are empty")
        shape = (rois, self._top_channels(features[1]), *self._binning.pooled)
        return [tuple(shape["NCHW".index(axis)] for axis in self.layout)] * self.top_count

    def top_dtypes(self, bottom: Sequence[str]) -> list[str]:
        return [bottom[0], "int32"][: self.top_count]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        features, *results = (
            tensor.transpose(*map(self.layout.index, "NCHW")) for tensor in (bottom[0], *top[: self.top_count])
        )
        boxes, flag = bottom[1].reshape(top[0].shape[0], 5), next(iter(top[self.top_count :]), None)
        if results[1:] and results[1].dtype == "float32" and math.prod(features.shape[2:]) - 1 > _MOST_FLOAT_INDEX:
            self.fail(f"float32 cannot hold the mask of a plane of {format_shape(features.shape[2:])} exactly")
        if not boxes.size:
            return []
        ops = Ops([] if flag else [Check(boxes, partial(_find_bad_roi, features.shape[0]))])
        if self._context:
            boxes = _widened(ops, boxes, self._context)
        target, *masks = dense = [item if item.is_dense else Tensor.new(item.shape, item.dtype) for item in results]
        ops.append(ROIPooling(features, boxes, target, next(iter(masks), None), self._binning, self._is_max, flag))
        return [*ops, *(Pointwise(made, item) for made, item in zip(dense, results, strict=True) if made is not item)]


@register("ROIPooling")
class ROIPool(_RegionLayer, MaybeMasked[Masked]):
    """Fast R-CNN's pooling by MAX, AVE or BILINEAR.

    `mask=True` adds the index of each maximum in its plane. With `position_sensitive=True` it is R-FCN's PSROIPooling,
    and takes `group_size`, `output_dim` and the spatial bins. The boxes are rows of (image, x1, y1, x2, y2), or a list
    with rows of four for each image. `layout` is "NCHW" or "NHWC". With `check="later"`, a call on device arrays does
    not wait to check its boxes: a later call reports a bad one, or `check()` does.
    """

    param_field = "roi_pooling_param"
    tops = Count(least=1, most=2)

    if not TYPE_CHECKING:

        def __new__(cls, *, position_sensitive=False, **_):
            return super().__new__(PSROIPool if position_sensitive and cls is ROIPool else cls)

    def __init__(
        self,
        *,
        pooled_h: int | None = None,
        pooled_w: int | None = None,
        spatial_scale: float | None = None,
        pool: Literal["MAX", "AVE", "BILINEAR"] | str | int | None = None,
        pad_ratio: float | None = None,
        mask: Masked = False,  # type: ignore[assignment]
        position_sensitive: bool = False,
        group_size: int | None = None,
        output_dim: int | None = None,
        spatial_bins_x: int | None = None,
        spatial_bins_y: int | None = None,
        layout: str = "NCHW",
        check: Literal["now", "later"] = "now",
        device: DeviceChoice = None,
        candidate: str | None = None,
        tops: int | None = None,
        **unknown: NoReturn,
    ) -> None:
        fields = given_fields(locals(), "mask", "position_sensitive", "layout", "check")
        self._take_call_options(layout, check)
        super().__init__(**{"tops": 2 if mask else 1, **fields})

    def setup(self) -> None:
        method = self.param.PoolMethod.Name(self.param.pool)
        if self.top_count == 2 and method != "MAX":
            self.fail(f"a mask top needs pool: MAX, not {method}")
        self._is_max = method == "MAX"
        self._binning = self._read_binning(bilinear=method == "BILINEAR")

    def _read_binning(self, *, bilinear: bool) -> Binning:
        self._context = self.param.pad_ratio
        if not math.isfinite(self._context) or (self._context and bilinear):
            self.fail("pad_ratio must be finite, and needs pool: MAX or AVE")
        if bilinear:
            return Binning(Geometry.CORNER_SAMPLES, self._pooled(), 1.0)
        return Binning(Geometry.ROUNDED_CELLS, self._pooled(), self._scale())


@register("PSROIPooling")
class PSROIPool(ROIPool[Masked]):
    """Each bin, or for BILINEAR each piece of the box, reads channels of its own."""

    param_field = "psroi_pooling_param"

    def _pooled(self) -> tuple[int, int]:
        if self.param.HasField("pooled_h") or self.param.HasField("pooled_w"):
            return super()._pooled()
        side = self._size("group_size", self.param.group_size)
        return side, side

    def _read_binning(self, *, bilinear: bool) -> Binning:
        if self.param.HasField("output_dim") and self.param.output_dim < 1:
            self.fail(f"output_dim must be positive, not {self.param.output_dim}")
        if not bilinear:
            return Binning(Geometry.ROUNDED_PIXELS, self._pooled(), self._scale(), part_per_bin=True)
        down, across = (self._size(name, getattr(self.param, name)) for name in ("spatial_bins_y", "spatial_bins_x"))
        return Binning(Geometry.CORNER_SAMPLES, self._pooled(), self._scale(), (down, across))

    def _top_channels(self, channels: int) -> int:
        binning = self._binning
        grid = binning.parts if binning.geometry is Geometry.CORNER_SAMPLES else binning.pooled
        outputs: int = self.param.output_dim or max(channels // math.prod(grid), 1)
        if outputs * math.prod(grid) != channels:
            self.fail(
                f"output_dim {outputs} with {format_shape(grid)} bins needs {outputs * math.prod(grid)} channels, "
                f"but the features have {channels}"
            )
        return outputs


@register("ROIAlign")
class ROIAlign(_RegionLayer, OneTop):
    """Mask R-CNN's pooling: the mean or the maximum of bilinear samples in each bin, with no rounding of the box.

    With `position_sensitive=True` each bin reads channels of its own. Boxes, `layout` and `check` are as for ROIPool.
    """

    param_field = "roi_align_param"

    def __init__(
        self,
        *,
        pooled_h: int | None = None,
        pooled_w: int | None = None,
        spatial_scale: float | None = None,
        sampling_ratio: int | None = None,
        aligned: bool | None = None,
        pool: Literal["AVE", "MAX"] | str | None = None,
        position_sensitive: bool | None = None,
        layout: str = "NCHW",
        check: Literal["now", "later"] = "now",
        device: DeviceChoice = None,
        candidate: str | None = None,
        tops: int | None = None,
        **unknown: NoReturn,
    ) -> None:
        fields = given_fields(locals(), "layout", "check")
        self._take_call_options(layout, check)
        super().__init__(**fields)

    def setup(self) -> None:
        param = self.param
        samples = self._size("sampling_ratio", max(param.sampling_ratio, 0), 0, _MOST_SAMPLES)
        self._is_max = param.pool == param.MAX
        geometry = Geometry.SINGLE_SAMPLES if self._is_max else Geometry.CENTRED_SAMPLES
        options = {"samples": samples, "aligned": param.aligned, "part_per_bin": param.position_sensitive}
        self._binning = Binning(geometry, self._pooled(), self._scale(), **options)

    def _top_channels(self, channels: int) -> int:
        parts = self._binning.bins if self.param.position_sensitive else 1
        if channels % parts:
            self.fail(f"position_sensitive needs channels for each of {parts} bins, but the features have {channels}")
        return channels // parts


def _widened(ops: Ops, boxes: Tensor, share: float) -> Tensor:
    """MS-CNN moves each side of a box outwards by a share of the box's size."""
    wide, near, far = Tensor.new(boxes.shape), boxes.narrow(1, 1, 2), boxes.narrow(1, 3, 2)
    margin = ops.map(far, Step(SUBTRACT, (near,)), Step(ADD, (1.0,)), Step(MULTIPLY, (share,)))
    ops.map(boxes.narrow(1, 0, 1), into=wide.narrow(1, 0, 1))
    ops.map(near, Step(SUBTRACT, (margin,)), into=wide.narrow(1, 1, 2))
    ops.map(far, Step(ADD, (margin,)), into=wide.narrow(1, 3, 2))
    return wide


def _find_bad_roi(images: int, rois: Array) -> str | None:
    index = rois[:, 0]
    if np.count_nonzero(np.isfinite(rois)) < rois.size:
        row = np.isfinite(rois).all(axis=1).argmin()
        return f"ROI {row} is not finite: {rois[row].tolist()}"
    if np.count_nonzero(index) and np.count_nonzero(bad := (np.floor(np.abs(index)) != index) | (index >= images)):
        row = bad.argmax()
        return f"ROI {row} has batch index {index[row]:g}, but the features hold {images} image(s)"
    return None
