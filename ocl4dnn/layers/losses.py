"""The forward pass of the losses."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.labels import Labels, require_labels
from ocl4dnn.layers.lowering import Ops, around
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Derived
from ocl4dnn.ops.functions import (
    CONTRAST,
    CROSS_ENTROPY,
    HINGE_MARGIN,
    LEGACY_CONTRAST,
    MULTIPLY,
    PER_COUNT,
    RELU,
    SUBTRACT,
    SURPRISE,
)
from ocl4dnn.ops.reduce import SQUARES, VALUES
from ocl4dnn.ops.softmax import Softmax
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_LEAST_PROBABILITY = 1e-20
_FLT_MIN = 2.0**-126


class Loss(Layer):
    """Compares two bottoms and gives a scalar, whose top need not be named."""

    bottoms = Count(exactly=2)
    tops = Count(most=1)
    weighs_classes: ClassVar[bool] = False

    def setup(self) -> None:
        if self.message.loss_param.weight_by_label_freqs and not self.weighs_classes:
            self.fail("weight_by_label_freqs is supported only by SoftmaxWithLoss")

    def check(self, bottom: Sequence[Shape]) -> None:
        """By default the two bottoms hold equally many values."""
        if math.prod(bottom[0][1:]) != math.prod(bottom[1][1:]):
            shapes = " and ".join(map(format_shape, bottom[:2]))
            self.fail(f"the items of the bottoms must hold equally many values, but the bottoms are {shapes}")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        if not bottom[0] or bottom[0][:1] != bottom[1][:1]:
            self.fail(
                f"the bottoms must hold equally many items, but are {' and '.join(map(format_shape, bottom[:2]))}"
            )
        self.check(bottom)
        return [(), bottom[0]][: self.top_count]


def _per_item(bottom: Tensor) -> float:
    return 1 / (bottom.shape[0] or math.nan)


class _Normalized(Loss):
    """A loss that honours `ignore_label` and `normalization`."""

    param_field = "loss_param"
    usual_normalization: ClassVar[str] = "VALID"

    def finish(self, ops: Ops, losses: Tensor, labels: Labels, top: Tensor) -> None:
        """Add up the losses of the labels that count, and divide."""
        param = self.param
        mode = getattr(param, self.usual_normalization)
        if param.HasField("normalization"):
            mode = param.normalization
        elif param.HasField("normalize"):
            mode = param.VALID if param.normalize else param.BATCH_SIZE
        losses = labels.zero_ignored(losses)
        if mode == param.VALID and labels.ignored is not None:
            ops.map(ops.total(losses), Step(PER_COUNT, (labels.count(),)), into=top)
            return
        divisors = {param.BATCH_SIZE: losses.shape[0], param.NONE: 1, param.PRE_FIXED: param.pre_fixed_normalizer}
        ops.total(losses, scale=1 / max(divisors.get(mode, losses.size), 1), into=top)


class _OfSoftmax(_Normalized):
    """Takes scores and a label for each position. A second top gets the probabilities."""

    tops = Count(most=2)

    @property
    def axis(self) -> int:
        raise NotImplementedError

    def check(self, bottom: Sequence[Shape]) -> None:
        require_labels(self, bottom, self.axis)

    def losses(self, ops: Ops, probabilities: Tensor, labels: Labels, bottom: Sequence[Tensor]) -> Tensor:
        raise NotImplementedError

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        axis = self.require_axis(self.axis, bottom[0].shape)
        result = top[1] if len(top) == 2 else Tensor.new(bottom[0].shape)
        ops = Ops([Softmax(bottom[0], result, axis=axis, log=False)])
        probabilities = around(result, axis)
        labels = Labels.of_classes(ops, bottom[1], probabilities.shape, self.stated("ignore_label"))
        self.finish(ops, self.losses(ops, probabilities, labels, bottom), labels, top[0])
        return ops


@register("SoftmaxWithLoss")
class SoftmaxWithLoss(_OfSoftmax):
    weighs_classes = True

    def setup(self) -> None:
        if self.message.softmax_param.log_softmax:
            self.fail("log_softmax is for the Softmax layer")

    @property
    def axis(self) -> int:
        return int(self.message.softmax_param.axis)

    def check(self, bottom: Sequence[Shape]) -> None:
        super().check(bottom)
        classes, weights = bottom[0][self.axis], len(self.param.class_weighting)
        if self.param.weight_by_label_freqs and weights != classes:
            self.fail(f"weight_by_label_freqs needs a class_weighting for each of {classes} classes, not {weights}")

    def losses(self, ops: Ops, probabilities: Tensor, labels: Labels, bottom: Sequence[Tensor]) -> Tensor:
        steps = [Step(SURPRISE, (_FLT_MIN,))]
        if self.param.weight_by_label_freqs:
            weights = Tensor.of(Derived(probabilities.shape[1:2], np.array, (tuple(self.param.class_weighting),)))
            steps.append(Step(MULTIPLY, (ops.take(weights.broadcast(probabilities.shape, 1), labels.values),)))
        return ops.map(ops.take(probabilities, labels.values), *steps)


@register("InfogainLoss")
class InfogainLoss(_OfSoftmax):
    """The third bottom's row for each label weighs the logarithms of all classes."""

    bottoms = Count(least=2, most=3)

    @property
    def axis(self) -> int:
        return int(self.message.infogain_loss_param.axis)

    def check(self, bottom: Sequence[Shape]) -> None:
        super().check(bottom)
        classes = bottom[0][self.axis]
        if len(bottom) < 3 or math.prod(bottom[2]) != classes**2:
            self.fail(f"it needs the {classes}x{classes} infogain matrix as a third bottom; a source file is not read")

    def losses(self, ops: Ops, probabilities: Tensor, labels: Labels, bottom: Sequence[Tensor]) -> Tensor:
        outer, classes, inner = probabilities.shape
        rows = ops.take_rows(bottom[2].reshape(1, classes, classes), labels.values)
        weights = rows.reshape(outer, inner, classes).transpose(0, 2, 1)
        return ops.sum(ops.map(probabilities, Step(SURPRISE, (_LEAST_PROBABILITY,)), Step(MULTIPLY, (weights,))))


