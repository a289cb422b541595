"""Scores to probabilities."""

import math
from collections.abc import Sequence
from typing import NoReturn

from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register
from ocl4dnn.layers.signatures import OneTop, given_fields
from ocl4dnn.ops import softmax
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.functions import MULTIPLY
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.runtime.discovery import DeviceChoice


@register("Softmax")
class Softmax(OneTop):
    """Normalises scores, times `beta`, along one axis into probabilities or their logarithms. The default axis is 1."""

    param_field = "softmax_param"
    takes_half = True

    def __init__(
        self,
        *,
        axis: int | None = None,
        log_softmax: bool | None = None,
        beta: float | None = None,
        engine: str | int | None = None,
        device: DeviceChoice = None,
        candidate: str | None = None,
        tops: int | None = None,
        **unknown: NoReturn,
    ) -> None:
        super().__init__(**given_fields(locals()))

    def setup(self) -> None:
        if not math.isfinite(self.param.beta):
            self.fail(f"beta must be finite, not {self.param.beta}")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.require_axis(self.param.axis, bottom[0])
        return [bottom[0]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops, scores, beta = Ops(), bottom[0], self.param.beta
        if beta <= 0:  # the kernels look for the largest score before they multiply
            scores, beta = ops.map(scores, Step(MULTIPLY, (beta,))), 1.0
        return [*ops, softmax.Softmax(scores, top[0], self.param.axis, self.param.log_softmax, beta)]
