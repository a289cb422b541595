"""Joins a convolution on a CPU with the ops after it, where what lies between them would outgrow the cache."""

from collections.abc import Sequence, Set

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.convolution.cpu_expanded import Expanded
from ocl4dnn.ops.convolution.cpu_pooled import Pooled
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.tensor import Storage
from ocl4dnn.plan.views import reads_by_storage
from ocl4dnn.runtime.capabilities import Capabilities


def join_blocks(ops: Sequence[Op], external: Set[Storage], device: Capabilities) -> list[Op]:
    """For ops that are laid out. Three become one op if they can, and otherwise two."""
    private = {storage for storage, reads in reads_by_storage(ops).items() if len(reads) == 1} - external
    joined, index = [], 0
    while index < len(ops):
        best, count = ops[index], 1
        block = best
        for length, op in enumerate(ops[index + 1 : index + 3], 2):
            if not (both := _joined(block, op, private)):
                break
            block = both
            if both.fits(device):
                best, count = both, length
        joined.append(best)
        index += count
    return joined


def _joined(before: Op, op: Op, private: Set[Storage]) -> Expanded | Pooled | None:
    if not (isinstance(before, Convolution | Expanded) and isinstance(op, Convolution | Pool)):
        return None
    if not (before.outputs == [op.source] and op.source.storage in private and op.target.size):
        return None
    origins = before.origins + op.origins
    if isinstance(op, Convolution):
        return Expanded(before, op, origins=origins)
    return Pooled(before, op, origins=origins) if isinstance(before, Convolution) else None
