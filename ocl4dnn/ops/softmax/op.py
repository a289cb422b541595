"""The softmax op."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ocl4dnn.ops.base import Candidate, Launch, Op, per_element
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


@dataclass(frozen=True)
class Softmax(Op):
    source: Tensor
    target: Tensor
    axis: int = 1
    log: bool = False

    @property
    def flops(self) -> int:
        return 4 * self.target.size

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        yield Candidate("universal", partial(self._universal, device))

    def _universal(self, device: Capabilities) -> list[Launch]:
        shape = self.source.shape
        axis = self.axis % len(shape)
        outer, length, inner = math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])
        source = specialise("softmax.cl", TYPE=self.source.ctype, LOG=self.log)
        return [per_element(source, "softmax", [self.source, self.target, outer, length, inner], outer * inner, device)]
