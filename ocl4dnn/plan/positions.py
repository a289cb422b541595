"""Finds the storages that hold masks, indices or box coordinates, which half precision would round."""

from collections.abc import Sequence

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Storage


def storages_of_positions(ops: Sequence[Op]) -> set[Storage]:
    """Those that ops name as `positions`, and those that pointwise ops make from them or make them from."""
    named = {tensor.storage for op in ops for name in op.positions if (tensor := getattr(op, name))}
    pointwise = [op for op in ops if isinstance(op, Pointwise)]
    later, earlier = set(named), set(named)
    for op in pointwise:
        if any(tensor.storage in later for tensor in op.inputs):
            later.add(op.target.storage)
    for op in reversed(pointwise):
        if op.target.storage in earlier:
            earlier.update(tensor.storage for tensor in op.inputs)
    return later | earlier
