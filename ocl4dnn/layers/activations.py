"""Layers that apply one function to each value."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor


class Elementwise(Layer):
    """A layer that is a chain of steps, which the planner appends to the kernel before it."""

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        raise NotImplementedError

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [Pointwise(bottom[0], top[0], tuple(self.steps(bottom)))]


@register("ReLU")
class ReLU(Elementwise):
    param_field = "relu_param"

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        slope = self.param.negative_slope
        return [Step("x < 0.0f ? x * a : x", (slope,)) if slope else Step("x < 0.0f ? 0.0f : x")]
