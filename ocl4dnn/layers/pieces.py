"""Layers that cut blobs into pieces, join them or repeat them."""

import itertools
from collections.abc import Sequence

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.lowering import around
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


def _resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _pieces(whole: Tensor, axis: int, parts: Sequence[Tensor]) -> list[Tensor]:
    """Consecutive views of `whole` with the shapes of `parts`."""
    sizes = [part.shape[axis] for part in parts]
    starts = itertools.accumulate(sizes, initial=0)
    return [whole.narrow(axis, start, size) for start, size in zip(starts, sizes, strict=False)]


def _axis(layer: Layer, shape: Shape, older_name: str) -> int:
    if layer.stated(older_name) is None:
        return layer.require_axis(layer.param.axis, shape)
    if layer.stated("axis") is not None:
        layer.fail(f"give either axis or {older_name}, not both")
    return layer.require_axis(layer.stated(older_name), shape, older_name)


@register("Concat")
class Concat(Layer):
    param_field = "concat_param"
    bottoms = Count(least=1)

    @property
    def shares_bottom(self) -> bool:
        return len(self.message.bottom) == 1

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        first = bottom[0]
        axis = _axis(self, first, "concat_dim")
        for number, shape in enumerate(bottom, 1):
            if len(shape) != len(first) or _resized(shape, axis, first[axis]) != first:
                self.fail(
                    f"the bottoms may differ only along axis {axis}, "
                    f"but the first is {format_shape(first)} and number {number} is {format_shape(shape)}"
                )
        return [_resized(first, axis, sum(shape[axis] for shape in bottom))]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return list(map(copy, bottom, _pieces(top[0], _axis(self, top[0].shape, "concat_dim"), bottom)))


@register("Slice")
class Slice(Layer):
    """Cuts at each `slice_point`, or else into equal parts."""

    param_field = "slice_param"
    tops = Count(least=1)

    @property
    def shares_bottom(self) -> bool:
        return self.top_count == 1

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        axis = _axis(self, bottom[0], "slice_dim")
        size, points, count = bottom[0][axis], list(self.param.slice_point), self.top_count
        along = f"the {size} entries along axis {axis} of {format_shape(bottom[0])}"
        if not points:
            if size % count:
                self.fail(f"{along} cannot be divided evenly among {count} tops; give slice_point")
            return [_resized(bottom[0], axis, size // count)] * count
        if len(points) != count - 1:
            self.fail(f"{count} top(s) need {count - 1} slice_point(s), not {len(points)}")
        sizes = [end - start for start, end in itertools.pairwise([0, *points, size])]
        if min(sizes[:-1]) < 1 or sizes[-1] < 0:
            self.fail(f"each slice_point must be above the one before it and within {along}, but they are {points}")
        return [_resized(bottom[0], axis, size) for size in sizes]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return list(map(copy, _pieces(bottom[0], _axis(self, bottom[0].shape, "slice_dim"), top), top))


@register("Crop")
class Crop(Layer):
    """From `axis` on, cuts the first bottom to the second's sizes."""

    param_field = "crop_param"
    bottoms = Count(exactly=2)

    def _offsets(self, shape: Shape) -> dict[int, int]:
        axes = range(self.require_axis(self.param.axis, shape), len(shape))
        offsets = list(self.param.offset) or [0]
        if len(offsets) not in (1, len(axes)):
            self.fail(f"it has {len(offsets)} offsets for {len(axes)} cropped axes; give one for each, or one for all")
        return dict(zip(axes, itertools.cycle(offsets)))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, reference = bottom
        offsets = self._offsets(shape)
        if len(reference) < len(shape) or any(start + reference[axis] > shape[axis] for axis, start in offsets.items()):
            self.fail(
                f"a bottom of {format_shape(shape)} cannot be cropped to {format_shape(reference)} "
                f"from axis {min(offsets)} on, at the offsets {list(offsets.values())}"
            )
        return [tuple(reference[axis] if axis in offsets else size for axis, size in enumerate(shape))]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        view = bottom[0]
        for axis, start in self._offsets(view.shape).items():
            view = view.narrow(axis, start, top[0].shape[axis])
        return [copy(view, top[0])]


@register("Tile")
class Tile(Layer):
    param_field = "tile_param"

    def setup(self) -> None:
        if self.param.tiles < 1:
            self.fail("tile_param needs tiles of at least 1")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        axis = self.require_axis(self.param.axis, bottom[0])
        return [_resized(bottom[0], axis, bottom[0][axis] * self.param.tiles)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        outer, size, inner = around(bottom[0], self.require_axis(self.param.axis, bottom[0].shape)).shape
        repeated = bottom[0].reshape(outer, 1, size, inner).broadcast((outer, self.param.tiles, size, inner))
        return [copy(repeated, top[0])]


@register("Split")
class Split(Layer):
    tops = Count(least=1)
    shares_bottom = True

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0]] * self.top_count

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [copy(bottom[0], target) for target in top]


@register("Silence")
class Silence(Layer):
    """Keeps its bottoms from being outputs of the net."""

    bottoms = Count(least=1)
    tops = Count(exactly=0)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return []

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return []
