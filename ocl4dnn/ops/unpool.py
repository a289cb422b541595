"""The reverse of max pooling."""

import math
from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


class Unpool(Op):
    """Puts each value of `source` at the place in its plane of `target` that `mask` names. The rest are zeros."""

    source: Tensor
    mask: Tensor
    target: Tensor
    faults: Tensor
    """For each plane, whether an index was outside it."""
    in_blob: bool = False
    """Indices count from the start of the target, not of their plane."""

    writes: ClassVar[tuple[str, ...]] = ("target", "faults")
    positions: ClassVar[tuple[str, ...]] = ("mask",)

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if device.is_gpu:
            yield Candidate("gpu_group", partial(self._launches, min(512, device.max_group_size)))
        yield Candidate("universal", partial(self._launches, 1))

    def _launches(self, group: int) -> list[Launch]:
        source = specialise("unpool.cl", MASK_TYPE=self.mask.ctype, GROUP=group, IN_BLOB=self.in_blob)
        count, places = (math.prod(tensor.shape[2:]) for tensor in (self.source, self.target))
        arguments: list[Argument] = [self.source, self.mask, count, self.target, places, self.faults]
        return [Launch(source, "unpool", arguments, (self.faults.size * group,), (group,))]
