"""A learned blob as a top."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Count, Layer, Param
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.tensor import Shape, Tensor


@register("Parameter")
class Parameter(Layer):
    param_field = "parameter_param"
    bottoms = Count(exactly=0)

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        return [Param("values", tuple(self.param.shape.dim))]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [tuple(self.param.shape.dim)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [copy(Tensor.of(self.weights(0)), top[0])]
