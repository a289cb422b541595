"""A strided view as a box within its storage, where it is one."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.tensor import Shape, Tensor, dense_strides


class Region(NamedTuple):
    shape: Shape
    """The storage is seen in this shape."""
    ranges: list[range]
    order: list[int]
    """The axes that the view walks, in its own order."""


def region_of(tensor: Tensor, *preferred: Shape) -> Region | None:
    shapes = (*preferred, tensor.storage.shape, _shape_from_strides(tensor))
    return next((found for shape in shapes if shape and (found := _region(tensor, shape))), None)


def _region(tensor: Tensor, shape: Shape) -> Region | None:
    steps = dense_strides(shape)
    starts = [tensor.offset // step % size for size, step in zip(shape, steps, strict=True)]
    ranges, order = [range(start, start + 1) for start in starts], []
    for count, stride in zip(tensor.shape, tensor.strides, strict=True):
        if count > 1:
            axis = next((axis for axis, step in enumerate(steps) if step <= abs(stride) and shape[axis] > 1), None)
            if axis is None or axis in order or stride % steps[axis]:
                return None
            step = stride // steps[axis]
            ranges[axis] = range(starts[axis], starts[axis] + count * step, step)
            if not 0 <= ranges[axis][-1] < shape[axis]:
                return None
            order.append(axis)
    return Region(shape, ranges, order)


def _shape_from_strides(tensor: Tensor) -> Shape:
    """A shape of the storage that has an axis for each of the view's, or () if there is none."""
    strides = {abs(stride) for size, stride in zip(tensor.shape, tensor.strides, strict=True) if size > 1}
    steps = sorted({tensor.storage.size, *strides, 1}, reverse=True)
    shape = tuple(outer // inner for outer, inner in itertools.pairwise(steps))
    return shape if math.prod(shape) == tensor.storage.size else ()


def places(tensor: Tensor) -> Derived:
    """Where each element of the view lies in its storage."""
    everything = Derived((tensor.storage.size,), np.arange, (tensor.storage.size,), "int64")
    return Derived(tensor.shape, viewed, (everything, tensor.shape, tensor.strides, tensor.offset), "int64")


def viewed(values: Array, shape: Shape, strides: Shape, offset: int) -> Array:
    steps = [stride * values.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(values.ravel()[offset:], shape, steps).copy()
