"""The part of an LSTM or RNN that has to run one time step after the other."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

import numpy as np

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op
from ocl4dnn.ops.constant import Array, Constant, Derived
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

_GPU_UNITS, _GPU_SLICES = 16, 16


class Recurrence(Op):
    """At each step the gates are `drive + cont * (weights @ previous hidden state)`.

    An RNN has one state, the hidden one. An LSTM has the cell as a second, and four gates.
    """

    drive: Tensor
    """Steps x sequences x (gates x units)."""
    cont: Tensor
    """Steps x sequences."""
    initial: tuple[Tensor, ...]
    """1 x sequences x units for each state."""
    states: tuple[Tensor, ...]
    """Steps x sequences x units for each state."""
    weights: Constant
    """(Gates x units) x units."""

    writes: ClassVar[tuple[str, ...]] = ("states",)

    @property
    def flops(self) -> int:
        return 2 * self.drive.size * self.weights.shape[1]

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        rows = 1 if self.cont.shape[1] == 1 else 4 if device.vector_registers > 16 else 2
        if not device.is_gpu:
            yield Candidate("cpu_vector", partial(self._launches, device.vector_width, rows, (1, 1)))
        elif device.max_group_size >= _GPU_UNITS * _GPU_SLICES:
            yield Candidate("gpu_sliced", partial(self._launches, 1, rows, (_GPU_UNITS, _GPU_SLICES)))
        yield Candidate("universal", partial(self._launches, 1, 1, (min(32, device.max_group_size), 1)))

    def _launches(self, width: int, rows: int, group: tuple[int, int]) -> list[Launch]:
        steps, sequences, units = self.states[0].shape
        gates, pack = self.weights.shape[0] // units, width * group[0]
        program = specialise("recurrence.cl", GATES=gates, WIDTH=width, ROWS=rows, SLICES=group[1], PACK=pack)
        weights = Tensor.of(Derived((ceil_div(units, pack), units, gates, pack), _packed, (self.weights, pack)))
        grid = (round_up(units, pack) // width, group[1], ceil_div(sequences, rows))
        launches = []
        for step in range(steps):
            arguments: list[Argument] = [self.drive.narrow(0, step, 1), self.cont.narrow(0, step, 1), weights]
            for initial, state in zip(self.initial, self.states, strict=True):
                arguments += [state.narrow(0, step - 1, 1) if step else initial, state.narrow(0, step, 1)]
            launches.append(Launch(program, "recur", [*arguments, sequences, units], grid, (*group, 1)))
        return launches


def _packed(weights: Array, pack: int) -> Array:
    units = weights.shape[1]
    padded = np.pad(weights.reshape(-1, units, units), ((0, 0), (0, -units % pack), (0, 0)))
    return np.ascontiguousarray(padded.reshape(len(padded), -1, pack, units).transpose(1, 3, 0, 2))
