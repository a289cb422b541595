"""Joins constants once, on the host, where a net would copy them together in every pass."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Shape, Storage, Tensor
from ocl4dnn.plan.views import is_copy

_View = tuple[Shape, Shape, int]
"""Shape, strides and offset."""


def fold_constant_copies(ops: Sequence[Op], external: Set[Storage]) -> list[Op]:
    """Make a constant of each storage that is only ever copied from constants, such as SSD's joined priors."""
    writers: defaultdict[Storage, list[Op]] = defaultdict(list)
    for op in ops:
        for tensor in op.outputs:
            writers[tensor.storage].append(op)
    folded: dict[Storage, Storage] = {}

    def moved(tensor: Tensor) -> Tensor:
        return replace(tensor, storage=folded[tensor.storage]) if tensor.storage in folded else tensor

    for storage, its_writers in writers.items():
        copies = [op.map_tensors(moved, moved) for op in its_writers if isinstance(op, Pointwise) and is_copy(op)]
        if storage not in external and len(copies) == len(its_writers) and all(map(_is_worth_folding, copies)):
            folded[storage] = _joined(storage, copies)
    kept = [op for op in ops if not any(tensor.storage in folded for tensor in op.outputs)]
    return [op.map_tensors(moved, moved) if any(t.storage in folded for t in op.inputs) else op for op in kept]


def _is_worth_folding(copy: Pointwise) -> bool:
    """A copy that repeats its source would trade a little time for much memory."""
    return copy.source.storage.constant is not None and copy.source.size <= copy.source.storage.size


def _joined(storage: Storage, copies: list[Pointwise]) -> Storage:
    moves = tuple((_describe(copy.source), _describe(copy.target)) for copy in copies)
    parts = (copy.source.storage.constant for copy in copies)
    constant = Derived(storage.shape, _join, (storage.size, moves, *parts), storage.dtype)
    return Storage(storage.shape, storage.dtype, constant)


def _describe(tensor: Tensor) -> _View:
    return tensor.shape, tensor.strides, tensor.offset


def _join(size: int, moves: tuple[tuple[_View, _View], ...], *parts: Array) -> Array:
    whole = np.zeros(size, parts[0].dtype)
    for part, (source, target) in zip(parts, moves, strict=True):
        _view(whole, *target)[...] = _view(part.ravel(), *source)
    return whole


def _view(flat: Array, shape: Shape, strides: Shape, offset: int) -> Array:
    return np.lib.stride_tricks.as_strided(flat[offset:], shape, [stride * flat.itemsize for stride in strides])
