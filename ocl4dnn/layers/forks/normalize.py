"""Normalize, which SSD and NormFace define differently."""

import math
from collections.abc import Sequence

from ocl4dnn.layers.base import Layer, Param
from ocl4dnn.layers.registry import register
from ocl4dnn.model import quoted
from ocl4dnn.ops import normalize
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.functions import MULTIPLY
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_NORMFACE_EPS = 1e-6
_ORDERS = {"L1": 1, "L2": 2}


@register("Normalize")
class Normalize(Layer):
    """Scales each pixel, or each item, to unit length, and then by a learned factor.

    With `normalize_param` it is NormFace's layer, which works on each pixel and learns nothing.
    """

    param_field = "norm_param"

    def setup(self) -> None:
        self._normface = self.stated("normalize_param", self.message)
        if self._normface is not None and self.message.HasField("norm_param"):
            self.fail("give norm_param or normalize_param, not both")
        if self._normface is not None and self._normface.normalize_type not in _ORDERS:
            self.fail(f'normalize_type must be "L1" or "L2", not {quoted(self._normface.normalize_type)}')

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        if self._normface is not None:
            return []
        shape = () if self.param.channel_shared else (bottom[0][1],)
        return [Param("scale", shape, self.stated("scale_filler"), default=1.0)]

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape = bottom[0]
        if len(shape) < 2:
            self.fail(f"the bottom must have at least 2 axes (N x C x ...), but is {format_shape(shape)}")
        return [shape if self._normface is None else shape + (1,) * (4 - len(shape))]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        source, target, one = bottom[0], top[0], Tensor.of(filled((), 1.0))
        if self._normface is not None:
            order = _ORDERS[self._normface.normalize_type]
            return [normalize.Normalize(source.reshape(*target.shape), target, one, _NORMFACE_EPS, order)]
        scale = Tensor.of(self.weights(0))
        if not self.param.across_spatial:
            return [normalize.Normalize(source, target, scale, self.param.eps)]
        rows = (source.shape[0], math.prod(source.shape[1:]))
        unit = Tensor.new(source.shape)
        return [
            normalize.Normalize(source.reshape(*rows), unit.reshape(*rows), one, self.param.eps),
            Pointwise(unit, target, (Step(MULTIPLY, (scale.broadcast(source.shape, 1),)),)),
        ]
