"""How a box is cut into bins, and the table in which kernels look that up: see `roi_table.h`."""

import enum
from typing import Any

from ocl4dnn.ops.base import Argument
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.record import Record


class Geometry(enum.Enum):
    ROUNDED_CELLS = enum.auto()
    """Whole cells between corners that are rounded after scaling, as in Fast R-CNN."""
    ROUNDED_PIXELS = enum.auto()
    """Whole cells between corners that are rounded before scaling, as in R-FCN."""
    CORNER_SAMPLES = enum.auto()
    """One bilinear sample for each bin, from corner to corner of a normalised box."""
    CENTRED_SAMPLES = enum.auto()
    """A grid of bilinear samples inside each bin, as in Mask R-CNN."""
    SINGLE_SAMPLES = enum.auto()
    """The same grid with each sample kept apart, for a maximum."""


class Binning(Record):
    geometry: Geometry
    pooled: tuple[int, int]
    scale: float
    parts: tuple[int, int] = (1, 1)
    """Corner samples: the pieces that a box is cut into, each sampled from channels of its own."""
    samples: int = 0
    """Centred samples: how many along each axis of a bin, or 0 for one per cell."""
    aligned: bool = False
    part_per_bin: bool = False
    """Each bin reads channels of its own."""

    @property
    def bins(self) -> int:
        return self.pooled[0] * self.pooled[1]

    @property
    def spans(self) -> int:
        return self.parts[0] * self.pooled[0] + self.parts[1] * self.pooled[1]

    def tap_room(self, axis: int, size: int) -> int:
        """The most taps that all bins of one ROI need along an axis."""
        bins = self.pooled[axis]
        if self.geometry is Geometry.CORNER_SAMPLES:
            return 2 * bins * self.parts[axis]
        if self.geometry is Geometry.SINGLE_SAMPLES:
            return 2 * bins
        if self.geometry is Geometry.CENTRED_SAMPLES:
            return bins * min(2 * self.samples, size) if self.samples else size + 2 * bins
        return 0

    def defines(self) -> dict[str, Any]:
        return {
            "GEOMETRY": self.geometry.name,
            "POOLED_H": self.pooled[0],
            "POOLED_W": self.pooled[1],
            "PARTS_Y": self.parts[0],
            "PARTS_X": self.parts[1],
            "SCALE": self.scale,
            "SAMPLES": self.samples,
            "ALIGNED": self.aligned,
        }


class Table:
    """Scratch space for the bins of all ROIs."""

    def __init__(self, binning: Binning, features: Tensor, boxes: Tensor, flag: Tensor | None) -> None:
        rois, (images, _, height, width) = boxes.shape[0], features.shape
        room = binning.tap_room(0, height), binning.tap_room(1, width)
        self.items = rois * binning.spans
        shapes = (rois,), (self.items, 2), (rois, sum(room), 2)
        self.tensors = [Tensor.new(shape, "int32") for shape in shapes]
        self.arguments: list[Argument] = [boxes, boxes.strides, rois, images, (height, width), room, *self.tensors]
        self.arguments += [flag] if flag else []
