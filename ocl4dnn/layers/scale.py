"""Layers that multiply by, or add, an operand that covers some axes of the bottom."""

from collections.abc import Sequence

from ocl4dnn.layers.activations import Elementwise
from ocl4dnn.layers.base import Count, Param
from ocl4dnn.layers.lowering import flushed, operand
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.functions import ADD, AFFINE, MULTIPLY
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


class _Broadcasting(Elementwise):
    """The operand is the second bottom, or else learned. Its axes line up with the first bottom's from `axis` on."""

    bottoms = Count(least=1, most=2)

    def _placement(self, bottom: Sequence[Shape]) -> tuple[int, Shape]:
        """The operand's first axis and its shape."""
        count = len(bottom[1]) if len(bottom) == 2 else self.param.num_axes
        if count < -1:
            self.fail(f"num_axes must be -1 (all that follow) or more, not {count}")
        axis = self.require_axis(self.param.axis, bottom[0]) if count else 0
        shape = bottom[0][axis:] if count == -1 else bottom[0][axis : axis + count]
        first = f"the first bottom of {format_shape(bottom[0])} from axis {axis} on"
        if len(bottom) == 2 and bottom[1] != shape:
            self.fail(f"the second bottom of {format_shape(bottom[1])} does not match {first}")
        if len(shape) < count:
            self.fail(f"num_axes: {count} is more than there are in {first}")
        return axis, shape

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self._placement(bottom)
        return [bottom[0]]

    def operands(self, bottom: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """The second bottom, if there is one, and then the learned blobs."""
        shape = bottom[0].shape
        axis, _ = self._placement([tensor.shape for tensor in bottom])
        learned = (operand(flushed(self.weights(index)), shape, axis) for index in range(len(self.blobs)))
        return (*(tensor.broadcast(shape, axis) for tensor in bottom[1:]), *learned)


@register("Scale")
class Scale(_Broadcasting):
    param_field = "scale_param"

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        _, shape = self._placement(bottom)
        params = [Param("scale", shape, self.stated("filler"), 1.0)] if len(bottom) == 1 else []
        return [*params, Param("bias", shape, self.stated("bias_filler"))] if self.param.bias_term else params

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(AFFINE if self.param.bias_term else MULTIPLY, self.operands(bottom))]


@register("Bias")
class Bias(_Broadcasting):
    param_field = "bias_param"

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        return [Param("bias", self._placement(bottom)[1], self.stated("filler"))] if len(bottom) == 1 else []

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(ADD, self.operands(bottom))]
