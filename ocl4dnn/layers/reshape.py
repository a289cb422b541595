"""Layers that give the same values another shape."""

import math
from collections.abc import Sequence

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_COPIED, _INFERRED = 0, -1


class _Reshaping(Layer):
    shares_bottom = True

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [copy(bottom[0], top[0])]


@register("Flatten")
class Flatten(_Reshaping):
    param_field = "flatten_param"

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape = bottom[0]
        start = self.require_axis(self.param.axis, shape)
        end = self.require_axis(self.param.end_axis, shape, "end_axis") + 1
        if end < start:
            self.fail(f"end_axis {self.param.end_axis} lies before axis {self.param.axis} in {format_shape(shape)}")
        return [(*shape[:start], math.prod(shape[start:end]), *shape[end:])]


@register("Reshape")
class Reshape(_Reshaping):
    """Replaces `num_axes` axes from `axis` on. A dim of 0 copies the bottom's size, and -1 takes what is left."""

    param_field = "reshape_param"

    def setup(self) -> None:
        self.dims = list(self.param.shape.dim)
        if self.dims.count(_INFERRED) > 1 or min(self.dims, default=0) < _INFERRED:
            self.fail(f"only one dim may be -1, and none below it, but the shape is {self.dims}")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, axis, count = bottom[0], self.param.axis, self.param.num_axes
        start = axis if axis >= 0 else len(shape) + 1 + axis
        end = len(shape) if count == -1 else start + count
        if not 0 <= start <= end <= len(shape):
            self.fail(f"axis {axis} and num_axes {count} are out of range for a bottom of {format_shape(shape)}")
        if _COPIED in self.dims[len(shape) - start :]:
            self.fail(f"a dim of 0 in {self.dims} copies an axis that a bottom of {format_shape(shape)} does not have")
        dims = (shape[index] if dim == _COPIED else dim for index, dim in enumerate(self.dims, start))
        sizes = [*shape[:start], *dims, *shape[end:]]
        total = math.prod(shape)
        if _INFERRED in sizes:
            # An empty batch gets the sizes that a batch of one would.
            available = math.prod(filter(None, shape)) if 0 in sizes else total
            known = -math.prod(filter(None, sizes))
            if available % known == 0:
                sizes[sizes.index(_INFERRED)] = available // known
        if _INFERRED in sizes or math.prod(sizes) != total:
            self.fail(f"the {total} values of a bottom of {format_shape(shape)} do not divide into the shape {sizes}")
        return [tuple(sizes)]
