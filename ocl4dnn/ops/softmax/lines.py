"""A softmax as its kernels see it."""

from ocl4dnn.ops.base import Argument
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.record import Record
from ocl4dnn.runtime.source import Source, specialise

LONGEST_SHORT_LINE = 8
"""Up to this length, lines are worked on side by side even if each is a row in memory."""


class Lines(Record):
    """Both tensors are outer x length x inner, and a line runs along the middle axis. The target is dense."""

    source: Tensor
    target: Tensor
    log: bool
    beta: float

    @property
    def length(self) -> int:
        return self.source.shape[1]

    @property
    def inner(self) -> int:
        return self.source.shape[2]

    @property
    def count(self) -> int:
        return self.source.shape[0] * self.inner

    @property
    def are_rows(self) -> bool:
        return self.inner == 1 and self.source.strides[1] == 1 and self.length > LONGEST_SHORT_LINE

    @property
    def are_columns(self) -> bool:
        return self.inner > 1 and self.source.strides[2] == 1

    def program(self, file: str, **constants: bool | int | str) -> Source:
        """The program in `file`, with the constants that softmax.h expects."""
        types = {"SOURCE_TYPE": self.source.ctype, "TARGET_TYPE": self.target.ctype}
        return specialise(file, generated="", options=(), LOG=self.log, BETA=self.beta, **types, **constants)

    def arguments(self) -> list[Argument]:
        """SOFTMAX_ARGUMENTS of softmax.h."""
        return [self.source, self.target, (*self.source.shape, self.count), (*self.source.strides, 0)]
