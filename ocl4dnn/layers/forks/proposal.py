"""Faster R-CNN's region proposals, and the `Python` layers that make them."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register, stands_in_for
from ocl4dnn.model import TEST, layer_message, quoted
from ocl4dnn.model.priors import MOST_BOXES_PER_CELL
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.boxes import DecodeBoxes
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.functions import CLIP_TO_IMAGE, MOVED_EDGE, REPLACE_IF_SMALL
from ocl4dnn.ops.host import Host, Listing
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.suppress import Suppress
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

Corners = tuple[float, ...]

_LONGEST_PARAM_STR = 1000
_PYTHON_FIELDS = {"feat_stride": "feat_stride", "base_size": "base_size", "scales": "scale", "ratios": "ratio"}


class _Anchored(Layer):
    """Takes scores, offsets to the anchors of each cell, and for each image its height, width and scale."""

    bottoms = Count(exactly=3)
    anchors: tuple[Corners, ...]
    """Those of the first cell."""

    def count_anchors(self, bottom: Sequence[Shape], offsets_each: int) -> int:
        """In one image."""
        scores, offsets, info = bottom
        self.require_rank(offsets, 4)
        images, channels, rows, columns = offsets
        each = len(self.anchors)
        if (
            channels != offsets_each * each
            or scores[:1] != (images,)
            or math.prod(scores[1:]) != 2 * each * rows * columns
        ):
            self.fail(
                f"{each} anchors need {2 * each} channels of scores and {offsets_each * each} of offsets on one grid, "
                f"but the bottoms are {format_shape(scores)} and {format_shape(offsets)}"
            )
        if _info_rows(info) not in (1, images) or math.prod(info) < 3 * max(_info_rows(info), 1):
            self.fail(f"the third bottom must hold each image's height, width and scale, but is {format_shape(info)}")
        return each * rows * columns

    def all_anchors(self, offsets: Tensor) -> Tensor:
        plane = offsets.shape[2:]
        count = math.prod(plane) * len(self.anchors)
        return Tensor.of(Derived((1, count, 4), _on_grid, (self.anchors, plane, self.param.feat_stride)))

    def foreground(self, scores: Tensor, offsets: Tensor) -> Tensor:
        """Images x cells x anchors."""
        shape = (offsets.shape[0], len(self.anchors), math.prod(offsets.shape[2:]))
        return scores.reshape(shape[0], 2 * shape[1], shape[2]).narrow(1, shape[1], shape[1]).transpose(0, 2, 1)


def _info_rows(shape: Shape) -> int:
    """Old files pad the shape with ones on either side."""
    return shape[0] if len(shape) > 1 else 1


def _info(info: Tensor, start: int, length: int = 1, step: int = 1) -> Tensor:
    rows = _info_rows(info.shape)
    return info.reshape(rows, 1, 1, info.size // rows).narrow(3, start, length, step)


def _clip(corners: Tensor, info: Tensor) -> Step:
    """For images x boxes x corners x (x, y)."""
    return Step(CLIP_TO_IMAGE, (_info(info, 1, 2, -1).broadcast(corners.shape),))


def _on_grid(anchors: tuple[Corners, ...], plane: Shape, stride: int) -> Array:
    y, x = np.indices(plane) * float(stride)
    boxes: Array = np.stack([x, y, x, y], axis=-1)[:, :, None] + np.array(anchors)
    return boxes


@register("Proposal")
class Proposal(_Anchored):
    """Rows of image, x1, y1, x2, y2 for the best boxes that do not overlap, and their scores as a second top."""

    param_field = "proposal_param"
    tops = Count(least=1, most=2)
    ends_on_host = True

    def setup(self) -> None:
        param = self.param
        ratios, scales = param.ratio or (0.5, 1, 2), param.scale or (8, 16, 32)
        if not all(0 < value < math.inf for value in (*ratios, *scales, param.base_size, param.feat_stride)):
            self.fail("feat_stride, base_size, and each ratio and scale must be positive numbers")
        if len(ratios) * len(scales) > MOST_BOXES_PER_CELL:
            self.fail(f"it has {len(ratios) * len(scales):,} anchors, and the limit is {MOST_BOXES_PER_CELL:,}")
        if not param.nms_thresh >= 0:
            self.fail("nms_thresh must not be negative")
        widths = [self._round(param.base_size / math.sqrt(ratio)) for ratio in ratios]
        sides = [(width, self._round(width * ratio)) for width, ratio in zip(widths, ratios, strict=True)]
        centre = (param.base_size - 1) / 2
        self.anchors = tuple(
            tuple(centre + sign * (side * scale - 1) / 2 for sign in (-1, 1) for side in pair)
            for pair in sides
            for scale in scales
        )

    def _round(self, value: float) -> float:
        return math.floor(value + 0.5)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.count_anchors(bottom, 4)
        return [(1, width) for width in (5, 1)[: self.top_count]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        param, ops, (scores, offsets, info) = self.param, Ops(), bottom
        images, count = offsets.shape[0], self.count_anchors([tensor.shape for tensor in bottom], 4)
        by_anchor = ops.map(offsets.transpose(0, 2, 3, 1)).reshape(images, count, 1, 4)
        decoded = Tensor.new((images, 1, count, 4))
        ops.append(DecodeBoxes(by_anchor, self.all_anchors(offsets), None, decoded, "CENTER_SIZE", in_pixels=True))
        corners = decoded.reshape(images, count, 2, 2)
        boxes = ops.map(corners, _clip(corners, info)).reshape(images, 1, count, 4)
        foreground = self.foreground(scores, offsets)
        ranked = ops.map(foreground, self._drop_small(boxes, info, foreground.shape)).reshape(images, count, 1)
        most_ranked = min(count, param.pre_nms_topn or count)
        kept = Tensor.new((images, 1, min(most_ranked, param.post_nms_topn or count), 5))
        ops.append(Suppress(ranked, boxes, kept, param.nms_thresh, most_ranked, in_pixels=True))
        return [*ops, Host((kept,), partial(_rows, tops=self.top_count), Listing("regions"))]

    def _drop_small(self, boxes: Tensor, info: Tensor, shape: Shape) -> Step:
        sides = (boxes.reshape(*shape, 4).narrow(3, index, 1).reshape(*shape) for index in range(4))
        scale = _info(info, 2).reshape(_info_rows(info.shape)).broadcast(shape)
        return Step(REPLACE_IF_SMALL, (*sides, scale, float(self.param.min_size), math.nan))


def _rows(kept: Array, tops: int) -> list[Array]:
    found = ~np.isnan(kept[:, 0, :, 0])
    rows = kept[:, 0][found]
    scores = rows[:, :1].copy()
    rows[:, 0] = np.nonzero(found)[0]
    return [rows, scores][:tops]


def _python_settings(layer: Layer, **fixed: Any) -> Any:
    """A ProposalParameter from `param_str`, which is YAML, and from what the module's own configuration fixes."""
    import yaml

    if layer.phase != TEST:
        layer.fail("this module is built in for the TEST phase only")
    text = layer.message.python_param.param_str
    plain = text.replace("!!python/tuple", "")  # as in Faster R-CNN's nets for COCO
    try:
        settings = yaml.load(plain, yaml.SafeLoader) if len(text) <= _LONGEST_PARAM_STR and "*" not in text else None
    except (yaml.YAMLError, ValueError, RecursionError):
        settings = None
    if not isinstance(settings, dict) or "feat_stride" not in settings or settings.keys() - _PYTHON_FIELDS.keys():
        layer.fail(f"param_str must give feat_stride, and may give scales, ratios and base_size, but is {quoted(text)}")
    fields = {_PYTHON_FIELDS[name]: value for name, value in settings.items()}
    return layer_message(layer.where, "proposal_param", fields | fixed).proposal_param


