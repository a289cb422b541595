"""Layers whose tops the caller fills."""

from collections.abc import Sequence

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

    def initial_values(self, index: int, shape: Shape) -> Array | None:
        """What a top holds until the caller fills it, if not zeros."""
        return None


@register("Input")
class Input(InputLayer):
    param_field = "input_param"

    def declared_shapes(self) -> Sequence[Shape | None]:
        shapes = [tuple(shape.dim) for shape in self.param.shape]
        if len(shapes) not in (0, 1, self.top_count):
            self.fail(f"it has {len(shapes)} shapes for {self.top_count} tops; give one for each, or one for all")
        if len(shapes) == self.top_count:
            return shapes
        return [shapes[0] if shapes else None] * self.top_count
