"""Layers that only move values."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


class Rearrangement(Layer):
    """A layer whose top is a strided view of its bottom, in row-major order."""

    def view(self, bottom: Tensor) -> Tensor:
        """Also checks the bottom's shape."""
        raise NotImplementedError

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [self.view(Tensor.new(bottom[0])).shape]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [copy(self.view(bottom[0]), top[0])]


@register("Permute")
class Permute(Rearrangement):
    """Reorders the axes. Those that `order` leaves out follow in their own order."""

    param_field = "permute_param"

    def view(self, bottom: Tensor) -> Tensor:
        order, rank = list(self.param.order), len(bottom.shape)
        if len(set(order)) < len(order) or any(axis >= rank for axis in order):
            self.fail(f"order must name different axes of the bottom, which is {format_shape(bottom.shape)}")
        return bottom.transpose(*order, *(axis for axis in range(rank) if axis not in order))
