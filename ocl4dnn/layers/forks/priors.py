"""SSD's default boxes. They depend only on shapes, so they are constants."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.model.priors import FACEBOXES_SPREADS, MOST_BOXES_PER_CELL, other_ratios
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

Pair = tuple[float, float]
"""Along x, then along y."""


class _Box(NamedTuple):
    """Its size, and how far it lies from a cell's centre, in pixels."""

    width: float
    height: float
    right: float = 0.0
    down: float = 0.0


class _Grid(NamedTuple):
    cells: tuple[int, int]
    step: Pair
    offsets: tuple[Pair, ...]
    boxes: tuple[_Box, ...]
    unit: Pair
    """What the corners are divided by."""
    clip: bool
    variances: tuple[float, ...]


@register("PriorBox", "PriorBoxClustered")
class PriorBox(Layer):
    """Boxes around each cell of the first bottom, as parts of the second's size, and then their variances."""

    param_field = "prior_box_param"
    bottoms = Count(least=1, most=2)

    def setup(self) -> None:
        param = self.param
        for name in ("min_size", "max_size", "aspect_ratio", "variance", "width", "height"):
            if not all(0 < value < math.inf for value in getattr(param, name)):
                self.fail(f"each {name} must be a positive number")
            self._require_few(len(getattr(param, name)))
        if len(param.variance) not in (0, 1, 4):
            self.fail(f"give one variance or four, not {len(param.variance)}")
        self._image, self._step = self._pair("img_size", "img"), self._pair("step", "step")
        self._offsets = self._read_offsets()
        self._boxes = self._listed_boxes() if param.width or param.height else self._boxes_by_ratio()
        self._require_few(len(self._boxes) * len(self._offsets))

    def _require_few(self, boxes: int) -> None:
        if boxes > MOST_BOXES_PER_CELL:
            self.fail(f"it has {boxes:,} or more boxes for each cell, and the limit is {MOST_BOXES_PER_CELL:,}")

    def _pair(self, both: str, prefix: str) -> Pair | None:
        square, *sides = (self.stated(name) for name in (both, f"{prefix}_w", f"{prefix}_h"))
        pair: Any = tuple(sides)
        if square is not None and sides == [None, None]:
            pair = (square, square)
        elif square is not None or sides.count(None) == 1:
            self.fail(f"give either {both}, or {prefix}_h and {prefix}_w")
        if None not in pair and not all(value > 0 for value in pair):
            self.fail(f"{both}, {prefix}_h and {prefix}_w must be positive")
        return None if None in pair else pair

    def _read_offsets(self) -> tuple[Pair, ...]:
        param = self.param
        if len(param.offset_w) != len(param.offset_h) or (param.offset_w and param.HasField("offset")):
            self.fail("give either offset, or as many offset_h as offset_w")
        if param.denser_prior_boxes:  # TextBoxes repeats each box at the lower edge of its cell
            if param.offset_w:
                self.fail("give either denser_prior_boxes, or offset_h and offset_w")
            return (param.offset, param.offset), (param.offset, 1.0)
        return tuple(zip(param.offset_w, param.offset_h, strict=True)) or ((param.offset, param.offset),)

    def _listed_boxes(self) -> tuple[_Box, ...]:
        param = self.param
        if len(param.width) != len(param.height) or param.min_size or param.max_size or param.aspect_ratio:
            self.fail("give either min_size, with max_size and aspect_ratio, or as many width as height")
        if param.faceboxes:
            self.fail("faceboxes needs min_size, not width and height")
        return tuple(map(_Box, param.width, param.height))

    def _boxes_by_ratio(self) -> tuple[_Box, ...]:
        smallest, largest = self.param.min_size, self.param.max_size
        if not smallest:
            self.fail("it needs a min_size")
        if min(smallest) < 1:
            self.fail(f"min_size counts whole pixels, so {min(smallest):g} would give empty boxes")
        if largest and (len(largest) != len(smallest) or any(a >= b for a, b in zip(smallest, largest, strict=True))):
            self.fail("give either no max_size, or a larger one for each min_size")
        roots = [math.sqrt(ratio) for ratio in other_ratios(self.param)]
        self._require_few(len(roots) * len(smallest))
        boxes: list[_Box] = []
        for index, side in enumerate(map(math.floor, smallest)):  # SSD drops the fractions, and trained on that
            boxes += _faceboxes_squares(side) if self.param.faceboxes else [_Box(side, side)]
            if largest:
                middle = math.sqrt(side * math.floor(largest[index]))
                boxes.append(_Box(middle, middle))
            boxes += [_Box(side * root, side / root) for root in roots]
        return tuple(boxes)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        if len(bottom) == 1 and not self._image:
            self.fail("it needs the image as a second bottom, or img_size")
        for shape in bottom[: 1 if self._image else 2]:
            self.require_rank(shape, 4)
            if 0 in shape[2:]:
                self.fail(f"a bottom of {format_shape(shape)} has no pixels")
        return [(1, 2, math.prod(bottom[0][2:]) * len(self._boxes) * len(self._offsets) * 4)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        rows, columns = bottom[0].shape[2:]
        width, height = self._image or (bottom[1].shape[3], bottom[1].shape[2])
        grid = _Grid(
            (columns, rows),
            self._step or (width / columns, height / rows),
            self._offsets,
            self._boxes,
            (width, height) if self.param.normalized_bbox else (1, 1),
            self.param.clip,
            tuple(self.param.variance) or (0.1,),
        )
        return [copy(Tensor.of(Derived(top[0].shape, _priors, (grid,))), top[0])]


def _faceboxes_squares(side: int) -> list[_Box]:
    places = itertools.product(FACEBOXES_SPREADS.get(side, (0,)), repeat=2)
    return [_Box(side - 1, side - 1, right, down) for down, right in places]


def _priors(grid: _Grid) -> Array:
    columns, rows = grid.cells
    priors = np.empty((2, rows, columns, len(grid.boxes), len(grid.offsets), 4), np.float32)
    cells = (np.arange(columns).reshape(-1, 1, 1), np.arange(rows).reshape(-1, 1, 1, 1))
    boxes = np.array(grid.boxes, float)
    for axis in (0, 1):
        centres = (cells[axis] + np.array(grid.offsets)[:, axis]) * grid.step[axis] + boxes[:, axis + 2, None]
        reach = boxes[:, axis, None] / 2
        priors[0, ..., axis] = (centres - reach) / grid.unit[axis]
        priors[0, ..., axis + 2] = (centres + reach) / grid.unit[axis]
    if grid.clip:
        np.clip(priors[0], 0, 1, out=priors[0])
    priors[1] = grid.variances
    return priors