@register("SigmoidCrossEntropyLoss")
class SigmoidCrossEntropyLoss(_Normalized):
    usual_normalization = "BATCH_SIZE"

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops, scores = Ops(), bottom[0]
        labels = Labels(ops, bottom[1].reshape(*scores.shape), self.stated("ignore_label"))
        entropy = Step(CROSS_ENTROPY, (labels.values,))
        self.finish(ops, ops.map(scores, entropy), labels, top[0])
        return ops


@register("EuclideanLoss")
class EuclideanLoss(Loss):
    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        differences = ops.map(bottom[0], Step(SUBTRACT, (bottom[1].reshape(*bottom[0].shape),)))
        ops.total(differences, SQUARES, _per_item(bottom[0]) / 2, into=top[0])
        return ops


class _LabelPerItem(Loss):
    def check(self, bottom: Sequence[Shape]) -> None:
        require_labels(self, [(bottom[0][0], math.prod(bottom[0][1:])), bottom[1]], 1)

    @staticmethod
    def read(ops: Ops, bottom: Sequence[Tensor]) -> tuple[Tensor, Labels]:
        scores = around(bottom[0], 1, len(bottom[0].shape))
        return scores, Labels.of_classes(ops, bottom[1], scores.shape, None)


@register("MultinomialLogisticLoss")
class MultinomialLogisticLoss(_LabelPerItem):
    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        probabilities, labels = self.read(ops, bottom)
        losses = ops.map(ops.take(probabilities, labels.values), Step(SURPRISE, (_LEAST_PROBABILITY,)))
        ops.total(losses, scale=_per_item(bottom[0]), into=top[0])
        return ops


@register("HingeLoss")
class HingeLoss(_LabelPerItem):
    param_field = "hinge_loss_param"

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        scores, labels = self.read(ops, bottom)
        margins = Step(HINGE_MARGIN, labels.beside_classes(scores.shape))
        term = SQUARES if self.param.norm == self.param.L2 else VALUES
        ops.total(ops.map(scores, margins, Step(RELU)), term, _per_item(bottom[0]), into=top[0])
        return ops


@register("ContrastiveLoss")
class ContrastiveLoss(Loss):
    """Takes two batches of vectors, and whether each pair is similar."""

    param_field = "contrastive_loss_param"
    bottoms = Count(exactly=3)

    def check(self, bottom: Sequence[Shape]) -> None:
        super().check(bottom)
        if math.prod(bottom[2]) != bottom[0][0]:
            self.fail(f"the third bottom must hold a value for each of {bottom[0][0]} pairs: {format_shape(bottom[2])}")

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        differences = ops.map(bottom[0], Step(SUBTRACT, (bottom[1].reshape(*bottom[0].shape),)))
        squares = ops.sum(around(differences, 1, len(differences.shape)), SQUARES)
        contrast = LEGACY_CONTRAST if self.param.legacy_version else CONTRAST
        loss = Step(contrast, (bottom[2].reshape(*squares.shape), self.param.margin))
        ops.total(ops.map(squares, loss), scale=_per_item(bottom[0]) / 2, into=top[0])
        return ops
