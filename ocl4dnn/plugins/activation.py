"""A layer type made of one OpenCL expression."""

import re
from collections.abc import Sequence

import numpy as np

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Derived
from ocl4dnn.ops.functions import Function
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.plugins.layer import Layer
from ocl4dnn.runtime.source import float_literal

_OPERANDS = "abcdefgh"
_VARIABLE = re.compile(r"(?<![\w.])[A-Za-z_]\w*\b(?!\s*\()")  # not a function: `fmin(x, max)` is as good as `max(x, 0)`


class Activation(Layer):
    """Applies `expression` to each value, inside the kernel that produces it where that is possible."""

    expression: str
    """OpenCL C. `x` is the value. The layer's numeric fields and its `params` go by their names. All are floats."""
    derivative: str | None = None
    """OpenCL C for the derivative by `x`, in which `y` is the result. Without it the layer has no gradient."""
    takes_vectors: bool = False
    """The expression is also valid if `x` and the `params` are vectors such as `float16`, which is faster on a CPU."""

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        if not isinstance(getattr(self, "expression", None), str):
            self.fail(f"the plugin class {type(self).__name__} needs an `expression`, as a string")
        shape = bottom[0].shape
        names = [param.name for param in self.params([shape])]
        if len(names) > len(_OPERANDS):
            self.fail(f"an activation can have {len(_OPERANDS)} learned blobs, not {len(names)}")
        spellings = {**self._numeric_fields(), **dict(zip(names, _OPERANDS, strict=False)), "x": "x"}
        expression, *derivatives = (
            _VARIABLE.sub(lambda name: spellings.get(name[0], name[0]), text)
            for text in (self.expression, *filter(None, [self.derivative]))
        )
        operands = tuple(self._operand(index, name, shape) for index, name in enumerate(names))
        function = Function(
            type(self).__name__, f"({expression})", tuple(derivatives), scalar_only=not self.takes_vectors
        )
        return [Pointwise(bottom[0], top[0], (Step(function, operands),))]

    def _numeric_fields(self) -> dict[str, str]:
        names = self.param.DESCRIPTOR.fields_by_name if self.param_field else ()
        values = {name: getattr(self.param, name) for name in names}
        return {name: float_literal(value) for name, value in values.items() if isinstance(value, int | float)}

    def _operand(self, index: int, name: str, shape: Shape) -> Tensor:
        blob = self.blobs[index]
        if blob.count != 1 and blob.shape != shape[1:2]:
            self.fail(f"{name} must hold one value, or one for each channel, but is {format_shape(blob.shape)}")
        # A convolution's kernel takes a value for each channel, so a single one is repeated.
        return Tensor.of(Derived(shape[1:2], np.resize, (self.weights(index), shape[1:2]))).broadcast(shape, axis=1)
