"""Local response normalisation."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.lrn import LocalResponse
from ocl4dnn.ops.tensor import Shape, Tensor


@register("LRN")
class LRN(Layer):
    """Divides by a power of the mean square of neighbouring channels, or of neighbouring pixels."""

    param_field = "lrn_param"
    takes_half = True

    def setup(self) -> None:
        if self.param.local_size % 2 == 0:
            self.fail(f"local_size must be odd, not {self.param.local_size}")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        self.require_rank(bottom[0], 4)
        return [bottom[0]]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        param, size = self.param, self.param.local_size
        within = param.norm_region == param.WITHIN_CHANNEL
        base, cells = (1.0, size * size) if within else (param.k, size)  # Caffe ignores k within a channel
        radius = min(size // 2, max(bottom[0].shape))
        return [LocalResponse(bottom[0], top[0], radius, base, param.alpha / cells, param.beta, within)]
