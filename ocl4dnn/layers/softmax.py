"""Scores to probabilities."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops import softmax
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import Shape, Tensor


@register("Softmax")
class Softmax(Layer):
    """Normalises scores along one axis into probabilities, or their logarithms."""

    param_field = "softmax_param"
    takes_half = True

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.require_axis(self.param.axis, bottom[0])
        return [bottom[0]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [softmax.Softmax(bottom[0], top[0], axis=self.param.axis, log=self.param.log_softmax)]
