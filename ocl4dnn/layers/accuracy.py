"""How often the right class is among the best scores."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.labels import Labels, require_labels
from ocl4dnn.layers.lowering import Ops, around
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.functions import IS_BELOW, IS_CLASS, MULTIPLY, RANKS_AHEAD, SHARE
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor


@register("Accuracy")
class Accuracy(Layer):
    """Among equal scores the highest class ranks first. A second top gets the accuracy of each class."""

    param_field = "accuracy_param"
    bottoms = Count(exactly=2)
    tops = Count(least=1, most=2)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        require_labels(self, bottom, self.param.axis)
        classes = bottom[0][self.param.axis]
        if not 1 <= self.param.top_k <= classes:
            self.fail(f"top_k must be from 1 to the number of classes, {classes}, not {self.param.top_k}")
        return [(), (classes,)][: self.top_count]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        scores = around(bottom[0], self.require_axis(self.param.axis, bottom[0].shape))
        labels = Labels.of_classes(ops, bottom[1], scores.shape, self.stated("ignore_label"))
        label, own_class = labels.beside_classes(scores.shape)
        right_score = ops.take(scores, labels.values).broadcast(scores.shape)
        ahead = ops.map(scores, Step(RANKS_AHEAD, (right_score, label, own_class)))
        hits = labels.zero_ignored(ops.map(ops.sum(ahead), Step(IS_BELOW, (float(self.param.top_k),))))
        ops.map(ops.total(hits), Step(SHARE, (labels.count(),)), into=top[0])
        if len(top) == 2:
            members = labels.zero_ignored(ops.map(label, Step(IS_CLASS, (own_class,))))
            found = ops.map(members, Step(MULTIPLY, (hits.broadcast(scores.shape),)))
            ops.map(ops.channel_sums(found), Step(SHARE, (ops.channel_sums(members),)), into=top[1])
        return ops
