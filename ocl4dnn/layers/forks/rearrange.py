"""Layers that only move values."""

import math
from collections.abc import Sequence

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


class Rearrangement(Layer):
    """A layer whose top is a strided view of its bottom, in row-major order."""

    def view(self, bottom: Tensor) -> Tensor:
        """Unless the type has a `reshape` of its own, this has the shape of the top, and checks the bottom."""
        raise NotImplementedError

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [self.view(Tensor.new(bottom[0])).shape]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [copy(self.view(bottom[0]), top[0])]


@register("Permute")
class Permute(Rearrangement):
    """Reorders the axes. Those that `order` leaves out follow in their own order."""

    param_field = "permute_param"

    def view(self, bottom: Tensor) -> Tensor:
        order, rank = list(self.param.order), len(bottom.shape)
        if len(set(order)) < len(order) or any(axis >= rank for axis in order):
            self.fail(f"order must name different axes of the bottom, which is {format_shape(bottom.shape)}")
        return bottom.transpose(*order, *(axis for axis in range(rank) if axis not in order))


@register("Transpose")
class Transpose(Rearrangement):
    param_field = "transpose_param"

    def view(self, bottom: Tensor) -> Tensor:
        if sorted(self.param.dim) != list(range(len(bottom.shape))):
            self.fail(f"dim must name each axis of the bottom once, and the bottom is {format_shape(bottom.shape)}")
        return bottom.transpose(*self.param.dim)


@register("Reverse")
class Reverse(Rearrangement):
    param_field = "reverse_param"

    def view(self, bottom: Tensor) -> Tensor:
        return _backwards(bottom, self.require_axis(self.param.axis, bottom.shape))


@register("Flip")
class Flip(Rearrangement):
    """Mirrors images, by default from left to right."""

    param_field = "flip_param"

    def view(self, bottom: Tensor) -> Tensor:
        self.require_rank(bottom.shape, 4)
        upright = _backwards(bottom, 2) if self.param.flip_height else bottom
        return _backwards(upright, 3) if self.param.flip_width else upright


def _backwards(tensor: Tensor, axis: int) -> Tensor:
    return tensor.narrow(axis, max(tensor.shape[axis] - 1, 0), tensor.shape[axis], -1)


@register("CropCenter")
class CropCenter(Rearrangement):
    """Takes `crop_size` entries off both ends of each axis."""

    param_field = "crop_center_param"

    def view(self, bottom: Tensor) -> Tensor:
        shape, margins = bottom.shape, self.param.crop_size
        if len(margins) != len(shape):
            self.fail(f"a bottom of {format_shape(shape)} needs {len(shape)} crop_size values, not {len(margins)}")
        for axis, margin in enumerate(margins):
            if margin and 2 * margin >= shape[axis]:
                self.fail(f"crop_size {margin} leaves nothing of axis {axis} of a bottom of {format_shape(shape)}")
            bottom = bottom.narrow(axis, margin, shape[axis] - 2 * margin)
        return bottom


@register("ShuffleChannel")
class ShuffleChannel(Rearrangement):
    """Deals the channels out, one from each group in turn."""

    param_field = "shuffle_channel_param"

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, groups = bottom[0], self.param.group
        if len(shape) < 2 or not groups or shape[1] % groups:
            self.fail(f"group ({groups}) must divide the channels of the bottom, which is {format_shape(shape)}")
        return [shape]

    def view(self, bottom: Tensor) -> Tensor:
        images, channels, *plane = bottom.shape
        groups = self.param.group
        return bottom.reshape(images, groups, channels // groups, math.prod(plane)).transpose(0, 2, 1, 3)


@register("Reorg")
class Reorg(Rearrangement):
    """Trades pixels for channels in Darknet's order, which is not that of space-to-depth."""

    param_field = "reorg_param"

    def setup(self) -> None:
        if not self.param.stride:
            self.fail("it needs a positive stride")
        if self.param.reverse:
            self.fail("reverse: true is not supported")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.require_rank(bottom[0], 4)
        (images, channels, height, width), stride = bottom[0], self.param.stride
        if channels % stride**2 or height % stride or width % stride:
            self.fail(
                f"stride {stride} must divide the height and width of the bottom, and its square the channels, "
                f"but the bottom is {format_shape(bottom[0])}"
            )
        return [(images, channels * stride**2, height // stride, width // stride)]

    def view(self, bottom: Tensor) -> Tensor:
        (images, channels, height, width), stride = bottom.shape, self.param.stride
        return bottom.reshape(images, channels // stride**2, height, stride, width, stride).transpose(0, 3, 5, 1, 2, 4)
