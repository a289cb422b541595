"""Picks entries of one axis by their indices."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Launch, Layout, Op, per_element
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

_CPU_RUN = 4096


class Gather(Op):
    """`target[outer, row, inner] = source[outer, indices[outer, row, inner], inner]`, for views of any strides.

    The indices have the target's shape: use `Tensor.broadcast`. They are truncated, and one out of range gives 0.
    """

    source: Tensor
    indices: Tensor
    target: Tensor

    layout: ClassVar[Layout] = Layout.STRIDED
    positions: ClassVar[tuple[str, ...]] = ("indices",)

    @property
    def flops(self) -> int:
        return 0

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        whole_rows = self.indices.strides[2] == 0 and self.source.strides[2] == self.target.strides[2] == 1
        if not device.is_gpu and whole_rows and self.target.shape[2] >= device.vector_width:
            yield Candidate("cpu_rows", partial(self._launches, device, device.vector_width, _CPU_RUN))
        yield Candidate("universal", partial(self._launches, device, 1, 1))

    def _launches(self, device: Capabilities, width: int, run: int) -> list[Launch]:
        source, indices, target = self.source, self.indices, self.target
        program = specialise(
            "gather.cl", SOURCE_TYPE=source.ctype, INDEX_TYPE=indices.ctype, TARGET_TYPE=target.ctype, WIDTH=width
        )
        arguments: list[Argument] = []
        for tensor in (source, indices, target):
            arguments += [tensor, (*tensor.strides, 0)]
        arguments += [(*target.shape, 0), source.shape[1], run]
        count = target.shape[0] * target.shape[1] * ceil_div(target.shape[2], run)
        if width > 1:
            return [Launch(program, "gather", arguments, (count,), (1,))]
        return [per_element(program, "gather", arguments, count, device)]


class ScatterAdd(Op):
    """The transpose of `Gather`: each entry of `target` is the sum of those of `source` whose index names it."""

    source: Tensor
    indices: Tensor
    target: Tensor

    layout: ClassVar[Layout] = Layout.STRIDED

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        source, indices, (outer, rows, inner) = self.source, self.indices, self.target.shape
        assert self.target.is_dense
        program = specialise("scatter.cl", INDEX_TYPE=indices.ctype)
        arguments: list[Argument] = [source, (*source.strides, 0), indices, (*indices.strides, 0), self.target]
        arguments += [(*source.shape, 0), rows]
        yield Candidate("universal", lambda: [per_element(program, "scatter_add", arguments, outer * inner, device)])
