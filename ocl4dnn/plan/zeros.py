"""Marks the convolutions that read what a ReLU has left, in which a CPU skips the zeros."""

from collections.abc import Mapping, Sequence

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.functions import AT_LEAST
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.roi import ROIPooling
from ocl4dnn.ops.tensor import Storage

_MANY_CHANNELS = 128
"""The many channels of later layers are zero over whole windows. The few of the first layers hardly ever are."""


def mark_rectified(ops: Sequence[Op]) -> list[Op]:
    """A storage that several ops fill counts as rectified only if every part is."""
    rectified: dict[Storage, bool] = {}
    marked = []
    for op in ops:
        has_zeros = _begins_with_zeros(op, rectified)
        if isinstance(op, Convolution | Pointwise):
            for step in op.steps:
                rectifies = step.function.rectifies or (step.function == AT_LEAST and step.operands == (0,))
                has_zeros = rectifies or (has_zeros and step.function.keeps_zeros)
        reads_zeros = isinstance(op, Convolution) and rectified.get(op.source.storage)
        marked.append(op.changed(rectified=True) if reads_zeros else op)
        for tensor in op.outputs:
            rectified[tensor.storage] = has_zeros and rectified.get(tensor.storage, True)
    return marked


def _begins_with_zeros(op: Op, rectified: Mapping[Storage, bool]) -> bool:
    """Whether the op's values have many zeros before its steps."""
    if isinstance(op, ROIPooling):  # its features come from a ReLU, but in the segment before the boxes
        return op.is_max and op.source.shape[1] >= _MANY_CHANNELS
    if isinstance(op, Pool) and op.rectifies:
        return True
    if isinstance(op, Pool) and (op.is_global or op.source.shape[1] < _MANY_CHANNELS):
        return False
    return isinstance(op, Pool | Pointwise) and rectified.get(op.source.storage, False)
