"""Finds where the largest values along one axis are."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Launch, Layout, Op, per_element
from ocl4dnn.ops.reduce import halving_group
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source, specialise

_CPU_VALUES = 16384
"""For one work-item."""


class TopK(Op):
    """`target[outer, rank, inner]` is the index of the rank-th largest of `source[outer, :, inner]`, as a float32.

    Among equal values the highest index comes first.
    """

    source: Tensor
    target: Tensor

    layout: ClassVar[Layout] = Layout.STRIDED
    positions: ClassVar[tuple[str, ...]] = ("target",)

    @property
    def flops(self) -> int:
        return self.source.size * self.target.shape[1]

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        _, rows, inner = self.source.shape
        _, row_stride, inner_stride = self.source.strides
        if device.is_gpu:
            if rows >= 128 and (row_stride == 1 or inner == 1):
                yield Candidate("gpu_groups", partial(self._in_groups, device))
        elif row_stride == 1 and rows >= 8:
            yield Candidate("cpu_rows", partial(self._along_rows, device))
        elif inner_stride == 1 and inner > 1:
            yield Candidate("cpu_columns", partial(self._across_columns, device))
        yield Candidate("universal", partial(self._universal, device))

    @property
    def _searches(self) -> int:
        return self.source.shape[0] * self.source.shape[2]

    def _program(self, device: Capabilities, width: int) -> Source:
        ranks = "1" if self.target.shape[1] == 1 else "ranks"
        group = halving_group(device)
        return specialise("top_k.cl", SOURCE_TYPE=self.source.ctype, WIDTH=width, GROUP=group, RANKS=ranks)

    def _arguments(self) -> list[Argument]:
        source, target = self.source, self.target
        return [source, (*source.shape, 0), (*source.strides, 0), target, (*target.strides, 0), target.shape[1]]

    def _universal(self, device: Capabilities) -> list[Launch]:
        return [per_element(self._program(device, 1), "top_k_columns", self._arguments(), self._searches, device)]

    def _across_columns(self, device: Capabilities) -> list[Launch]:
        outer, _, inner = self.source.shape
        grid = (outer * ceil_div(inner, device.vector_width),)
        return [Launch(self._program(device, device.vector_width), "top_k_columns", self._arguments(), grid, (1,))]

    def _along_rows(self, device: Capabilities) -> list[Launch]:
        rows = self.source.shape[1]
        run = ceil_div(_CPU_VALUES, rows * self.target.shape[1])
        arguments = [*self._arguments(), rows + self.source.spare, run]
        grid = (ceil_div(self._searches, run),)
        return [Launch(self._program(device, device.vector_width), "top_k_rows", arguments, grid, (1,))]

    def _in_groups(self, device: Capabilities) -> list[Launch]:
        group = halving_group(device)
        grid = (self._searches * group,)
        return [Launch(self._program(device, 1), "top_k_in_groups", self._arguments(), grid, (group,))]
