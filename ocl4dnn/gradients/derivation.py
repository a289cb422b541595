"""Walks lowered layers backwards. The result poses as one layer, so a net or a call runs it like any other."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn

from ocl4dnn.engine.lowering import Lowered
from ocl4dnn.errors import Error
from ocl4dnn.gradients.expansion import expanded
from ocl4dnn.gradients.rules import NoGradient, differentiate
from ocl4dnn.gradients.tape import Tape
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.host import Check
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Shape, Storage, Tensor

NO_GRADIENT = "it has no gradient, so the backward pass cannot go through it"


class Derivation:
    """Add the layers in their forward order, seed the tape, and then `differentiate`."""

    def __init__(self) -> None:
        self.tape = Tape()
        self.forward: list[Op] = []
        self._layers: list[tuple[Any, Lowered]] = []
        self._follows_convolution = False

    def add(self, layer: Any, lowered: Lowered, *, passes_back: bool = True) -> None:
        """A layer that does not pass gradients back only gives later ones their bottoms again."""
        own = [op for op in lowered.ops if not isinstance(op, Check)]
        ops = [part for op in own for part in expanded(op, self._follows_convolution)]
        self._follows_convolution |= any(isinstance(op, Convolution) for op in ops)
        self.forward += ops
        if passes_back:
            self._layers.append((layer, lowered._replace(ops=ops)))

    def differentiate(self) -> None:
        tape = self.tape
        for layer, lowered in reversed(self._layers):
            first = len(tape.ops)
            try:
                self._through(layer, lowered)
            except NoGradient:
                layer.fail(NO_GRADIENT)
            if lowered.ops:
                tape.ops[first:] = [replace(op, origins=lowered.ops[0].origins) for op in tape.ops[first:]]

    def _through(self, layer: Any, lowered: Lowered) -> None:
        tape = self.tape
        if getattr(layer, "lower_backward", None) and any(map(tape.reaches, lowered.top)):
            top_diff = [tape.ops.map(tape.gradient(tensor)) for tensor in lowered.top]
            bottom_diff = [Tensor.new(tensor.shape) for tensor in lowered.bottom]
            tape.ops += (ops := layer.backward_ops(top_diff, lowered.bottom, lowered.top, bottom_diff))
            written = {tensor.storage for op in ops for tensor in op.outputs}
            for tensor, gradient in zip(lowered.bottom, bottom_diff, strict=True):
                if gradient.storage in written:
                    tape.add(tensor, gradient)
            return
        for op in reversed(lowered.ops):
            # Nothing flows back through a mask.
            results = [getattr(op, "target", None)] if "mask" in op.writes else op.outputs
            is_reached = any(tensor and tensor.size and tape.reaches(tensor) for tensor in results)
            if is_reached and any(not tensor.storage.constant for tensor in op.inputs):
                differentiate(op, tape)

    def ops(self, results: Sequence[tuple[Tensor, Tensor]], known: Mapping[Storage, Tensor] | None = None) -> list[Op]:
        """All ops, with the gradient of each first tensor in the second. `known` results are not computed again."""
        stores = [Pointwise(self.tape.gradient(tensor), into.reshape(*tensor.shape)) for tensor, into in results]
        ops = [*self.forward, *self.tape.ops, *stores]
        if not known:
            return ops

        def given(tensor: Tensor) -> Tensor:
            return (tensor.storage in known and tensor.through(known[tensor.storage])) or tensor

        return [op.map_tensors(given, lambda tensor: tensor) for op in ops]


class GradientLayer:
    """What the layers that compute gradients have in common. They end on the device, and keep no state."""

    ends_on_host = takes_half = shares_bottom = False
    late_fault = None
    where: str
    blobs: Sequence[Any] = ()

    def state_shapes(self, bottom: Sequence[Shape]) -> list[Shape]:
        return []

    def call_inputs(self, bottom: Sequence[Any]) -> Sequence[Any]:
        return bottom

    def fail(self, cause: str) -> NoReturn:
        raise Error(f"{self.where}: {cause}")
