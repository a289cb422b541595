"""The softmax op."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar

from ocl4dnn.ops.base import Candidate, Launch, Layout, Op, per_element
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.softmax import cpu, gpu
from ocl4dnn.ops.softmax.lines import Lines
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities


class Softmax(Op):
    """Reads channels-last and half-precision sources where they lie, which saves a net's last layer a copy."""

    source: Tensor
    target: Tensor
    axis: int = 1
    log: bool = False
    beta: float = 1.0
    """A positive factor of the scores."""

    layout: ClassVar[Layout] = Layout.STRIDED

    @property
    def flops(self) -> int:
        return 4 * self.target.size

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        shape, axis = self.source.shape, self.axis % len(self.source.shape)
        sizes = (math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))
        source = self.source.try_reshape(sizes)
        if source is None or min(source.strides) < 0 or not self.target.is_dense:
            yield from self._between_copies(device)
            return
        lines = Lines(source, self.target.reshape(*sizes), self.log, self.beta)
        yield from (gpu if device.is_gpu else cpu).candidates(lines, device)
        yield Candidate("universal", partial(_universal, lines, device))

    def _between_copies(self, device: Capabilities) -> Iterator[Candidate]:
        """For strides that no kernel takes."""
        source, target = (t if t.is_dense and min(t.strides) >= 0 else Tensor.new(t.shape) for t in self._sides)

        def copy(start: Tensor, end: Tensor) -> list[Launch]:
            return [] if start is end else next(Pointwise(start, end).candidates(device)).launches()

        def launches(dense: Candidate) -> list[Launch]:
            return [*copy(self.source, source), *dense.launches(), *copy(target, self.target)]

        for candidate in replace(self, source=source, target=target).candidates(device):
            yield Candidate(candidate.name, partial(launches, candidate))

    @property
    def _sides(self) -> tuple[Tensor, Tensor]:
        return self.source, self.target


def _universal(lines: Lines, device: Capabilities) -> list[Launch]:
    return [per_element(lines.program("softmax.cl", WIDTH=1), "softmax", lines.arguments(), lines.count, device)]
