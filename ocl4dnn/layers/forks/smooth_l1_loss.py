"""Fast R-CNN's loss for boxes."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Count
from ocl4dnn.layers.losses import Loss
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.functions import MULTIPLY, SMOOTH_L1, SUBTRACT
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


@register("SmoothL1Loss")
class SmoothL1Loss(Loss):
    """Quadratic within `1 / sigma**2` and linear beyond. A third bottom weighs differences, a fourth their losses."""

    param_field = "smooth_l1_loss_param"
    bottoms = Count(least=2, most=4)

    def setup(self) -> None:
        if self.message.HasField("loss_param"):
            self.fail("loss_param is not supported: the sum is always divided by the batch size")

    def check(self, bottom: Sequence[Shape]) -> None:
        if len({tuple(size for size in shape if size != 1) for shape in bottom}) > 1:
            self.fail(f"the bottoms must have one shape, not {' and '.join(map(format_shape, bottom))}")

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        source, target, *weights = (tensor.reshape(*bottom[0].shape) for tensor in bottom)
        weigh = [Step(MULTIPLY, (tensor,)) for tensor in weights]
        smooth = Step(SMOOTH_L1, (self.param.sigma**2,))
        losses = ops.map(source, Step(SUBTRACT, (target,)), *weigh[:1], smooth, *weigh[1:])
        ops.total(losses, scale=1 / max(source.shape[0], 1), into=top[0])
        return ops
