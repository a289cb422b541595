"""Layers that sum over axes, or search them."""

import math
from collections.abc import Sequence

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.lowering import Ops, around
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.reduce import MAGNITUDES, SQUARES, VALUES
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.ops.top_k import TopK

_EXACT_IN_FLOAT32 = 2**24


@register("Reduction")
class Reduction(Layer):
    """Reduces `axis` and all later axes to one value."""

    param_field = "reduction_param"

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0][: self.require_axis(self.param.axis, bottom[0])]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        param, ops = self.param, Ops()
        source = around(bottom[0], len(top[0].shape), len(bottom[0].shape))
        term = {param.ASUM: MAGNITUDES, param.SUMSQ: SQUARES}.get(param.operation, VALUES)
        divisor = (source.shape[1] or math.nan) if param.operation == param.MEAN else 1
        ops.sum(source, term, param.coeff / divisor, into=top[0])
        return ops


@register("ArgMax")
class ArgMax(Layer):
    """The indices of the `top_k` largest values along `axis`, or else in each item."""

    param_field = "argmax_param"

    def _searched_axes(self, shape: Shape) -> tuple[int, int]:
        if self.stated("axis") is not None:
            axis = self.require_axis(self.param.axis, shape)
            return axis, axis + 1
        if not shape:
            self.fail("the bottom must have at least 1 axis, but is a scalar")
        return 1, len(shape)

    def top_dtypes(self, bottom: Sequence[str]) -> list[str]:
        return ["float32"]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, ranks = bottom[0], self.param.top_k
        start, end = self._searched_axes(shape)
        count = math.prod(shape[start:end])
        if not 1 <= ranks <= count:
            self.fail(f"top_k must be from 1 to the {count} values searched in {format_shape(shape)}, not {ranks}")
        if count - 1 > _EXACT_IN_FLOAT32:
            self.fail(f"it would count to {count - 1:,}, but a float32 blob is exact only up to {_EXACT_IN_FLOAT32:,}")
        if self.stated("axis") is not None:
            return [(*shape[:start], ranks, *shape[end:])]
        return [(shape[0], 2 if self.param.out_max_val else 1, ranks, *[1] * (len(shape) - 3))]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        source = around(bottom[0], *self._searched_axes(bottom[0].shape))
        indices = Tensor.new((source.shape[0], self.param.top_k, source.shape[2]))
        ops = Ops([TopK(source, indices)])
        if not self.param.out_max_val:
            ops.map(indices, into=top[0])
        elif self.stated("axis") is not None:
            ops.take(source, indices, into=top[0])
        else:
            ops.map(indices, into=top[0].narrow(1, 0, 1))
            ops.map(ops.take(source, indices), into=top[0].narrow(1, 1, 1))
        return ops
