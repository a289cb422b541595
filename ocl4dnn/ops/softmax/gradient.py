"""The gradient of a softmax."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op, per_element
from ocl4dnn.ops.shares import Teams, cpu_share, group_size, power_above
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source, specialise

_MOST_HELD_FLOATS = 16
_SIDE_BY_SIDE = 32


class SoftmaxGradient(Op):
    """All tensors are outer x length x inner. `source` is the gradient of `results`, and `target` of the scores."""

    source: Tensor
    results: Tensor
    target: Tensor
    log: bool
    beta: float

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        outer, _, inner = self.source.shape
        if device.is_gpu:
            yield Candidate("gpu_teams", partial(self._teams, device))
        elif inner == 1:
            yield Candidate("cpu_rows", partial(self._rows, device))
        else:
            yield Candidate("cpu_columns", partial(self._columns, device))
        program = self._program(WIDTH=1)
        yield Candidate(
            "universal",
            lambda: [per_element(program, "softmax_gradient_columns", self._arguments, outer * inner, device)],
        )

    @property
    def _arguments(self) -> list[Argument]:
        outer, length, inner = self.source.shape
        return [self.source, self.results, self.target, outer * inner, length, inner]

    def _program(self, **constants: Any) -> Source:
        return specialise("softmax_gradient.cl", LOG=self.log, BETA=float(self.beta), **constants)

    def _rows(self, device: Capabilities) -> list[Launch]:
        lines, program = self.source.shape[0], self._program(WIDTH=device.vector_width)
        run = cpu_share(device, lines, self.source.size)
        return [Launch(program, "softmax_gradient_rows", [*self._arguments, run], (ceil_div(lines, run),), (1,))]

    def _columns(self, device: Capabilities) -> list[Launch]:
        (outer, _, inner), width = self.source.shape, device.vector_width
        grid = (outer * ceil_div(inner, width),)
        return [Launch(self._program(WIDTH=width), "softmax_gradient_columns", self._arguments, grid, (1,))]

    def _teams(self, device: Capabilities) -> list[Launch]:
        outer, length, inner = self.source.shape
        places = (length, *(tensor.offset for tensor in (self.source, self.results, self.target)))
        width = 4 if inner == 1 and all(place % 4 == 0 for place in places) else 1
        vectors, most_held = length // width, _MOST_HELD_FLOATS // width
        across = min(power_above(inner), _SIDE_BY_SIDE, group_size(device))
        size = max(power_above(ceil_div(vectors, most_held)), min(power_above(vectors), 32) if inner == 1 else 1)
        size = min(size, group_size(device, device.largest_team) // across)
        group = max(group_size(device), size * across)
        teams = Teams(group, 1 if inner == 1 else group // size, size)
        held = min(ceil_div(vectors, size), most_held)
        program = self._program(WIDTH=width, HELD=held, GROUP=group, EXCHANGE=teams.exchange(device))
        return [teams.launch(program, "softmax_gradient_teams", self._arguments, outer * inner)]
