"""Layers that apply one function to each value."""

import math
from collections.abc import Sequence

from ocl4dnn.layers.base import Layer, Param
from ocl4dnn.layers.lowering import flushed, operand
from ocl4dnn.layers.registry import register
from ocl4dnn.ops import functions
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_QUICK_POWERS = {
    2.0: functions.SQUARE,
    3.0: functions.CUBE,
    0.5: functions.SQRT,
    -0.5: functions.RSQRT,
    -1.0: functions.RECIPROCAL,
}


class Elementwise(Layer):
    """A layer that is a chain of steps, which the planner appends to the kernel before it."""

    takes_half = True

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        raise NotImplementedError

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [Pointwise(bottom[0], top[0], tuple(self.steps(bottom)))]


def _affine(scale: float, shift: float) -> list[Step]:
    if shift:
        return [Step(functions.AFFINE, (scale, shift))]
    return [] if scale == 1 else [Step(functions.MULTIPLY, (scale,))]


@register("ReLU")
class ReLU(Elementwise):
    param_field = "relu_param"

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        slope = self.param.negative_slope
        return [Step(functions.LEAKY_RELU, (slope,)) if slope else Step(functions.RELU)]


@register("ReLU6")
class ReLU6(ReLU):
    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [*super().steps(bottom), Step(functions.AT_MOST, (6.0,))]


@register("PReLU")
class PReLU(Elementwise):
    """A ReLU with learned slopes."""

    param_field = "prelu_param"

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        return [Param("slopes", () if self.param.channel_shared else bottom[0][1:2], self.stated("filler"), 0.25)]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        if len(bottom[0]) < 2:
            self.fail(f"the bottom must have at least 2 axes (N x C), but is {format_shape(bottom[0])}")
        return [bottom[0]]

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.LEAKY_RELU, (operand(flushed(self.weights(0)), bottom[0].shape),))]


@register("Clip")
class Clip(Elementwise):
    param_field = "clip_param"

    def setup(self) -> None:
        if self.stated("min") is None or self.stated("max") is None:
            self.fail("clip_param needs both min and max")
        if self.param.min > self.param.max:
            self.fail(f"min: {self.param.min:g} is above max: {self.param.max:g}")

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.AT_LEAST, (self.param.min,)), Step(functions.AT_MOST, (self.param.max,))]


@register("ELU")
class ELU(Elementwise):
    param_field = "elu_param"

    def setup(self) -> None:
        if getattr(self.param, "lambda") != 1:
            self.fail("NVCaffe's lambda is not supported")

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.EXPONENTIAL_LINEAR, (self.param.alpha,))]


@register("Sigmoid")
class Sigmoid(Elementwise):
    param_field = "sigmoid_param"

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.SIGMOID)]


@register("Swish")
class Swish(Elementwise):
    param_field = "swish_param"

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.SWISH, (-self.param.beta,))]


@register("TanH")
class TanH(Elementwise):
    param_field = "tanh_param"

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.TANH)]


@register("AbsVal")
class AbsVal(Elementwise):
    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.ABS)]


@register("BNLL")
class BNLL(Elementwise):
    """`log(1 + exp(x))`, in a form that cannot overflow."""

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.SOFTPLUS)]


@register("Threshold")
class Threshold(Elementwise):
    param_field = "threshold_param"

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.IS_ABOVE, (self.param.threshold,))]


@register("Power")
class Power(Elementwise):
    """`(shift + scale * x) ** power`."""

    param_field = "power_param"

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        power, scale, shift = self.param.power, self.param.scale, self.param.shift
        inner = _affine(scale, shift) if scale else [Step(functions.FILL, (shift,))]  # 0 * inf would be NaN
        if power == 1:
            return inner
        return [*inner, Step(_QUICK_POWERS[power]) if power in _QUICK_POWERS else Step(functions.POWER, (power,))]


class _WithBase(Elementwise):
    def setup(self) -> None:
        base = self.param.base
        if base != -1 and not 0 < base < math.inf:
            self.fail(f"base must be positive, or -1 for e, not {base:g}")
        self.log_base = 1.0 if base == -1 else math.log(base)


@register("Exp")
class Exp(_WithBase):
    """`base ** (shift + scale * x)`."""

    param_field = "exp_param"

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [*_affine(self.param.scale * self.log_base, self.param.shift * self.log_base), Step(functions.EXP)]


@register("Log")
class Log(_WithBase):
    """The logarithm of `shift + scale * x`."""

    param_field = "log_param"

    def setup(self) -> None:
        super().setup()
        if not self.log_base:
            self.fail("there is no logarithm to base 1")

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [*_affine(self.param.scale, self.param.shift), Step(functions.SCALED_LOG, (1 / self.log_base,))]
