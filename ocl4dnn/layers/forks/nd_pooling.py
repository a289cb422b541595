"""The pooling of the forks for video."""

import math
from collections.abc import Sequence

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_LARGEST_SETTING = 2**29  # kernels add a window, a stride and a pad as ints
_FIELDS = {"pool", "kernel_shape", "stride_shape", "pad_shape", "global_pooling", "engine"}


@register("NdPooling")
class NdPooling(Layer):
    """MAX or AVE over two or more axes. As in cuDNN, sizes round down and a mean counts the padding."""

    param_field = "pooling_param"

    def setup(self) -> None:
        param = self.param
        if others := [field.name for field, _ in param.ListFields() if field.name not in _FIELDS]:
            self.fail(f"it takes kernel_shape, stride_shape and pad_shape, but no {others[0]}")
        if param.pool not in (param.MAX, param.AVE):
            self.fail("pool must be MAX or AVE")

    def _window(self, shape: Shape) -> tuple[Shape, Shape, Shape]:
        param, axes = self.param, len(shape) - 2
        kernel = shape[2:] if param.global_pooling else tuple(param.kernel_shape.dim)
        stride, pad = tuple(param.stride_shape.dim) or (1,) * axes, tuple(param.pad_shape.dim) or (0,) * axes
        if axes < 2 or not len(kernel) == len(stride) == len(pad) == axes:
            self.fail(
                f"each shape needs a dim for each of two or more spatial axes; the bottom is {format_shape(shape)}"
            )
        for size, extent, step, margin in zip(shape[2:], kernel, stride, pad, strict=True):
            if not (
                size
                and 0 <= margin < extent <= min(size + 2 * margin, _LARGEST_SETTING)
                and 0 < step <= _LARGEST_SETTING
            ):
                self.fail(
                    f"a kernel of {format_shape(kernel)} with a stride of {format_shape(stride)} and a pad of "
                    f"{format_shape(pad)} does not fit a bottom of {format_shape(shape)}"
                )
        return kernel, stride, pad

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        axes = zip(bottom[0][2:], *self._window(bottom[0]), strict=True)
        return [(*bottom[0][:2], *((size + 2 * margin - extent) // step + 1 for size, extent, step, margin in axes))]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        """The last two axes together, then each earlier one as the rows of an image."""
        old, new = bottom[0].shape, top[0].shape
        kernel, stride, pad = self._window(old)
        method = "MAX" if self.param.pool == self.param.MAX else "AVE"
        ops: list[Op] = []
        source = bottom[0].reshape(1, math.prod(old[:-2]), *old[-2:])
        for axis in reversed(range(2, len(old) - 1)):
            planes, columns, at = math.prod(old[:axis]), math.prod(new[axis + 1 :]), axis - 2
            across = (1, 1, 0) if ops else (kernel[-1], stride[-1], pad[-1])
            source = source.reshape(1, planes, old[axis], columns) if ops else source
            shape = (1, planes, new[axis], columns)
            target = top[0].reshape(*shape) if axis == 2 else Tensor.new(shape)
            window = (kernel[at], across[0]), (stride[at], across[1]), (pad[at], across[2])
            ops.append(Pool(source, target, method, *window, "KERNEL", window_varies=self.param.global_pooling))
            source = target
        return ops
