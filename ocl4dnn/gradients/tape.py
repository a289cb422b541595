"""Collects what each storage is owed, through whatever views it was read, and adds that up."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from ocl4dnn.layers.lowering import Ops
from ocl4dnn.ops.constant import Array, Derived, filled
from ocl4dnn.ops.functions import ADD
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.regions import places, region_of
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Shape, Storage, Tensor


def everywhere(value: float, shape: Shape) -> Tensor:
    return Tensor.of(filled((), value)).broadcast(shape)


class Tape:
    def __init__(self) -> None:
        self.ops = Ops()
        self._owed: defaultdict[Storage, list[Tensor]] = defaultdict(list)
        """Each term has the storage's elements in their order."""

    def add(self, view: Tensor, gradient: Tensor) -> None:
        """The gradient has the view's shape."""
        if view.storage.constant or not view.size:
            return
        while repeats := [axis for axis, size in enumerate(view.shape) if size > 1 and not view.strides[axis]]:
            view, gradient = self._summed(view, gradient, repeats)
        order = sorted(range(len(view.shape)), key=lambda axis: -view.strides[axis])
        if not view.is_whole:
            is_reordered = view.transpose(*order).is_whole
            gradient = gradient.transpose(*order) if is_reordered else self._in_place(view, gradient)
        self._owed[view.storage].append(gradient)

    def reaches(self, view: Tensor) -> bool:
        return bool(self._owed.get(view.storage))

    def gradient(self, view: Tensor) -> Tensor:
        """The sum of all that the view is owed. Call it once every reader has had its turn."""
        terms = self._owed[view.storage]
        if not terms:
            return everywhere(0.0, view.shape)
        total = terms[0]
        for term in terms[1:]:  # the later term comes first, so that the sum joins the kernel that makes it
            total = self.ops.map(total, Step(ADD, (self.shaped(term, *total.shape),)))
        plain = total.is_dense or min(total.strides) > 0
        found = view.through(total) if plain else None
        if found is None:
            found = view.through(total := self.ops.map(total))
        terms[:] = [total]
        assert found
        return found

    def shaped(self, tensor: Tensor, *shape: int) -> Tensor:
        return tensor.try_reshape(shape) or self.ops.map(tensor).reshape(*shape)

    def around(self, tensor: Tensor, first: int, end: int) -> Tensor:
        shape = tensor.shape
        return self.shaped(tensor, math.prod(shape[:first]), math.prod(shape[first:end]), math.prod(shape[end:]))

    def _summed(self, view: Tensor, gradient: Tensor, repeats: list[int]) -> tuple[Tensor, Tensor]:
        """Sum over the last run of neighbouring axes along which the view repeats its storage."""
        first, end = repeats[-1], repeats[-1] + 1
        while first - 1 in repeats:
            first -= 1
        view = replace(view, shape=view.shape[:first] + (1,) * (end - first) + view.shape[end:])
        return view, self.ops.sum(self.around(gradient, first, end)).reshape(*view.shape)

    def _in_place(self, view: Tensor, gradient: Tensor) -> Tensor:
        """The gradient of a part, among zeros for the rest of the storage."""
        region = region_of(view)
        if not region or any(abs(cells.step) > 1 for cells in region.ranges):
            size = view.storage.size
            sources = Tensor.of(Derived((1, size, 1), _inverse, (places(view), size), "int32"))
            return self.ops.take(self.shaped(gradient, 1, view.size, 1), sources)
        whole = Tensor.new(view.storage.shape)
        self.ops.append(Pointwise(gradient, replace(view, storage=whole.storage)))
        rest = whole.reshape(*region.shape)
        for axis, cells in enumerate(region.ranges):
            first, end = min(cells[0], cells[-1]), max(cells[0], cells[-1]) + 1
            for margin in rest.narrow(axis, 0, first), rest.narrow(axis, end, region.shape[axis] - end):
                if margin.size:
                    self.ops.append(Pointwise(everywhere(0.0, margin.shape), margin))
            rest = rest.narrow(axis, first, end - first)
        return whole


def _inverse(where: Array, size: int) -> Array:
    sources = np.full(size, -1, np.int32)
    sources[where.ravel()] = np.arange(where.size)
    return sources
