"""Sums along one axis: the op behind means, variances, norms and losses."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Launch, Layout, Op, per_element
from ocl4dnn.ops.functions import ABS, IDENTITY, SQUARE, Function
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source, specialise

VALUES, SQUARES, MAGNITUDES = IDENTITY, SQUARE, ABS
"""The terms that can be summed. Each is 0 at 0, which lets a kernel pad a vector with zeros."""

_CPU_TERMS = 16384
"""What a CPU work-item should add up, to be worth its start."""
_GPU_TERMS = 32
_GPU_ITEMS_PER_UNIT = 1024


class Reduce(Op):
    """`target[outer, 0, inner] = scale * sum(term(source[outer, :, inner]))`, for three-axis views of any strides."""

    source: Tensor
    target: Tensor
    term: Function = VALUES
    scale: float = 1.0

    layout: ClassVar[Layout] = Layout.STRIDED

    @property
    def flops(self) -> int:
        return self.source.size

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        _, rows, inner = self.source.shape
        _, row_stride, inner_stride = self.source.strides
        if device.is_gpu:
            if rows >= 16 and (row_stride == 1 or inner == 1):
                yield Candidate("gpu_teams", partial(self._launches, device, _in_teams, _team(rows, device)))
        elif row_stride == 1 and rows >= device.vector_width:
            yield Candidate("cpu_rows", partial(self._launches, device, _along_rows))
        elif inner_stride == 1 and inner > 1:
            yield Candidate("cpu_columns", partial(self._launches, device, _across_columns))
        yield Candidate("universal", partial(self._launches, device, _one_by_one))

    def _launches(
        self, device: Capabilities, launch: Callable[["Reduce", Capabilities], Launch], team: int = 1
    ) -> list[Launch]:
        """Sums that are too few to fill the device are cut into parts, which a second launch adds."""
        outer, rows, inner = self.source.shape
        items = device.compute_units * (_GPU_ITEMS_PER_UNIT if device.is_gpu else 64)
        parts = min(items // (outer * inner * team), rows // (team * _GPU_TERMS if device.is_gpu else _CPU_TERMS))
        if parts < 4:
            return [launch(self, device)]
        partial_sums = Tensor.new((outer, ceil_div(rows, ceil_div(rows, parts)), inner))
        finish = _in_teams if launch is _in_teams else _one_by_one
        return [
            launch(replace(self, target=partial_sums, scale=1.0), device),
            finish(replace(self, source=partial_sums, term=VALUES), device),
        ]


def _program(op: Reduce, device: Capabilities, width: int) -> Source:
    types = op.source.ctype, op.target.ctype
    group, term = halving_group(device), op.term.expression
    return specialise("reduce.cl", SOURCE_TYPE=types[0], TARGET_TYPE=types[1], TERM=term, WIDTH=width, GROUP=group)


def _arguments(op: Reduce) -> list[Argument]:
    source, target = op.source, op.target
    views: list[Argument] = [source, (*source.shape, 0), (*source.strides, 0), target, (*target.strides, 0)]
    return [*views, target.shape[1], float(op.scale)]


def halving_group(device: Capabilities) -> int:
    """A work-group size that is a power of two."""
    return 1 << min(256, device.max_group_size).bit_length() - 1


def _team(rows: int, device: Capabilities) -> int:
    return min(halving_group(device), 1 << max(rows // 8, 1).bit_length())


def _one_by_one(op: Reduce, device: Capabilities) -> Launch:
    return per_element(_program(op, device, 1), "reduce_columns", _arguments(op), op.target.size, device)


def _across_columns(op: Reduce, device: Capabilities) -> Launch:
    outer, parts, inner = op.target.shape
    count = outer * parts * ceil_div(inner, device.vector_width)
    return Launch(_program(op, device, device.vector_width), "reduce_columns", _arguments(op), (count,), (1,))


def _along_rows(op: Reduce, device: Capabilities) -> Launch:
    run = ceil_div(_CPU_TERMS * op.target.shape[1], op.source.shape[1])
    grid = (ceil_div(op.target.size, run),)
    return Launch(_program(op, device, device.vector_width), "reduce_rows", [*_arguments(op), run], grid, (1,))


def _in_teams(op: Reduce, device: Capabilities) -> Launch:
    group, team = halving_group(device), _team(op.source.shape[1] // op.target.shape[1], device)
    grid = (ceil_div(op.target.size * team, group) * group,)
    return Launch(_program(op, device, 1), "reduce_in_teams", [*_arguments(op), team], grid, (group,))
