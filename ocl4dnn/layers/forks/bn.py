"""BN, the name under which SegNet and DeepLab each added batch normalisation."""

from collections.abc import Sequence

import numpy as np

from ocl4dnn.layers.base import Layer, Param
from ocl4dnn.layers.batch_norm import BatchNorm
from ocl4dnn.layers.lowering import Ops, operand, prepared
from ocl4dnn.layers.registry import register
from ocl4dnn.model import TEST
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.functions import AFFINE
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_SEGNET_FIELDS = {"scale_filler", "shift_filler", "bn_mode"}
_SEGNET_EPS = 1e-9


@register("BN")
class BN(Layer):
    """The fields tell the forks apart.

    SegNet's has a scale and a shift, which in INFERENCE mode already hold the statistics. DeepLab's, which PSPNet and
    TSN use too, also has a mean and a variance.
    """

    param_field = "bn_param"

    def setup(self) -> None:
        param = self.param
        forks = {field.name in _SEGNET_FIELDS for field, _ in param.ListFields()}
        if len(forks) != 1:
            self.fail(
                "bn_param must show which fork's layer this is: give bn_mode, scale_filler or shift_filler for "
                "SegNet's, or else frozen, slope_filler or bias_filler for DeepLab's"
            )
        self._is_segnet = forks.pop()
        self._uses_batch = param.bn_mode == param.LEARN if self._is_segnet else not (param.frozen or self.phase == TEST)

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        shape = (1, bottom[0][1], 1, 1)
        if self._is_segnet:
            return [Param(name, shape, self.stated(f"{name}_filler")) for name in ("scale", "shift")]
        learned = [Param(name, shape, self.stated(f"{name}_filler")) for name in ("slope", "bias")]
        return [*learned, Param("mean", shape), Param("variance", shape, default=1.0)]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        if not 2 <= len(bottom[0]) <= 4:
            self.fail(f"the bottom must have 2 to 4 axes, but is {format_shape(bottom[0])}")
        return [(*bottom[0], 1, 1)[:4] if self._is_segnet else bottom[0]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops, source = Ops(), bottom[0]
        eps = _SEGNET_EPS if self._is_segnet else self.param.eps
        blobs = [self.weights(index, source.shape[1:2]) for index in range(2 if self._uses_batch else len(self.blobs))]
        if self._uses_batch:
            source = Tensor.new(source.shape)
            ops += BatchNorm(use_global_stats=False, eps=eps).lower(bottom, [source])
        parts = (prepared(source.shape[1:2], _affine, part, eps, *blobs) for part in range(2))
        ops.map(source, Step(AFFINE, tuple(operand(part, source.shape) for part in parts)), into=top[0])
        return ops


def _affine(part: int, eps: float, slope: Array, bias: Array, *statistics: Array) -> Array:
    """The factor (part 0) or the summand (part 1) of each channel."""
    if statistics:
        mean, variance = statistics
        slope = slope / np.sqrt(variance + eps)
        bias = bias - mean * slope
    return bias if part else slope
