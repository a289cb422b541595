"""The activations that OpenCV 4 runs from a Caffe file, beyond Caffe's own."""

import math
from collections.abc import Sequence
from typing import ClassVar

from ocl4dnn.layers.activations import Elementwise, PReLU
from ocl4dnn.layers.registry import register_yielding
from ocl4dnn.ops import functions
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Tensor

_CHAINS = {
    "Identity": [],
    "Mish": [Step(functions.MISH)],
    "HardSwish": [Step(functions.HARD_SWISH)],
    "Gelu": [Step(functions.GELU)],
    "GeluApproximation": [Step(functions.GELU_BY_TANH)],
    "Softplus": [Step(functions.SOFTPLUS)],
    "Softsign": [Step(functions.SOFTSIGN)],
    "Sqrt": [Step(functions.SQRT)],
    "Reciprocal": [Step(functions.RECIPROCAL)],
    "Not": [Step(functions.AFFINE, (-1.0, 1.0)), Step(functions.FLOOR)],
    "Sign": [Step(functions.SIGN)],
    "Ceil": [Step(functions.CEIL)],
    "Floor": [Step(functions.FLOOR)],
    "Round": [Step(functions.ROUND)],
    "Erf": [Step(functions.ERF)],
    "Sin": [Step(functions.SIN)],
    "Cos": [Step(functions.COS)],
    "Tan": [Step(functions.TAN)],
    "Sinh": [Step(functions.SINH)],
    "Cosh": [Step(functions.COSH)],
    "Asin": [Step(functions.ASIN)],
    "Acos": [Step(functions.ACOS)],
    "Atan": [Step(functions.ATAN)],
    "Asinh": [Step(functions.ASINH)],
    "Acosh": [Step(functions.ACOSH)],
    "Atanh": [Step(functions.ATANH)],
}


@register_yielding(*_CHAINS)
class Fixed(Elementwise):
    """An activation that has no settings."""

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return _CHAINS[self.type]


@register_yielding("ChannelsPReLU")
class ChannelsPReLU(PReLU):
    """OpenCV's other name for PReLU."""


class _WithSettings(Elementwise):
    """OpenCV takes a setting from any `*_param` message of the layer, so files differ in which they write."""

    defaults: ClassVar[dict[str, float]]

    def setup(self) -> None:
        messages = [value for field, value in self.message.ListFields() if field.name.endswith("_param")]
        stated = {field.name: value for message in messages for field, value in message.ListFields()}
        if unknown := sorted(stated.keys() - self.defaults.keys()):
            self.fail(f"it has no setting {unknown[0]}, only {' and '.join(self.defaults)}")
        self.settings = self.defaults | stated


@register_yielding("HardSigmoid")
class HardSigmoid(_WithSettings):
    """`alpha * x + beta`, clipped to the range from 0 to 1."""

    defaults: ClassVar[dict[str, float]] = {"alpha": 0.2, "beta": 0.5}

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        line = Step(functions.AFFINE, (self.settings["alpha"], self.settings["beta"]))
        return [line, Step(functions.RELU), Step(functions.AT_MOST, (1.0,))]


@register_yielding("Selu")
class Selu(_WithSettings):
    """An ELU times `gamma`."""

    defaults: ClassVar[dict[str, float]] = {"alpha": 1.6732632423543772, "gamma": 1.0507009873554805}

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        elu = Step(functions.EXPONENTIAL_LINEAR, (self.settings["alpha"],))
        return [elu, Step(functions.MULTIPLY, (self.settings["gamma"],))]


@register_yielding("Celu")
class Celu(_WithSettings):
    """An ELU that is stretched by `alpha` along both axes."""

    defaults: ClassVar[dict[str, float]] = {"alpha": 1.0}

    def setup(self) -> None:
        super().setup()
        if not 0 < self.settings["alpha"] < math.inf:
            self.fail(f"alpha must be positive, not {self.settings['alpha']:g}")

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        alpha = (self.settings["alpha"],)
        elu = Step(functions.EXPONENTIAL_LINEAR, (1.0,))
        return [Step(functions.DIVIDE, alpha), elu, Step(functions.MULTIPLY, alpha)]


@register_yielding("ThresholdedRelu")
class ThresholdedRelu(_WithSettings):
    """Values above `alpha` pass, and the others become zero."""

    defaults: ClassVar[dict[str, float]] = {"alpha": 1.0}

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.THRESHOLDED_RELU, (self.settings["alpha"],))]


@register_yielding("Shrink")
class Shrink(_WithSettings):
    """Values within `lambd` of zero become zero, and the others move towards it by `bias`."""

    defaults: ClassVar[dict[str, float]] = {"lambd": 0.5, "bias": 0.0}

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        return [Step(functions.SHRINK, (self.settings["lambd"], self.settings["bias"]))]
