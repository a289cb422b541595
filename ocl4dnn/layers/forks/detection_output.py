"""SSD's last layer, with what RefineDet, OpenCV and OpenVINO added to it."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.boxes import DecodeBoxes
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.functions import DIVIDE, ZERO_IF_BELOW
from ocl4dnn.ops.host import Host, Listing
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.suppress import ListBest, Suppress
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_LOWEST = float(np.finfo(np.float32).min)
_MORE_PRIORS = (
    "; the PriorBox of some forks makes more boxes from the same fields, which here takes denser_prior_boxes "
    "(TextBoxes), faceboxes, or offset_h and offset_w"
)


@register("DetectionOutput")
class DetectionOutput(Layer):
    """Rows of image, label, score, x1, y1, x2, y2, from box offsets, class scores and priors.

    A fourth and a fifth bottom are RefineDet's objectness scores and offsets to the priors. With
    `normalized_bbox: false` the fourth is the image instead. A second top, TensorRT's, counts each image's boxes.
    """

    param_field = "detection_output_param"
    bottoms = Count(least=3, most=5)
    tops = Count(least=1, most=2)
    ends_on_host = True

    def setup(self) -> None:
        param, nms = self.param, self.param.nms_param
        if not param.num_classes:
            self.fail("it needs num_classes")
        if not nms.nms_threshold >= 0:
            self.fail("nms_threshold must not be negative")
        if not 0 < nms.eta <= 1:
            self.fail("eta must be above 0 and at most 1")
        if nms.soft_nms:
            self.fail("soft_nms is not supported")
        if not param.normalized and not (param.normalized_bbox and param.input_width and param.input_height):
            self.fail("normalized: false needs a positive input_width and input_height, and no normalized_bbox: false")
        self._sets = 1 if param.share_location else param.num_classes
        self._prior_length = 4 if param.normalized else 5

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        priors = self._count_priors(bottom[2])
        classes = self.param.num_classes
        needs = [(0, 4 * self._sets, "box offsets"), (1, classes, f"scores for num_classes: {classes}")]
        if self.param.normalized_bbox:
            needs += [(3, 2, "objectness scores"), (4, 4, "offsets to the priors")][: len(bottom) - 3]
        elif (len(bottom) > 3 or self.param.clip) and [len(shape) for shape in bottom[3:]] != [4]:
            self.fail("with normalized_bbox: false, clip needs the image as a fourth and last bottom")
        for index, each, meaning in needs:
            shape = bottom[index]
            if not shape or shape[:1] != bottom[0][:1] or math.prod(shape[1:]) != priors * each:
                hint = _MORE_PRIORS if index == 0 and math.prod(shape[1:]) > priors * each else ""
                self.fail(
                    f"{priors} priors need {priors * each} {meaning} in each image, "
                    f"but bottom {index + 1} is {format_shape(shape)}{hint}"
                )
        shapes: list[Shape] = [(1, 1, 1, 7), (bottom[0][0], 1, 1, 1)]
        return shapes[: self.top_count]

    def _count_priors(self, shape: Shape) -> int:
        fewest_rows = 1 if self.param.variance_encoded_in_target else 2
        if len(shape) < 3 or shape[0] != 1 or shape[1] < fewest_rows or math.prod(shape[2:]) % self._prior_length:
            self.fail(f"the priors must be 1 x 2 x ({self._prior_length} x boxes), but are {format_shape(shape)}")
        return math.prod(shape[2:]) // self._prior_length

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        param, ops = self.param, list[Op]()
        images, count = bottom[0].shape[0], self._count_priors(bottom[2].shape)
        boxes = self._decode(bottom, images, count, ops)
        scores = bottom[1].reshape(images, count, param.num_classes)
        if len(bottom) > 3 and param.normalized_bbox:
            objectness = bottom[3].reshape(images, count, 2).narrow(2, 1, 1).broadcast(scores.shape)
            gate = Step(ZERO_IF_BELOW, (objectness, param.objectness_score))
            ops.append(Pointwise(scores, scores := Tensor.new(scores.shape), (gate,)))
        most_ranked = _at_most(count, self.stated("top_k", param.nms_param))
        kept = Tensor.new((images, param.num_classes, _at_most(most_ranked, param.keep_top_k), 5))
        suppress = Suppress(
            scores,
            boxes,
            kept,
            param.nms_param.nms_threshold,
            most_ranked,
            least_score=param.confidence_threshold if param.HasField("confidence_threshold") else _LOWEST,
            eta=param.nms_param.eta,
            skipped_class=param.background_label_id,
            in_pixels=not param.normalized_bbox,
        )
        most = _at_most(kept.shape[1] * kept.shape[2], param.keep_top_k)
        listed, tops = Tensor.new((images, 1 + most, 7)), partial(_tops, count=self.top_count)
        return [*ops, suppress, ListBest(kept, listed), Host((listed,), tops, Listing("detections", param.keep_top_k))]

    def _decode(self, bottom: Sequence[Tensor], images: int, count: int, ops: list[Op]) -> Tensor:
        param = self.param
        priors, variances = self._priors(bottom[2], count, ops)
        coding = param.DESCRIPTOR.fields_by_name["code_type"].enum_type.values_by_number[param.code_type].name
        if len(bottom) == 5:
            refined = Tensor.new((images, 1, count, 4))
            ops.append(DecodeBoxes(bottom[4].reshape(images, count, 1, 4), priors, variances, refined, coding))
            priors = refined.reshape(images, count, 4)
        clip_to = None
        if param.clip:
            clip_to = (1.0, 1.0) if param.normalized_bbox else (bottom[3].shape[3] - 1.0, bottom[3].shape[2] - 1.0)
        offsets, boxes = bottom[0].reshape(images, count, self._sets, 4), Tensor.new((images, self._sets, count, 4))
        ops.append(DecodeBoxes(offsets, priors, variances, boxes, coding, not param.normalized_bbox, clip_to))
        return boxes

    def _priors(self, blob: Tensor, count: int, ops: list[Op]) -> tuple[Tensor, Tensor | None]:
        param = self.param
        rows = blob.reshape(blob.shape[1], count * self._prior_length)
        priors = rows.narrow(0, 0, 1).reshape(1, count, self._prior_length)
        if not param.normalized:
            sides = Tensor.of(Derived((4,), np.array, ((param.input_width, param.input_height) * 2,)))
            corners, priors = priors.narrow(2, 1, 4), Tensor.new((1, count, 4))
            ops.append(Pointwise(corners, priors, (Step(DIVIDE, (sides.broadcast(priors.shape, 2),)),)))
        if param.variance_encoded_in_target:
            return priors, None
        return priors, rows.narrow(0, 1, 1).narrow(1, 0, 4 * count).reshape(count, 4)


def _at_most(count: int, limit: int | None) -> int:
    """A negative limit is none."""
    return count if limit is None or limit < 0 else min(count, limit)


def _tops(listed: Array, count: int) -> list[Array]:
    counts = listed[:, 0, 0]
    found = [listed[image, 1 : 1 + int(rows)] for image, rows in enumerate(counts.tolist()) if rows]
    rows = (np.concatenate(found) if found[1:] else found[0])[None, None] if found else nothing_found(len(listed))
    return [rows, counts.reshape(-1, 1, 1, 1).copy()] if count > 1 else [rows]


def nothing_found(images: int) -> Array:
    rows = np.full((1, 1, images, 7), -1, np.float32)
    rows[..., 0] = np.arange(images)
    return rows
