"""Removes work that is not needed: ops that nobody reads, and copies that a view can replace."""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import replace

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Storage, Tensor


def is_copy(op: Op) -> bool:
    return isinstance(op, Pointwise) and not op.steps and op.source.dtype == op.target.dtype


def reads_by_storage(ops: Sequence[Op]) -> defaultdict[Storage, list[Tensor]]:
    reads: defaultdict[Storage, list[Tensor]] = defaultdict(list)
    for op in ops:
        for tensor in op.inputs:
            reads[tensor.storage].append(tensor)
    return reads


def without_dead_ops(ops: Sequence[Op], external: Set[Storage]) -> list[Op]:
    needed = set(external)
    live = []
    for op in reversed(ops):
        if any(tensor.storage in needed and tensor.size for tensor in op.outputs):
            needed.update(tensor.storage for tensor in op.inputs)
            live.append(op)
    return live[::-1]


def without_writes(ops: Sequence[Op], storages: Set[Storage]) -> list[Op]:
    """Ops that write these storages write others in their place, which nobody reads."""

    def diverted(tensor: Tensor) -> Tensor:
        old = tensor.storage
        return replace(tensor, storage=Storage(old.shape, old.dtype)) if old in storages else tensor

    return [op.map_tensors(lambda tensor: tensor, diverted) for op in ops]


def copies_to_views(ops: Sequence[Op], external: Set[Storage]) -> list[Op]:
    """Let the readers of a Reshape, Slice, Crop, Permute and the like read its source instead."""
    reads = reads_by_storage(ops)
    homes: dict[Storage, Tensor] = {}

    def moved(tensor: Tensor) -> Tensor:
        home = homes.get(tensor.storage)
        return (home and tensor.through(home)) or tensor

    kept = []
    for op in ops:
        if any(tensor.storage in homes for tensor in op.inputs):
            op = op.map_tensors(moved, moved)
        if isinstance(op, Pointwise) and is_copy(op) and op.target.is_whole:
            storage = op.target.storage
            if storage not in external and all(read.through(op.source) for read in reads[storage]):
                homes[storage] = op.source
                continue
        kept.append(op)
    return kept
