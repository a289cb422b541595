"""A whole block of a DenseNet as one layer, as caffe_ocr has it."""

from collections.abc import Sequence

import numpy as np

from ocl4dnn.layers.base import Layer, Param
from ocl4dnn.layers.lowering import Ops, operand, prepared
from ocl4dnn.layers.registry import register_yielding
from ocl4dnn.model import TEST
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived, filled
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.functions import AFFINE, RELU
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor

_EPS = 1e-5
_MOST_TRANSITIONS = 1024
_BOTTLENECK = 4
"""With `use_BC`, a 1x1 convolution first makes this many times `growthRate` channels."""
_FIXED = {"pad_h": 1, "pad_w": 1, "conv_verticalStride": 1, "conv_horizentalStride": 1, "filter_H": 3, "filter_W": 3}

# The blobs come in runs of one for each transition, in this order. A last blob divides all means and variances.
_FILTERS, _NORM, _BOTTLENECK_FILTERS, _BOTTLENECK_NORM = 0, 1, 5, 6


@register_yielding("DenseBlock")
class DenseBlock(Layer):
    """Each transition normalises, rectifies and convolves all channels so far, and appends `growthRate` new ones."""

    param_field = "denseblock_param"

    def setup(self) -> None:
        if not 1 <= self.param.numTransition <= _MOST_TRANSITIONS:
            self.fail(f"numTransition must be from 1 to {_MOST_TRANSITIONS:,}, not {self.param.numTransition}")
        if self.param.growthRate < 1:
            self.fail("growthRate must be at least 1")
        for name, value in _FIXED.items():
            if self.stated(name) not in (None, value):
                self.fail(f"{name} can only be {value}")

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        growth, count, filler = self.param.growthRate, self.param.numTransition, self.stated("Filter_Filler")
        inputs = [bottom[0][1] + growth * index for index in range(count)]
        middles = [_BOTTLENECK * growth] * count if self.param.use_BC else inputs
        params = [Param("filters", (growth, channels, 3, 3), filler) for channels in middles] + self._norm(inputs)
        if self.param.use_BC:
            params += [Param("filters", (middles[0], channels, 1, 1), filler) for channels in inputs]
            params += self._norm(middles)
        return [*params, Param("factor", (1,), default=1.0)]

    def _norm(self, channels: Sequence[int]) -> list[Param]:
        runs = [
            ("scale", self.stated("BN_Scaler_Filler"), 0.0),
            ("shift", self.stated("BN_Bias_Filler"), 0.0),
            ("mean", None, 0.0),
            ("variance", None, 1.0),
        ]
        return [Param(name, (1, count, 1, 1), filler, default) for name, filler, default in runs for count in channels]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.require_rank(bottom[0], 4)
        images, channels, *plane = bottom[0]
        if 0 in (channels, *plane):
            self.fail("the bottom has no channels or no pixels")
        return [(images, channels + self.param.numTransition * self.param.growthRate, *plane)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        if self.phase != TEST:
            self.fail("it is supported in the TEST phase only")
        ops, known = Ops(), bottom[0]
        for index in range(self.param.numTransition):
            images, channels, *plane = known.shape
            new = self._rectified(ops, known, _NORM, index)
            if self.param.use_BC:
                new = self._convolved(ops, new, _BOTTLENECK_FILTERS, index)
                new = self._rectified(ops, new, _BOTTLENECK_NORM, index)
            new = self._convolved(ops, new, _FILTERS, index)
            shape = (images, channels + new.shape[1], *plane)
            joined = top[0] if shape == top[0].shape else Tensor.new(shape)
            ops.map(known, into=joined.narrow(1, 0, channels))
            ops.map(new, into=joined.narrow(1, channels, new.shape[1]))
            known = joined
        return ops

    def _rectified(self, ops: Ops, source: Tensor, run: int, index: int) -> Tensor:
        channels = source.shape[1:2]
        blobs = [self.weights((run + part) * self.param.numTransition + index, channels) for part in range(4)]
        parts = (prepared(channels, _affine, part, *blobs, self.weights(-1)) for part in range(2))
        return ops.map(source, Step(AFFINE, tuple(operand(part, source.shape) for part in parts)), Step(RELU))

    def _convolved(self, ops: Ops, source: Tensor, run: int, index: int) -> Tensor:
        stored = self.weights(run * self.param.numTransition + index)
        outputs, _, side, _ = stored.shape
        target = Tensor.new((source.shape[0], outputs, *source.shape[2:]))
        weights = Derived(stored.shape, _mirrored, (stored,))
        ops.append(Convolution(source, target, weights, filled((outputs,), 0.0), (1, 1), (side // 2, side // 2)))
        return target


def _affine(part: int, scale: Array, shift: Array, mean: Array, variance: Array, factor: Array) -> Array:
    """The slope (part 0) or the intercept (part 1) of each channel."""
    weight = 1 / factor[0] if factor[0] else 0.0
    slope: Array = scale / np.sqrt(variance * weight + _EPS)
    return shift - mean * weight * slope if part else slope


def _mirrored(filters: Array) -> Array:
    """This layer truly convolves, where Caffe's Convolution correlates."""
    return np.ascontiguousarray(filters[..., ::-1, ::-1])
