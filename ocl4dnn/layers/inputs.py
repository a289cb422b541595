"""Layers whose tops the caller fills."""

from collections.abc import Sequence
from typing import Any

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import Shape


class InputLayer(Layer):
    """Its tops are inputs of the net. It has no ops."""

    bottoms = Count(exactly=0)
    tops = Count(least=1)

    def declared_shapes(self) -> Sequence[Shape | None]:
        """One for each top. None where the prototxt does not say, so that the caller must."""
        raise NotImplementedError

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.fail("it stands for the inputs of a net, and computes nothing by itself")

    def initial_values(self, index: int, shape: Shape) -> Array | None:
        """What a top holds until the caller fills it, if not zeros."""
        return None

    def for_each_top(self, field: str) -> list[Any]:
        """A repeated field that has a value for each top, one for all, or none."""
        values = list(getattr(self.param, field))
        if len(values) not in (0, 1, self.top_count):
            self.fail(f"it has {len(values)} {field}s for {self.top_count} tops; give one for each, or one for all")
        return values * self.top_count if len(values) == 1 else values


@register("Input")
class Input(InputLayer):
    param_field = "input_param"

    def declared_shapes(self) -> Sequence[Shape | None]:
        return [tuple(shape.dim) for shape in self.for_each_top("shape")] or [None] * self.top_count
