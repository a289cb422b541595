"""Layers that combine several bottoms value by value."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.functions import ADD, ADD_SCALED, AFFINE, MAXIMUM, MULTIPLY
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


@register("Eltwise")
class Eltwise(Layer):
    """The sum, with optional coefficients, the product or the maximum."""

    param_field = "eltwise_param"
    bottoms = Count(least=1)
    takes_half = True

    def setup(self) -> None:
        if self.param.coeff and self.param.operation == self.param.PROD:
            self.fail("coeff is for operation: SUM, not PROD")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        # FlowNet2 scales a single bottom. Without a coefficient, a bottom was forgotten.
        if len(bottom) == 1 and not (self.param.coeff and self.param.operation == self.param.SUM):
            self.fail("it takes at least 2 bottom blobs, or one with a coeff for operation: SUM")
        if len(self.param.coeff) not in (0, len(bottom)):
            self.fail(f"it has {len(self.param.coeff)} coeff for {len(bottom)} bottoms; give one for each, or none")
        self.require_equal_shapes(bottom)
        return [bottom[0]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        param, ops = self.param, Ops()
        function = {param.SUM: ADD, param.PROD: MULTIPLY, param.MAX: MAXIMUM}[param.operation]
        first, *others = param.coeff if param.coeff and function == ADD else [1.0] * len(bottom)
        if not others:
            return [Pointwise(bottom[0], top[0], (Step(MULTIPLY, (first,)),))]
        result = bottom[0] if first == 1 else ops.map(bottom[0], Step(MULTIPLY, (first,)))
        for index, coeff in enumerate(others, 1):
            step = Step(function, (bottom[index],)) if coeff == 1 else Step(ADD_SCALED, (bottom[index], coeff))
            result = ops.map(result, step, into=top[0] if index == len(others) else None)
        return ops


@register("Axpy")
class Axpy(Layer):
    """SENet's `a * x + y`, with one `a` for each plane."""

    bottoms = Count(exactly=3)
    takes_half = True

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        factors, shape, _ = bottom
        self.require_equal_shapes(bottom[1:])
        if len(factors) < 2 or factors[:2] != shape[:2] or any(size != 1 for size in factors[2:]):
            self.fail(
                f"the first bottom must hold one value for each plane of {format_shape(shape)}, "
                f"but is {format_shape(factors)}"
            )
        return [shape]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        factors, source, addend = bottom
        spread = factors.reshape(*source.shape[:2]).broadcast(source.shape)
        return [Pointwise(source, top[0], (Step(AFFINE, (spread, addend)),))]
