"""Joins the convolutions around a depthwise one on a CPU, where what lies between them would outgrow the cache."""

from collections.abc import Sequence, Set

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.convolution.cpu_expanded import Expanded
from ocl4dnn.ops.tensor import Storage
from ocl4dnn.plan.views import reads_by_storage
from ocl4dnn.runtime.capabilities import Capabilities


def join_blocks(ops: Sequence[Op], external: Set[Storage], device: Capabilities) -> list[Op]:
    """For ops that are laid out. Three convolutions become one op if they can, and otherwise two."""
    private = {storage for storage, reads in reads_by_storage(ops).items() if len(reads) == 1} - external
    joined, index = [], 0
    while index < len(ops):
        best, count = ops[index], 1
        block = best
        for length, op in enumerate(ops[index + 1 : index + 3], 2):
            if not (isinstance(block, Convolution | Expanded) and isinstance(op, Convolution)):
                break
            if not (block.outputs == [op.source] and op.source.storage in private and op.target.size):
                break
            block = Expanded(block, op, origins=block.origins + op.origins)
            if block.fits(device):
                best, count = block, length
        joined.append(best)
        index += count
    return joined
