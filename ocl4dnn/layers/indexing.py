"""Layers in which the values of one bottom say which rows to take."""

import functools
from collections.abc import Sequence

import numpy as np

from ocl4dnn.layers.base import Count, Layer, Param
from ocl4dnn.layers.convolution import Linear
from ocl4dnn.layers.lowering import Ops, around, operand
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.functions import ADD
from ocl4dnn.ops.host import Check, Host
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


def check_indices(indices: Tensor, count: int, name: str, ignored: int | None = None) -> Check:
    """Refuses indices outside `range(count)`. As in Caffe, fractions are dropped."""
    return Check(indices, functools.partial(_find_outside, count, name, ignored))


def _find_outside(count: int, name: str, ignored: int | None, indices: Array) -> str | None:
    allowed = (indices > -1) & (indices < count)
    if ignored is not None:
        allowed |= np.trunc(indices) == ignored
    if allowed.all():
        return None
    position = allowed.argmin()
    return f"{name} {indices.flat[position]:.9g} (at position {position}) is out of the range 0 to {count - 1}"


@register("Embed")
class Embed(Linear):
    """Looks up a learned vector for each index."""

    param_field = "embed_param"

    def setup(self) -> None:
        super().setup()
        if not self.param.input_dim:
            self.fail("embed_param needs an input_dim of at least 1")

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        return self.weights_and_bias((self.param.input_dim, self.param.num_output), self.param.num_output)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [(*bottom[0], self.param.num_output)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops([check_indices(bottom[0], self.param.input_dim, "the index")])
        vectors = ops.take_rows(around(Tensor.of(self.weights(0)), 0), bottom[0])
        steps = [Step(ADD, (operand(self.weights(1), vectors.shape, 2),))] if self.param.bias_term else []
        ops.map(vectors, *steps, into=top[0])
        return ops


@register("BatchReindex")
class BatchReindex(Layer):
    """The items of the first bottom that the second names."""

    bottoms = Count(exactly=2)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        items, indices = bottom
        if not items or len(indices) != 1:
            self.fail(
                f"it needs a batch and a vector of indices, not {format_shape(items)} and {format_shape(indices)}"
            )
        return [(*indices, *items[1:])]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops([check_indices(bottom[1], bottom[0].shape[0], "the index")])
        ops.take_rows(around(bottom[0], 0), bottom[1], into=top[0])
        return ops


@register("Filter")
class Filter(Layer):
    """Keeps the items of each bottom for which the last bottom is not zero."""

    bottoms = Count(least=2)
    tops = Count(least=1)
    ends_on_host = True

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        *batches, selector = bottom
        if len(batches) != self.top_count:
            self.fail(f"it needs a top for each bottom but the last, but has {self.top_count} for {len(batches)}")
        if not selector or any(size != 1 for size in selector[1:]):
            self.fail(f"the last bottom must hold one value for each item, but is {format_shape(selector)}")
        for shape in batches:
            if shape[:1] != selector[:1]:
                self.fail(f"the last bottom selects among {selector[0]} items, but another is {format_shape(shape)}")
        return batches

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [Host(tuple(bottom), _selected)]


def _selected(*arrays: Array) -> list[Array]:
    kept = arrays[-1].ravel() != 0
    return [batch[kept] for batch in arrays[:-1]]
