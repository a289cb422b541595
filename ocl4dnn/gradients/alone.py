"""The gradient of the first bottom of a layer that is called alone."""

import weakref
from collections.abc import Sequence
from typing import Any

from ocl4dnn.engine.lowering import Lowered
from ocl4dnn.gradients.derivation import Derivation, GradientLayer
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.host import Check
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


class LoneGradient(GradientLayer):
    """Its bottoms are the top's gradient, the layer's bottoms, and then `known` of the layer's results."""

    def __init__(self, layer: Any, known: int) -> None:
        self._layer, self._known, self.where = weakref.proxy(layer), known, layer.where

    def _parts(self, items: Sequence[Any]) -> tuple[Any, Sequence[Any], Sequence[Any]]:
        end = len(items) - self._known
        return items[0], items[1:end], items[end:]

    def call_inputs(self, bottom: Sequence[Any]) -> Sequence[Any]:
        gradient, own, known = self._parts(bottom)
        return [gradient, *self._layer.call_inputs(own), *known]

    def top_shapes(self, bottom: Sequence[Shape], seed: int = 0) -> list[Shape]:
        gradient, own, known = self._parts(bottom)
        tops = self._layer.top_shapes(own)
        if len(known) > len(tops):
            self.fail(f"top has {len(known)} arrays, but the layer gives {len(tops)}")
        for name, shape in (("top_diff", gradient), *(("top", shape) for shape in known)):
            if shape != tops[0]:
                self.fail(f"{name} must be {format_shape(tops[0])}, like the layer's result, not {format_shape(shape)}")
        return [own[0]]

    def top_dtypes(self, bottom: Sequence[str]) -> list[str]:
        return [bottom[0]]

    def call_dtypes(self, bottom: Sequence[str], out: Sequence[str]) -> tuple[list[str], list[str]]:
        read = ["float16" if dtype == "float16" else "float32" for dtype in bottom]
        return [*read[:-1], "int32"] if self._known > 1 else read, read[:1]

    def ops(self, bottom: Sequence[Tensor], top: Sequence[Tensor], position: int = 0) -> list[Op]:
        gradient, own, known = self._parts(bottom)
        dtypes = ["float32", "int32"][: self._layer.top_count]
        results = [Tensor.new(gradient.shape, dtype) for dtype in dtypes]
        lowered, derivation = Lowered(own, results, self._layer.ops(own, results)), Derivation()
        derivation.add(self._layer, lowered)
        derivation.tape.add(results[0], gradient)
        derivation.differentiate()
        checks = [op for op in lowered.ops if isinstance(op, Check) and op.source.storage is own[-1].storage]
        given = {result.storage: tensor for result, tensor in zip(results, known, strict=False)}
        return [*checks * (not self._layer.late_fault), *derivation.ops([(own[0], top[0])], given)]
