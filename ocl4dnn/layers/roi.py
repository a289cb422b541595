"""Layers that pool regions of interest, given as rows of (image, x1, y1, x2, y2), into a fixed grid of bins."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.functions import ADD, MULTIPLY, SUBTRACT
from ocl4dnn.ops.host import Check
from ocl4dnn.ops.roi import Binning, Geometry, ROIPooling
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_MOST_BINS = 2**15  # along one axis
_MOST_SAMPLES = 1024
_MOST_FLOAT_INDEX = 2**24


class _RegionLayer(Layer):
    bottoms = Count(exactly=2)
    takes_half = True

    _binning: Binning
    _is_max = False
    _context = 0.0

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
        self.require_rank(features, 4)
        if boxes != (0,) and next((size for size in reversed(boxes) if size != 1), 1) != 5:
            self.fail(f"the ROIs must be R x 5 (image, x1, y1, x2, y2), but are {format_shape(boxes)}")
        rois = math.prod(boxes) // 5
        if rois and 0 in (features[0], *features[2:]):
            self.fail(f"there are ROIs, but the features of {format_shape(features)} are empty")
        return [(rois, self._top_channels(features[1]), *self._binning.pooled)] * self.top_count

    def top_dtypes(self, bottom: Sequence[str]) -> list[str]:
        return [bottom[0], "int32"][: self.top_count]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        features, boxes = bottom[0], bottom[1].reshape(top[0].shape[0], 5)
        mask = top[1] if len(top) > 1 else None
        if mask and mask.dtype == "float32" and math.prod(features.shape[2:]) - 1 > _MOST_FLOAT_INDEX:
            self.fail(f"float32 cannot hold the mask of a plane of {format_shape(features.shape[2:])} exactly")
        if not boxes.size:
            return []
        ops = Ops([Check(boxes, partial(_find_bad_roi, features.shape[0]))])
        if self._context:
            boxes = _widened(ops, boxes, self._context)
        return [*ops, ROIPooling(features, boxes, top[0], mask, self._binning, self._is_max)]


@register("ROIPooling")
class ROIPool(_RegionLayer):
    """Fast R-CNN's pooling by MAX, AVE or BILINEAR.

    `mask=True` adds the index of each maximum in its plane. With `position_sensitive=True` it is R-FCN's PSROIPooling,
    and takes that type's fields.
    """

    param_field = "roi_pooling_param"
    tops = Count(least=1, most=2)

    def __new__(cls, *, position_sensitive: bool = False, **_: Any) -> "ROIPool":
        return super().__new__(PSROIPool if position_sensitive and cls is ROIPool else cls)

    def __init__(self, *, mask: bool = False, position_sensitive: bool = False, **fields: Any) -> None:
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
class PSROIPool(ROIPool):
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
            return Binning(Geometry.ROUNDED_PIXELS, self._pooled(), self._scale())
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
class ROIAlign(_RegionLayer):
    """Mask R-CNN's pooling: the mean of bilinear samples in each bin, with no rounding of the box."""

    param_field = "roi_align_param"

    def setup(self) -> None:
        samples = self._size("sampling_ratio", max(self.param.sampling_ratio, 0), 0, _MOST_SAMPLES)
        self._binning = Binning(
            Geometry.CENTRED_SAMPLES, self._pooled(), self._scale(), samples=samples, aligned=self.param.aligned
        )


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
