"""Layers that subtract a mean and divide by a standard deviation."""

from collections.abc import Callable, Sequence

import numpy as np

from ocl4dnn.layers.base import Layer, Param
from ocl4dnn.layers.lowering import Ops, around, flushed, operand, prepared
from ocl4dnn.layers.registry import register
from ocl4dnn.model import TEST, StoredBlob, schema
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.functions import AFFINE, INVERSE_DEVIATION, MULTIPLY, RSQRT_OF_SUM, SUBTRACT, Function
from ocl4dnn.ops.reduce import SQUARES, VALUES
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


@register("BatchNorm")
class BatchNorm(Layer):
    """Normalises each channel by stored statistics, or by the batch's. NVCaffe's form also scales and shifts."""

    param_field = "batch_norm_param"

    def setup(self) -> None:
        param = self.param
        self.uses_stored = param.use_global_stats if param.HasField("use_global_stats") else self.phase == TEST
        self.scales = param.scale_bias or param.HasField("scale_filler") or param.HasField("bias_filler")
        self.eps = param.eps
        if self.scales:  # NVCaffe's rules
            self.uses_stored, self.eps = self.phase == TEST, max(param.eps, 1e-5)

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        channels = bottom[0][1:2] or (1,)
        # Statistics that are never read need not be in the caffemodel.
        zeros = None if self.uses_stored else schema.message_class("FillerParameter")()
        params = [Param("mean", channels, zeros), Param("variance", channels, zeros), Param("factor", (1,), zeros)]
        if self.scales:
            params.append(Param("scale", channels, self.stated("scale_filler"), 1.0))
            params.append(Param("bias", channels, self.stated("bias_filler")))
        return params

    def arrange_stored(self, stored: Sequence[StoredBlob], params: Sequence[Param]) -> Sequence[StoredBlob]:
        if len(stored) != 5:
            return stored
        if not self.scales:
            self.fail("the weights hold NVCaffe's five blobs for it; add scale_bias: true to its batch_norm_param")
        third, last = stored[2].array, stored[4].array
        if (third.size, third.ndim) != (last.size, last.ndim):
            is_old = (last.size, last.ndim) < (third.size, third.ndim)
        else:  # One channel. The versions with the older order had no scale_bias, and stored four axes.
            is_old = not self.param.scale_bias and last.ndim == 4
        return [*stored[2:], *stored[:2]] if is_old else stored

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        if not bottom[0]:
            self.fail("the bottom must have at least 1 axis, but is a scalar")
        return [bottom[0]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        if self.uses_stored:
            blobs = [self.weights(index) for index in range(len(self.blobs))]
            parts = (prepared(blobs[0].shape, _affine, part, self.eps, *blobs) for part in range(2))
            ops.map(bottom[0], Step(AFFINE, tuple(operand(part, top[0].shape) for part in parts)), into=top[0])
            return ops
        shape = bottom[0].shape

        def means(values: Tensor, term: Function) -> Tensor:
            planes = around(values, 1)
            return ops.channel_sums(planes, term, planes.shape[1] / max(planes.size, 1)).reshape(1, *shape[1:2])

        factor = Step(RSQRT_OF_SUM, (self.eps,))
        learned = tuple(operand(flushed(self.weights(index)), shape) for index in range(3, len(self.blobs)))
        _standardize(ops, bottom[0], top[0], means, factor, *([Step(AFFINE, learned)] if learned else []))
        return ops


def _standardize(
    ops: Ops,
    source: Tensor,
    target: Tensor,
    means: Callable[[Tensor, Function], Tensor],
    factor: Step | None,
    *after: Step,
) -> None:
    """Subtract the mean, and multiply by what `factor` makes of the variance."""
    centre = Step(SUBTRACT, (means(source, VALUES).broadcast(source.shape),))
    centred = ops.map(source, centre, into=None if factor else target)
    if factor:
        factors = ops.map(means(centred, SQUARES), factor)
        ops.map(centred, Step(MULTIPLY, (factors.broadcast(source.shape),)), *after, into=target)


def _affine(part: int, eps: float, mean: Array, variance: Array, factor: Array, *scale_and_bias: Array) -> Array:
    """The slope (part 0) or the intercept (part 1) of each channel. NVCaffe does not use the factor."""
    weight = 1.0 if scale_and_bias else 1 / factor[0] if factor[0] else 0.0
    scale, bias = scale_and_bias or (1.0, 0.0)
    slope: Array = scale / np.sqrt(variance * weight + eps)
    return bias - mean * weight * slope if part else slope


@register("MVN")
class MVN(Layer):
    """Normalises each plane, or each item, by its own statistics."""

    param_field = "mvn_param"

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        if len(bottom[0]) > 4:
            self.fail(f"the bottom must have at most 4 axes, but is {format_shape(bottom[0])}")
        return [(*bottom[0], 1, 1, 1, 1)[:4]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        kept = 1 if self.param.across_channels else 2

        def means(values: Tensor, term: Function) -> Tensor:
            planes = around(values, 1, kept)
            return ops.sum(planes.transpose(0, 2, 1), term, 1 / max(planes.shape[2], 1)).reshape(*values.shape[:kept])

        factor = Step(INVERSE_DEVIATION, (self.param.eps,)) if self.param.normalize_variance else None
        _standardize(ops, bottom[0].reshape(*top[0].shape), top[0], means, factor)
        return ops
