"""Between the ops' strided views of storage and ONNX's values, which are sliced, transposed and joined."""

import itertools
import math
from collections import defaultdict

import numpy as np

from ocl4dnn.export.draft import Draft, Term
from ocl4dnn.ops.constant import Array, Derived, reshaped
from ocl4dnn.ops.tensor import Shape, Storage, Tensor, dense_strides, runs

_FAR = 2**62


class Views:
    """A storage's term has its elements in their order, in any shape. It is reshaped only for a reader who minds."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self._terms: dict[Storage, Term] = {}
        self._pieces: defaultdict[Storage, list[tuple[Tensor, Term]]] = defaultdict(list)

    def read(self, tensor: Tensor) -> Term:
        return self.draft.expand(self.operand(tensor), tensor.shape)

    def operand(self, tensor: Tensor) -> Term:
        """The tensor with one entry along the axes that only repeat it."""
        shape = tuple(
            size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.strides, strict=True)
        )
        if constant := tensor.storage.constant:
            view = (constant, shape, tensor.strides, tensor.offset)
            return Term(self.draft.name_of(Derived(shape, _viewed, view, constant.dtype)), shape)
        return self.draft.reshape(self._elements(Tensor(tensor.storage, shape, tensor.strides, tensor.offset)), *shape)

    def in_order(self, tensor: Tensor) -> Term:
        """The tensor's elements in row-major order, in whatever shape takes the least work."""
        repeats = any(size > 1 and not stride for size, stride in zip(tensor.shape, tensor.strides, strict=True))
        return self.read(tensor) if repeats or tensor.storage.constant else self._elements(tensor)

    def write(self, tensor: Tensor, term: Term | str) -> None:
        """A term has the tensor's elements in row-major order, and a bare name has its shape too."""
        term = Term(term, tensor.shape) if isinstance(term, str) else term
        order = sorted(range(len(tensor.shape)), key=lambda axis: -tensor.strides[axis])
        if not tensor.is_dense and tensor.transpose(*order).is_whole:
            term, tensor = (
                self.draft.transpose(self.draft.reshape(term, *tensor.shape), *order),
                tensor.transpose(*order),
            )
        if tensor.is_whole:
            self._terms[tensor.storage] = term
        else:
            self._pieces[tensor.storage].append((tensor, term))
            self._terms.pop(tensor.storage, None)

    def _whole(self, storage: Storage) -> Term:
        if storage not in self._terms:
            pieces = sorted(self._pieces[storage], key=lambda piece: piece[0].offset)
            self._terms[storage] = self._joined(storage, pieces) or self._scattered(storage, self._pieces[storage])
        return self._terms[storage]

    def _elements(self, tensor: Tensor) -> Term:
        whole, draft = self._whole(tensor.storage), self.draft
        if tensor.is_whole:
            return whole
        for shape in (whole.shape, tensor.storage.shape, _shape_from_strides(tensor)):
            if found := shape and _box(tensor, shape):
                return self._cut(draft.reshape(whole, *shape), *found)
        return Term(draft.add("Gather", draft.reshape(whole, tensor.storage.size), _places(tensor)), tensor.shape)

    def _cut(self, term: Term, ranges: list[range], order: list[int]) -> Term:
        draft = self.draft
        if axes := [axis for axis, size in enumerate(term.shape) if ranges[axis] != range(size)]:
            starts, steps = ([getattr(ranges[axis], field) for axis in axes] for field in ("start", "step"))
            ends = [_end(ranges[axis], term.shape[axis]) for axis in axes]
            name = draft.add("Slice", term, draft.following(starts, term), draft.following(ends, term), axes, steps)
            term = Term(name, tuple(map(len, ranges)))
        # Axes of one entry stay where they are.
        moving = iter(order)
        return draft.transpose(term, *(next(moving) if axis in order else axis for axis in range(len(ranges))))

    def _joined(self, storage: Storage, pieces: list[tuple[Tensor, Term]]) -> Term | None:
        """The storage as a Concat, if its pieces lie side by side along one of its axes."""
        whole = Tensor(storage, storage.shape, dense_strides(storage.shape))
        for axis, size in enumerate(storage.shape):
            lengths = [tensor.size * size // storage.size for tensor, _ in pieces]
            slots = [whole.narrow(axis, sum(lengths[:index]), length) for index, length in enumerate(lengths)]
            pairs = list(zip(slots, pieces, strict=True))
            if sum(lengths) == size and all(_elements_of(slot) == _elements_of(piece[0]) for slot, piece in pairs):
                parts = [self.draft.reshape(term, *slot.shape) for slot, (_, term) in pairs]
                return Term(self.draft.add("Concat", *parts, axis=axis), storage.shape)
        return None

    def _scattered(self, storage: Storage, pieces: list[tuple[Tensor, Term]]) -> Term:
        draft = self.draft
        name = draft.add("ConstantOfShape", [storage.size])
        for tensor, term in pieces:
            places = reshaped(_places(tensor), (tensor.size,))
            name = draft.add("ScatterElements", name, places, draft.reshape(term, tensor.size))
        return Term(name, (storage.size,))


def _elements_of(tensor: Tensor) -> object:
    return tensor.offset, runs(tensor.shape, tensor.strides)


def _end(cells: range, size: int) -> int:
    """An end beyond the axis says "all the rest" at every size."""
    return -_FAR if cells.stop < 0 else _FAR if cells.step > 0 and cells.stop >= size else cells.stop


def _box(tensor: Tensor, shape: Shape) -> tuple[list[range], list[int]] | None:
    """The view as a range of each axis of the storage seen in that shape, and the axes that it walks, in its order."""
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
    return ranges, order


def _shape_from_strides(tensor: Tensor) -> Shape:
    """A shape of the storage that has an axis for each of the view's, or () if there is none."""
    strides = {abs(stride) for size, stride in zip(tensor.shape, tensor.strides, strict=True) if size > 1}
    steps = sorted({tensor.storage.size, *strides, 1}, reverse=True)
    shape = tuple(outer // inner for outer, inner in itertools.pairwise(steps))
    return shape if math.prod(shape) == tensor.storage.size else ()


def _places(tensor: Tensor) -> Derived:
    everything = Derived((tensor.storage.size,), np.arange, (tensor.storage.size,), "int64")
    return Derived(tensor.shape, _viewed, (everything, tensor.shape, tensor.strides, tensor.offset), "int64")


def _viewed(values: Array, shape: Shape, strides: Shape, offset: int) -> Array:
    steps = [stride * values.itemsize for stride in strides]
    return np.lib.stride_tricks.as_strided(values.ravel()[offset:], shape, steps).copy()
