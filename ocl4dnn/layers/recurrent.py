"""LSTM and RNN."""

import math
from collections.abc import Sequence
from typing import ClassVar

from ocl4dnn.layers.base import Count, Layer, Param
from ocl4dnn.layers.convolution import product
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.functions import ADD, TANH
from ocl4dnn.ops.recurrence import Recurrence
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

MOST_STEPS = 50_000
"""Each is a kernel launch."""


class _Recurrent(Layer):
    """The bottoms are T x N x ... inputs, T x N continuation flags, and optionally N x ... inputs for all steps.

    With `expose_hidden` the states follow, as bottoms and as tops. Otherwise a net keeps them for its next pass.
    """

    param_field = "recurrent_param"
    bottoms = Count(least=2)
    tops = Count(least=1)
    gates: ClassVar[int]
    states: ClassVar[int]

    def setup(self) -> None:
        self.units: int = self.param.num_output
        if not self.units:
            self.fail("recurrent_param needs a num_output of at least 1")
        self.exposed = self.states if self.param.expose_hidden else 0
        self._require_count("top", Count(exactly=1 + self.exposed), self.top_count)

    def _static(self, bottom: Sequence[Shape]) -> Sequence[Shape]:
        return bottom[2 : len(bottom) - self.exposed]

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        rows, filler = self.gates * self.units, self.stated("weight_filler")
        return [
            Param("input weights", (rows, math.prod(bottom[0][2:])), filler),
            Param("bias", (rows,), self.stated("bias_filler")),
            *(Param("static input weights", (rows, math.prod(shape[1:])), filler) for shape in self._static(bottom)),
            Param("recurrent weights", (rows, self.units), filler),
        ]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self._require_count("bottom", Count(least=2 + self.exposed, most=3 + self.exposed), len(bottom))
        inputs, cont = bottom[:2]
        if len(cont) != 2 or inputs[:2] != cont or 0 in (cont[0], *inputs[2:]):
            self.fail(
                "the first two bottoms must be T x N x ... and T x N, with at least one step and one input, "
                f"but are {format_shape(inputs)} and {format_shape(cont)}"
            )
        steps, sequences = cont
        if steps > MOST_STEPS:
            self.fail(f"it has {steps:,} time steps, and the limit is {MOST_STEPS:,}; feed the sequence in parts")
        for shape in self._static(bottom):
            if shape[:1] != (sequences,) or 0 in shape[1:]:
                self.fail(f"the static input must have values for {sequences} sequences, but is {format_shape(shape)}")
        state = (1, sequences, self.units)
        for shape in bottom[len(bottom) - self.exposed :]:
            if shape != state:
                self.fail(f"each initial state must be {format_shape(state)}, not {format_shape(shape)}")
        return [(steps, sequences, self.units), *[state] * self.exposed]

    def state_shapes(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [(1, bottom[1][1], self.units)] * (self.states - self.exposed)

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops, shape, final = Ops(), top[0].shape, top[1:]
        inputs, cont, *static = bottom[: len(bottom) - len(final)]
        zeros = [Tensor.of(filled((1, *shape[1:]), 0.0))] * self.states
        drive = Tensor.new((*cont.shape, self.gates * self.units))
        ops.append(product(inputs, drive, self.weights(0), self.weights(1)))
        if static:
            steady = Tensor.new(drive.shape[1:])
            ops.append(product(static[0], steady, self.weights(2), filled(drive.shape[2:], 0.0)))
            drive = ops.map(drive, Step(ADD, (steady.broadcast(drive.shape, 1),)))
        states = tuple(Tensor.new(shape) for _ in range(self.states))
        initial = tuple(bottom[-len(final) :] if final else zeros)
        ops.append(Recurrence(drive, cont, initial, states, self.weights(2 + len(static))))
        self.emit(ops, states[0], top[0])
        for state, target in zip(states, final, strict=False):
            ops.map(state.narrow(0, shape[0] - 1, 1), into=target)
        return ops

    def emit(self, ops: Ops, hidden: Tensor, output: Tensor) -> None:
        ops.map(hidden, into=output)


@register("LSTM")
class LSTM(_Recurrent):
    gates, states = 4, 2


@register("RNN")
class RNN(_Recurrent):
    gates, states = 1, 1

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        return [
            *super().params(bottom),
            Param("output weights", (self.units, self.units), self.stated("weight_filler")),
            Param("output bias", (self.units,), self.stated("bias_filler")),
        ]

    def emit(self, ops: Ops, hidden: Tensor, output: Tensor) -> None:
        scores = Tensor.new(output.shape)
        ops.append(product(hidden, scores, self.weights(-2), self.weights(-1)))
        ops.map(scores, Step(TANH), into=output)
