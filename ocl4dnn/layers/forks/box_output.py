"""MS-CNN's region proposals, and the step that refines them in its cascades."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register_yielding
from ocl4dnn.model import TEST, quoted
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.functions import (
    ADD,
    ADD_SCALED,
    AFFINE,
    AT_LEAST,
    AT_MOST,
    EXP,
    MAXIMUM,
    MOVED_EDGE,
    MULTIPLY,
    RELU,
    REPLACE_IF_SMALL,
    SUBTRACT,
)
from ocl4dnn.ops.host import Host
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.suppress import Suppress
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_ROW_OF_NONE = (0, 1, 1, 10, 10)
"""What the fork hands to ROIPooling when it finds no box."""


class _Regression(Layer):
    """A layer whose box offsets were trained with the mean and deviation in `bbox_reg_param`."""

    def setup(self) -> None:
        param = self.message.bbox_reg_param
        self._spread = (tuple(param.bbox_std), tuple(param.bbox_mean)) if param.bbox_mean and param.bbox_std else ()
        if any(len(values) != 4 for values in self._spread):
            self.fail("bbox_reg_param needs four bbox_mean and four bbox_std")

    def true_offsets(self, ops: Ops, offsets: Tensor) -> Tensor:
        """The last axis has the four offsets."""
        if not self._spread:
            return offsets
        spread = (Tensor.of(Derived((4,), np.array, (values,))) for values in self._spread)
        last = len(offsets.shape) - 1
        return ops.map(offsets, Step(AFFINE, tuple(part.broadcast(offsets.shape, last) for part in spread)))


@register_yielding("DecodeBBox")
class DecodeBBox(_Regression):
    """Moves the ROIs of the second bottom by the last four of the eight offsets in each row of the first."""

    param_field = "bbox_reg_param"
    bottoms = Count(exactly=2)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        rows = bottom[0][:1]
        if [(*shape, 1, 1)[:4] if len(shape) == 2 else shape for shape in bottom] != [(*rows, n, 1, 1) for n in (8, 5)]:
            self.fail(f"the bottoms must be R x 8 and R x 5, but are {' and '.join(map(format_shape, bottom))}")
        return [(*rows, 5, 1, 1)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        if self.phase != TEST:
            self.fail("it is supported in the TEST phase only")
        ops = Ops()
        offsets, rois, moved = (tensor.reshape(*tensor.shape[:2]) for tensor in (*bottom, *top))
        offsets = self.true_offsets(ops, offsets.narrow(1, 4, 4))
        ops.map(rois.narrow(1, 0, 1), into=moved.narrow(1, 0, 1))
        for start, side in ((1, -0.5), (3, 0.5)):
            edge = Step(MOVED_EDGE, (rois.narrow(1, 1, 2), rois.narrow(1, 3, 2), offsets.narrow(1, 2, 2), side))
            ops.map(offsets.narrow(1, 0, 2), edge, Step(SUBTRACT, (side,)), into=moved.narrow(1, start, 2))
        return ops


@register_yielding("BoxOutput")
class BoxOutput(_Regression):
    """Rows of image, x1, y1, x2, y2 for the best boxes that do not overlap. A second top adds each row's score.

    Each bottom has one box for each cell. Its channels are the background's score, those of the classes, and then
    offsets to x, y, width and height.
    """

    param_field = "box_output_param"
    bottoms = Count(least=1)
    tops = Count(least=1, most=2)
    ends_on_host = True

    def setup(self) -> None:
        super().setup()
        param = self.param
        if param.nms_type != "IOU":
            self.fail(f'nms_type: {quoted(param.nms_type)} is not supported, only "IOU"')
        if not param.iou_thr >= 0:
            self.fail("iou_thr must not be negative")
        if not all(0 < value < math.inf for value in (param.field_whr, param.field_xyr, *param.downsample_rate)):
            self.fail("field_whr, field_xyr and each downsample_rate must be positive numbers")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        for name in ("field_w", "field_h", "downsample_rate"):
            if (given := len(getattr(self.param, name))) != len(bottom):
                self.fail(f"it needs a {name} for each of its {len(bottom)} bottoms, but has {given}")
        for shape in bottom:
            self.require_rank(shape, 4)
            if shape[:2] != bottom[0][:2] or shape[1] < 6 or 0 in shape[2:]:
                self.fail(
                    "the bottoms need pixels, and the same images and channels: two or more scores, and four offsets; "
                    f"but they are {', '.join(map(format_shape, bottom))}"
                )
        return [(1, width, 1, 1) for width in (5, 6)[: self.top_count]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        param, ops = self.param, Ops()
        cells = _joined(ops, bottom)
        images, count, channels = cells.shape
        boxes, sides = self._decode(ops, cells.narrow(2, channels - 4, 4), [tensor.shape[2:] for tensor in bottom])
        background, best, *others = (cells.narrow(2, index, 1) for index in range(channels - 4))
        for scores in others:
            best = ops.map(best, Step(MAXIMUM, (scores,)))
        # The function takes corners, and counts a pixel more than their distance.
        small = (1.0, 1.0, sides.narrow(2, 0, 1), sides.narrow(2, 1, 1), param.min_size, 1.0, math.nan)
        ranked = ops.map(best, Step(SUBTRACT, (background,)), Step(REPLACE_IF_SMALL, small))
        most_ranked = min(count, param.max_nms_num or count)
        kept = Tensor.new((images, 1, min(most_ranked, param.max_post_nms_num or count), 5))
        ops.append(Suppress(ranked, boxes, kept, param.iou_thr, most_ranked, least_score=_just_below(param.fg_thr)))
        return [*ops, Host((kept,), partial(_rows, tops=self.top_count))]

    def _decode(self, ops: Ops, offsets: Tensor, planes: Sequence[Shape]) -> tuple[Tensor, Tensor]:
        """The corners of each cell's box, and its width and height."""
        param, (images, count, _) = self.param, offsets.shape
        offsets = self.true_offsets(ops, offsets)
        grids = tuple(zip(planes, param.downsample_rate, param.field_w, param.field_h, strict=True))
        table = Tensor.of(Derived((count, 6), _cell_table, grids))
        middle, field, image = (table.narrow(1, start, 2).broadcast((images, count, 2), 1) for start in (0, 2, 4))
        centre = ops.map(offsets.narrow(2, 0, 2), *_within(1 / param.field_xyr), Step(AFFINE, (field, middle)))
        whole = ops.map(
            offsets.narrow(2, 2, 2), *_within(math.log(param.field_whr)), Step(EXP), Step(MULTIPLY, (field,))
        )
        # As in the fork, a box that starts outside the image is moved in whole, and one that ends outside is cut.
        near = ops.map(centre, Step(ADD_SCALED, (whole, -0.5)), Step(RELU))
        sides = ops.map(near, Step(AFFINE, (-1.0, image)), Step(AT_MOST, (whole,)))
        boxes = Tensor.new((images, count, 4))
        ops.map(near, into=boxes.narrow(2, 0, 2))
        ops.map(near, Step(ADD, (sides,)), into=boxes.narrow(2, 2, 2))
        return boxes.reshape(images, 1, count, 4), sides


