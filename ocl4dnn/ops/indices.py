"""Between the kernels' 32-bit indices and the 64-bit ones of PyTorch."""

from collections.abc import Iterator

from ocl4dnn.ops.base import Argument, Candidate, Op, per_element
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


class ConvertIndices(Op):
    source: Tensor
    target: Tensor

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        program = specialise("convert_indices.cl", SOURCE_TYPE=self.source.ctype, TARGET_TYPE=self.target.ctype)
        count = self.source.size
        arguments: list[Argument] = [self.source, self.target, count]
        yield Candidate("universal", lambda: [per_element(program, "convert_indices", arguments, count, device)])
