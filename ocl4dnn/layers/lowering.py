"""Pieces that the `lower` of many layers is made of."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Constant, Derived
from ocl4dnn.ops.functions import MULTIPLY, Function
from ocl4dnn.ops.gather import Gather
from ocl4dnn.ops.host import Check
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.reduce import VALUES, Reduce
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.ops.unpool import Unpool


class Ops(list[Op]):
    """A list of ops. Each method appends to it and returns the result, a new tensor unless `into` is given."""

    def map(self, source: Tensor, *steps: Step, into: Tensor | None = None) -> Tensor:
        target = into.reshape(*source.shape) if into else Tensor.new(source.shape)
        self.append(Pointwise(source, target, steps))
        return target

    def sum(self, source: Tensor, term: Function = VALUES, scale: float = 1.0, into: Tensor | None = None) -> Tensor:
        """Over the middle one of three axes, which keeps one entry."""
        shape = (source.shape[0], 1, source.shape[2])
        target = into.reshape(*shape) if into else Tensor.new(shape)
        self.append(Reduce(source, target, term, scale))
        return target

    def total(self, source: Tensor, term: Function = VALUES, scale: float = 1.0, into: Tensor | None = None) -> Tensor:
        """Over all axes."""
        return self.sum(source.reshape(1, source.size, 1), term, scale, into)

    def channel_sums(self, source: Tensor, term: Function = VALUES, scale: float = 1.0) -> Tensor:
        """From images x channels x pixels to 1 x channels."""
        images, channels, _ = source.shape
        planes = self.sum(source.transpose(0, 2, 1), term)
        return self.sum(planes.reshape(1, images, channels), scale=scale).reshape(1, channels)

    def take(self, source: Tensor, indices: Tensor, into: Tensor | None = None) -> Tensor:
        """Along the middle one of three axes. The result has the shape of `indices`."""
        target = into.reshape(*indices.shape) if into else Tensor.new(indices.shape)
        self.append(Gather(source, indices, target))
        return target

    def take_rows(self, source: Tensor, indices: Tensor, into: Tensor | None = None) -> Tensor:
        """The same, with one list of indices for every position of the outer axes."""
        shape = (source.shape[0], indices.size, source.shape[2])
        return self.take(source, indices.reshape(indices.size).broadcast(shape, 1), into)

    def blend(self, source: Tensor, axis: int, cells: Constant, weights: Constant | None = None) -> Tensor:
        """Resizes one axis. `cells` is taps x new size, and each new entry is the weighted sum of the cells it names.

        A cell of -1 counts as zero. Without weights there is one tap.
        """
        taps, size = cells.shape
        picked = self.take_rows(around(source, axis), Tensor.of(cells))
        if weights:
            outer, rows, inner = picked.shape
            picked = self.map(picked, Step(MULTIPLY, (Tensor.of(weights).reshape(rows).broadcast(picked.shape, 1),)))
            picked = self.sum(picked.reshape(outer, taps, size * inner))
        return picked.reshape(*source.shape[:axis], size, *source.shape[axis + 1 :])


def unpool(source: Tensor, mask: Tensor, target: Tensor, *, in_blob: bool = False) -> list[Op]:
    """Each value goes where the mask points in its plane, and an index outside it is an error."""
    plane = format_shape(target.shape[2:])
    cause = f"the mask points outside a top plane of {plane}; it must have the size that was pooled"
    faults = Tensor.new(source.shape[:2])
    return [Unpool(source, mask, target, faults, in_blob), Check(faults, lambda found: cause if found.any() else None)]


def around(tensor: Tensor, axis: int, end: int | None = None) -> Tensor:
    """Three axes: those before `axis`, those from it to `end` (or it alone), and the rest."""
    shape, end = tensor.shape, axis + 1 if end is None else end
    return tensor.reshape(math.prod(shape[:axis]), math.prod(shape[axis:end]), math.prod(shape[end:]))


def operand(values: Constant, shape: Shape, axis: int = 1) -> Tensor:
    """Learned values as a step's operand. A single one is repeated for each channel, as a convolution can fuse that."""
    if math.prod(values.shape) != 1:
        return Tensor.of(values).broadcast(shape, axis)
    if len(shape) < 2 or not shape[1]:
        return Tensor.of(values).reshape().broadcast(shape)
    return Tensor.of(Derived(shape[1:2], np.repeat, (values, shape[1]))).broadcast(shape, 1)


def prepared(shape: Shape, function: Callable[..., Any], *arguments: Hashable) -> Constant:
    """`Derived`, computed in float64. Denormals, which slow a CPU down a hundredfold, become zero."""
    return Derived(shape, _flushed, (function, *arguments))


def flushed(values: Constant) -> Constant:
    return prepared(values.shape, np.asarray, values)


def _flushed(function: Callable[..., Any], *arguments: Any) -> Array:
    values = function(*(item.astype(np.float64) if isinstance(item, np.ndarray) else item for item in arguments))
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, 0.0, values)
