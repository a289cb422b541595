"""The pooling of the forks for video."""

from collections.abc import Sequence

from ocl4dnn.blob import MOST_AXES
from ocl4dnn.layers.base import Count
from ocl4dnn.layers.pooling import Pool
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.tensor import Shape, format_shape

_FIELDS = {"pool", "kernel_shape", "stride_shape", "pad_shape", "global_pooling", "engine"}


@register("NdPooling")
class NdPooling(Pool):
    """MAX or AVE over two or more axes. As in cuDNN, sizes round down and a mean counts the padding."""

    tops = Count(exactly=1)
    takes_half = False
    _rounding, _most_axes = "FLOOR", MOST_AXES

    def setup(self) -> None:
        param = self.param
        if others := [field.name for field, _ in param.ListFields() if field.name not in _FIELDS]:
            self.fail(f"it takes kernel_shape, stride_shape and pad_shape, but no {others[0]}")
        if param.pool not in (param.MAX, param.AVE):
            self.fail("pool must be MAX or AVE")
        if param.global_pooling:
            param.ClearField("kernel_shape")  # the forks ignore it
        super().setup()

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        lengths = {len(values) for values in self._window.window.settings.values()} - {0}
        if len(bottom[0]) < 4 or lengths - {len(bottom[0]) - 2}:
            shape = format_shape(bottom[0])
            self.fail(f"each shape needs a dim for each of two or more spatial axes; the bottom is {shape}")
        return super().reshape(bottom)