def _joined(ops: Ops, bottom: Sequence[Tensor]) -> Tensor:
    """Images x cells x channels. The cells run backwards, since among equal scores the fork prefers the last."""
    images, channels = bottom[0].shape[:2]
    counts = [math.prod(tensor.shape[2:]) for tensor in bottom]
    cells, last = Tensor.new((images, sum(counts), channels)), sum(counts) - 1
    for tensor, count in zip(bottom, counts, strict=True):
        backwards = tensor.reshape(images, channels, count).narrow(2, count - 1, count, -1)
        ops.map(backwards.transpose(0, 2, 1), into=cells.narrow(1, last - count + 1, count))
        last -= count
    return cells


def _cell_table(*grids: tuple[Shape, int, int, int]) -> Array:
    """For each cell, in the order of `_joined`: its centre, its box's usual size and its image's size, as x and y."""
    tables = []
    for (rows, columns), rate, width, height in grids:
        y, x = (np.indices((rows, columns)).reshape(2, -1) + 0.5) * rate
        tables.append(np.stack(np.broadcast_arrays(x, y, width, height, columns * rate, rows * rate), axis=1))
    return np.ascontiguousarray(np.concatenate(tables)[::-1])


def _within(reach: float) -> list[Step]:
    return [Step(AT_LEAST, (-reach,)), Step(AT_MOST, (reach,))]


def _just_below(value: float) -> float:
    """The next lower float that is no denormal, which a device may take for zero."""
    lower = np.nextafter(np.float32(value), np.float32(-math.inf))
    return min(float(lower), value - float(np.finfo(np.float32).tiny))


def _rows(kept: Array, tops: int) -> list[Array]:
    found = ~np.isnan(kept[:, 0, :, 0])
    rows = np.column_stack([np.nonzero(found)[0], np.roll(kept[:, 0][found], -1, axis=1)])
    results = (rows[:, :5], rows) if len(rows) else (np.array([_ROW_OF_NONE]), np.zeros((1, 6)))
    return [np.array(result[:, :, None, None], np.float32, order="C") for result in results[:tops]]
