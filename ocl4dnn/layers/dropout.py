"""Dropout, which at test time passes values on or, in Bayesian nets, samples."""

import binascii
from collections.abc import Sequence

from ocl4dnn.layers.activations import Elementwise
from ocl4dnn.layers.registry import register
from ocl4dnn.model import TRAIN
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.functions import MULTIPLY
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.random import KeepAtRandom
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor


@register("Dropout")
class Dropout(Elementwise):
    """Nothing is dropped, unless SegNet's `sample_weights_test` asks for a new sample in each pass."""

    param_field = "dropout_param"

    def setup(self) -> None:
        if not 0 <= self.param.dropout_ratio <= 1:
            self.fail(f"dropout_ratio must be from 0 to 1, not {self.param.dropout_ratio:g}")
        self._samples = self.param.sample_weights_test and self.param.dropout_ratio > 0

    def state_shapes(self, bottom: Sequence[Shape]) -> list[Shape]:
        """A layer that samples counts its passes."""
        return [(1,)] if self._samples else []

    def steps(self, bottom: Sequence[Tensor]) -> Sequence[Step]:
        # Refused here and not in setup, so that the weights of such a net can still be read and edited.
        ratio = self.param.dropout_ratio
        if ratio and self.phase == TRAIN:
            self.fail("dropping values at random, as the TRAIN phase does, is not supported; use the TEST phase")
        return [Step(MULTIPLY, (1 - ratio,))] if ratio and not self.param.scale_train else []

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        if not self._samples:
            return super().lower(bottom, top)
        ratio, factors = self.param.dropout_ratio, Tensor.new(top[0].shape)
        kept = 1 / (1 - ratio) if self.param.scale_train and ratio < 1 else 1.0
        passes = (bottom[1], top[1]) if len(bottom) == 2 else (Tensor.of(filled((1,), 0.0)), Tensor.new((1,)))
        # Names set the layers of a net apart, which would otherwise drop the same places.
        seed = binascii.crc32(f"{self.name} {' '.join(self.message.top)} {self.param.random_seed}".encode()) >> 1
        sample = KeepAtRandom(*passes, factors, ratio, kept, seed)
        return [sample, Pointwise(bottom[0], top[0], (Step(MULTIPLY, (factors,)),))]
