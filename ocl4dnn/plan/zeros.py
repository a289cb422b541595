"""Marks the convolutions that read what a ReLU has left, in which a CPU skips the zeros."""

from collections.abc import Sequence

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.functions import AT_LEAST, AT_MOST, MULTIPLY, RELU
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.tensor import Storage

_MANY_CHANNELS = 128


def mark_rectified(ops: Sequence[Op]) -> list[Op]:
    """A storage that several ops fill counts as rectified only if every part is."""
    rectified: dict[Storage, bool] = {}
    marked = []
    for op in ops:
        passes_on = isinstance(op, Pointwise) or (isinstance(op, Pool) and _leaves_zeros(op))
        has_zeros = passes_on and rectified.get(op.inputs[0].storage, False)
        if isinstance(op, Convolution | Pointwise):
            for step in op.steps:
                rectifies = step.function == RELU or (step.function == AT_LEAST and step.operands == (0,))
                has_zeros = rectifies or (has_zeros and step.function in (AT_MOST, MULTIPLY))
        reads_zeros = isinstance(op, Convolution) and rectified.get(op.source.storage)
        marked.append(op.changed(rectified=True) if reads_zeros else op)
        for tensor in op.outputs:
            rectified[tensor.storage] = has_zeros and rectified.get(tensor.storage, True)
    return marked


def _leaves_zeros(op: Pool) -> bool:
    """The many channels of later layers are zero over whole windows. The few of the first layers hardly ever are."""
    return op.source.shape[1] >= _MANY_CHANNELS and not op.is_global
