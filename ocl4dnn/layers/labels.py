"""Class labels, as the losses and Accuracy read them."""

import math
from collections.abc import Sequence

import numpy as np

from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.indexing import check_indices
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.ops.constant import Derived
from ocl4dnn.ops.functions import ONE, ZERO_IF_CLASS
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.record import Record


def require_labels(layer: Layer, bottom: Sequence[Shape], axis: int) -> None:
    """The first bottom has its classes along `axis`, and the second a label for each position."""
    scores, labels = bottom[:2]
    axis = layer.require_axis(axis, scores)
    needed = math.prod(scores[:axis] + scores[axis + 1 :])
    if math.prod(labels) != needed:
        layer.fail(
            f"scores of {format_shape(scores)}, with classes along axis {axis}, need {needed} label(s), "
            f"but the second bottom is {format_shape(labels)}"
        )


class Labels(Record):
    ops: Ops
    values: Tensor
    ignored: int | None

    @staticmethod
    def of_classes(ops: Ops, values: Tensor, scores: Shape, ignored: int | None) -> "Labels":
        """Checked labels of outer x 1 x inner, for scores of outer x classes x inner."""
        outer, classes, inner = scores
        ops.append(check_indices(values, classes, "the label", ignored))
        return Labels(ops, values.reshape(outer, 1, inner), ignored)

    def beside_classes(self, scores: Shape) -> tuple[Tensor, Tensor]:
        """For each score, the label of its position and its own class."""
        classes = Tensor.of(Derived(scores[1:2], np.arange, scores[1:2]))
        return self.values.broadcast(scores), classes.broadcast(scores, 1)

    def zero_ignored(self, values: Tensor) -> Tensor:
        if self.ignored is None:
            return values
        operands = self.values.broadcast(values.shape), float(self.ignored)
        return self.ops.map(values, Step(ZERO_IF_CLASS, operands))

    def count(self) -> Tensor:
        """How many are not ignored."""
        return self.ops.total(self.zero_ignored(self.ops.map(self.values, Step(ONE))))
