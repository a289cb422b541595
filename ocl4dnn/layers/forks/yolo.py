"""MobileNet-YOLO's last layers, which give rows like SSD's."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.forks.detection_output import nothing_found
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.boxes import YoloBoxes
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.host import Host, Listing
from ocl4dnn.ops.suppress import Suppress
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


class _YoloOutput(Layer):
    """Each bottom is a grid. A box has its likeliest class, labelled from 1, and suppresses boxes of any class."""

    ends_on_host = True
    softmax: ClassVar[bool]

    def anchors(self, grid: int) -> tuple[float, ...]:
        """The width and height of each, in cells."""
        raise NotImplementedError

    def least_score(self) -> float:
        return float(self.param.confidence_threshold)

    def setup(self) -> None:
        if not (self.param.num_classes and self.param.num_box and self.param.nms_threshold > 0):
            self.fail("num_classes, num_box and nms_threshold must be positive")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        boxes, classes = self.param.num_box, self.param.num_classes
        for shape in bottom:
            self.require_rank(shape, 4)
            if shape[:2] != (bottom[0][0], boxes * (5 + classes)):
                self.fail(
                    f"num_box: {boxes} and num_classes: {classes} need bottoms of {boxes * (5 + classes)} channels "
                    f"and one batch size, but one is {format_shape(shape)}"
                )
        return [(1, 1, 1, 7)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        counts = [self.param.num_box * math.prod(grid.shape[2:]) for grid in bottom]
        images, total = bottom[0].shape[0], sum(counts)
        scores, boxes = Tensor.new((images, total)), Tensor.new((images, total, 5))
        ops: list[Op] = []
        for index, grid in enumerate(bottom):
            anchors = Tensor.of(Derived((self.param.num_box, 2), np.array, (self.anchors(index),)))
            own = (1, sum(counts[:index]), counts[index])
            ops.append(YoloBoxes(grid, anchors, scores.narrow(*own), boxes.narrow(*own), self.softmax))
        kept = Tensor.new((images, 1, total, 6))
        scores, boxes = scores.reshape(images, total, 1), boxes.reshape(images, 1, total, 5)
        ops.append(Suppress(scores, boxes, kept, _just_below(self.param.nms_threshold), total, self.least_score()))
        return [*ops, Host((kept,), _rows, Listing("detections"))]


def _just_below(limit: float) -> float:
    """Turns "above" into "at least"."""
    return float(np.nextafter(np.float32(limit), np.float32(-np.inf)))


def _rows(kept: Array) -> list[Array]:
    found = ~np.isnan(kept[:, 0, :, 0])
    boxes = kept[:, 0][found]
    if not boxes.size:
        return [nothing_found(len(kept))]
    return [np.column_stack([np.nonzero(found)[0], boxes[:, 5] + 1, boxes[:, :5]])[None, None]]


@register("YoloDetectionOutput")
class YoloDetectionOutput(_YoloOutput):
    """For YOLOv2: `biases` are in cells, and serve each bottom."""

    param_field = "yolo_detection_output_param"
    bottoms = Count(least=1, most=2)
    softmax = True

    def setup(self) -> None:
        super().setup()
        if self.param.coords != 4:
            self.fail("coords must be 4")
        if len(self.param.biases) < 2 * self.param.num_box:
            self.fail(f"num_box: {self.param.num_box} needs two biases for each, not {len(self.param.biases)} in all")

    def anchors(self, grid: int) -> tuple[float, ...]:
        return tuple(self.param.biases[: 2 * self.param.num_box])

    def least_score(self) -> float:
        return _just_below(self.param.confidence_threshold)


@register("Yolov3DetectionOutput")
class Yolov3DetectionOutput(_YoloOutput):
    """`biases` are in pixels. For each bottom, `mask` picks some, and `anchors_scale` is the size of a cell."""

    param_field = "yolov3_detection_output_param"
    bottoms = Count(least=1)
    softmax = False

    def setup(self) -> None:
        super().setup()
        param, grids = self.param, self.param.mask_group_num
        if len(param.mask) != grids * param.num_box or len(param.anchors_scale) < grids or 0 in param.anchors_scale:
            self.fail(f"mask_group_num: {grids} needs {param.num_box} masks and a positive anchors_scale for each")
        if 2 * max(param.mask, default=0) + 2 > len(param.biases):
            self.fail(f"a mask must name one of the {len(param.biases) // 2} pairs of biases")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        if len(bottom) != self.param.mask_group_num:
            self.fail(f"mask_group_num: {self.param.mask_group_num} needs as many bottoms, not {len(bottom)}")
        return super().reshape(bottom)

    def anchors(self, grid: int) -> tuple[float, ...]:
        param = self.param
        masks = param.mask[grid * param.num_box : (grid + 1) * param.num_box]
        return tuple(param.biases[2 * mask + side] / param.anchors_scale[grid] for mask in masks for side in (0, 1))