@stands_in_for("rpn.proposal_layer", "ProposalLayer")
class PythonProposal(Proposal):
    """With Faster R-CNN's default configuration."""

    fixed: ClassVar[dict[str, float]] = {}

    def setup(self) -> None:
        self.param = _python_settings(self, **self.fixed)
        super().setup()

    def _round(self, value: float) -> float:
        return round(value)  # halves go to the even side, as in NumPy


@stands_in_for("SSH.layers.proposal_layer", "ProposalLayer")
class SSHProposal(PythonProposal):
    """The best boxes, however they overlap, with SSH's default configuration."""

    fixed: ClassVar[dict[str, float]] = {
        "min_size": 0,
        "pre_nms_topn": 1000,
        "post_nms_topn": 0,
        "nms_thresh": math.inf,
    }


@stands_in_for("layers.text_proposal_layer", "ProposalLayer")
class TextProposal(_Anchored):
    """CTPN's strips of text: every anchor, moved and stretched vertically, as x1, y1, x2, y2, and its score."""

    tops = Count(exactly=2)
    anchors = tuple(
        (0, int(7.5 - height // 2), 15, int(7.5 + height // 2))
        for height in (11, 16, 23, 33, 48, 68, 97, 139, 198, 283)
    )

    def setup(self) -> None:
        self.param = _python_settings(self)
        if [field.name for field, _ in self.param.ListFields()] != ["feat_stride"]:
            self.fail("param_str may give only feat_stride")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        count = self.count_anchors(bottom, 2)
        if bottom[0][0] != 1:
            self.fail(f"it takes one image at a time, not {bottom[0][0]}")
        return [(count, 4), (count, 1)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops, (scores, offsets, info), count = Ops(), bottom, top[0].shape[0]
        anchors, corners = self.all_anchors(offsets).reshape(1, count, 2, 2), Tensor.new((1, count, 2, 2))
        moves = ops.map(offsets.transpose(0, 2, 3, 1)).reshape(1, count, 2, 1)
        ops.append(copy(anchors.narrow(3, 0, 1), corners.narrow(3, 0, 1)))
        shift, stretch = (moves.narrow(2, index, 1) for index in (0, 1))
        upper, lower = (anchors.narrow(3, 1, 1).narrow(2, index, 1) for index in (0, 1))
        for index, side in enumerate((-0.5, 0.5)):
            edge = Step(MOVED_EDGE, (upper, lower, stretch, side))
            ops.map(shift, edge, into=corners.narrow(3, 1, 1).narrow(2, index, 1))
        ops.map(corners, _clip(corners, info), into=top[0])
        ops.map(self.foreground(scores, offsets), into=top[1])
        return ops
