"""FlowNet2's layers that prepare, compare and warp a pair of images."""

import math
from collections.abc import Sequence

import numpy as np

from ocl4dnn.layers.base import Count, Layer, Param
from ocl4dnn.layers.lowering import Ops, around, operand
from ocl4dnn.layers.registry import register_yielding
from ocl4dnn.model import StoredBlob, schema
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Derived
from ocl4dnn.ops.flow import Correlate, Warp
from ocl4dnn.ops.functions import SQRT, SUBTRACT
from ocl4dnn.ops.reduce import SQUARES
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div, format_shape

_LARGEST_SETTING = 2**14


@register_yielding("FlowWarp")
class FlowWarp(Layer):
    """Samples the first bottom, bilinearly, where the second moves each pixel to."""

    param_field = "flow_warp_param"
    bottoms = Count(exactly=2)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        images, flow = bottom
        self.require_rank(images, 4)
        if flow != (needed := (images[0], 2, *images[2:])):
            self.fail(f"the flow must be {format_shape(needed)}, along x and then y, but is {format_shape(flow)}")
        return [images]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [Warp(bottom[0], bottom[1], top[0], 0.0 if self.param.fill_value == self.param.ZERO else math.nan)]


@register_yielding("Correlation")
class Correlation(Layer):
    """For each displacement, a channel of the mean products of a patch and the displaced one of the second bottom."""

    param_field = "correlation_param"
    bottoms = Count(exactly=2)

    def setup(self) -> None:
        param = self.param
        if param.kernel_size % 2 == 0 or not param.HasField("max_displacement"):
            self.fail("it needs an odd kernel_size and a max_displacement")
        for name, least in (("kernel_size", 1), ("stride_1", 1), ("stride_2", 1), ("pad", 0), ("max_displacement", 0)):
            if not least <= getattr(param, name) <= _LARGEST_SETTING:
                self.fail(f"{name} must be from {least} to {_LARGEST_SETTING:,}, not {getattr(param, name)}")
        if param.do_abs or param.single_direction or param.correlation_type != param.MULTIPLY:
            self.fail("do_abs, single_direction and correlation_type: SUBTRACT are not supported")
        self._reach = param.max_displacement // param.stride_2

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        param, shape = self.param, bottom[0]
        self.require_rank(shape, 4)
        self.require_equal_shapes(bottom)
        lost = 2 * (param.max_displacement - param.pad) + param.kernel_size - 1
        if 0 in shape[1:] or min(shape[2:]) <= lost:
            self.fail(f"kernel_size and max_displacement leave nothing of {format_shape(shape)} with pad: {param.pad}")
        return [(shape[0], (2 * self._reach + 1) ** 2, *(ceil_div(size - lost, param.stride_1) for size in shape[2:]))]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        param, ops = self.param, Ops()
        first, second = (ops.map(images.transpose(0, 2, 3, 1)) for images in bottom)
        geometry = (param.kernel_size, param.max_displacement - param.pad, param.stride_1, self._reach, param.stride_2)
        return [*ops, Correlate(first, second, top[0], *geometry)]


@register_yielding("ChannelNorm")
class ChannelNorm(Layer):
    """The length of each pixel's vector of channels."""

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.require_rank(bottom[0], 4)
        return [(bottom[0][0], 1, *bottom[0][2:])]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        ops.map(ops.sum(around(bottom[0], 1), SQUARES), Step(SQRT), into=top[0])
        return ops


@register_yielding("DataAugmentation")
class DataAugmentation(Layer):
    """Subtracts a mean from each channel, which is all that this layer does in a deploy file.

    OpenCV takes the mean of the images at hand. Once trained, the fork takes the one that it stored.
    """

    param_field = "augmentation_param"

    def setup(self) -> None:
        param = self.param
        self._learns_mean = bool(param.recompute_mean) if param.HasField("recompute_mean") else not param.mean
        if self._learns_mean and self.stated("mean_per_pixel"):
            self.fail("mean_per_pixel: true is not supported")
        if param.stored_mean and not self._learns_mean:
            self.fail("stored_mean needs a positive recompute_mean")
        if not self._learns_mean and param.mean and (len(param.mean) != 3 or param.mean_per_pixel):
            self.fail("mean needs three values, and mean_per_pixel: false")

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        # Blobs that are never read need not be in the caffemodel.
        unread, shape = schema.message_class("FillerParameter")(), (1, bottom[0][1], 1, 1)
        means = [Param("mean image", shape, unread), Param("mean", shape, None if self.param.stored_mean else unread)]
        return [Param("count of passes", (1, 1, 1, 1), unread), *(means if self._learns_mean else [])]

    def arrange_stored(self, stored: Sequence[StoredBlob], params: Sequence[Param]) -> Sequence[StoredBlob]:
        """The mean image has the size that was trained on, so the channels' means take its place."""
        kept = [stored[0], stored[2], stored[2]] if len(stored) == 3 else stored
        if [blob.array.size for blob in kept] != [math.prod(param.shape) for param in params]:
            return kept
        return [StoredBlob(blob.array.reshape(param.shape), False) for blob, param in zip(kept, params, strict=True)]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape, crop = bottom[0], (self.param.crop_height, self.param.crop_width)
        self.require_rank(shape, 4)
        if all(crop) and crop != shape[2:]:
            self.fail(f"cropping {format_shape(shape)} is not supported; remove crop_height and crop_width")
        if not self._learns_mean and len(self.param.mean) not in (0, shape[1]):
            self.fail(f"it has three values of mean for a bottom of {format_shape(shape)}")
        return [shape]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops, images = Ops(), bottom[0]
        channels = images.shape[1]
        if self.param.stored_mean:
            mean = operand(self.weights(2, (channels,)), images.shape)
        elif self._learns_mean:
            mean = ops.channel_sums(around(images, 1), scale=channels / max(images.size, 1)).broadcast(images.shape)
        else:
            mean = operand(Derived((channels,), np.resize, (tuple(self.param.mean) or 0.0, channels)), images.shape)
        ops.map(images, Step(SUBTRACT, (mean,)), into=top[0])
        return ops
