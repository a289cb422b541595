"""The launch of kernels/chain_gpu.cl for a run of brief launches."""

import math
from collections.abc import Set

import numpy as np

from ocl4dnn.ops import chain
from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import Array, Constant, Derived
from ocl4dnn.ops.tensor import Storage, Tensor, ceil_div, round_up
from ocl4dnn.plan.chains import LINE_BYTES, Phases, Table, storages_of
from ocl4dnn.runtime.capabilities import Capabilities

_MOST_FETCHED_LINES = (8 << 20) // LINE_BYTES


class _Constants:
    """All of a chain's in one buffer, since a kernel can take only so many. Each begins on a cache line."""

    def __init__(self, phases: Phases) -> None:
        self.lines: dict[Constant, int] = {}
        self.bounds = [0]
        """The first line of each phase's, and the end."""
        for phase in phases:
            end = self.bounds[-1]
            for storage in (storage for launch in phase for storage in storages_of(launch)):
                if storage.constant and storage.constant not in self.lines:
                    self.lines[storage.constant], end = end, end + ceil_div(storage.nbytes, LINE_BYTES)
            self.bounds.append(end)

    def tensor(self) -> Tensor:
        size = (self.bounds[-1] + 1) * LINE_BYTES
        return Tensor.of(Derived((size,), _joined, (size, tuple(self.lines.values()), *self.lines), "uint8"))

    def share_ahead(self, phase: int, part: int, parts: int) -> tuple[int, int]:
        """The lines that one of a phase's launches fetches for the next phase."""
        first, end = (self.bounds[min(phase + step, len(self.bounds) - 1)] for step in (1, 2))
        count = min(end - first, _MOST_FETCHED_LINES)
        return first + count * part // parts, first + count * (part + 1) // parts


def _joined(size: int, lines: tuple[int, ...], *arrays: Array) -> Array:
    joined = np.zeros(size, np.uint8)
    for line, array in zip(lines, arrays, strict=True):
        joined[line * LINE_BYTES :][: array.nbytes] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return joined


def chain_of(phases: Phases, seen_outside: Set[Storage], local_bytes: int, device: Capabilities) -> Launch:
    """One launch with the effect of all. The caller fills its first argument with zeros once, and keeps it."""
    constants = _Constants(phases)
    table, owners, awaited = Table(phases, seen_outside, constants.lines), list[int](), 0
    for number, phase in enumerate(phases):
        began = len(owners)
        for part, launch in enumerate(phase):
            groups = math.prod(launch.grid) // chain.GROUP
            tasks = ceil_div(groups, ceil_div(groups, device.chain_groups))
            header = [number, awaited, len(owners), groups, launch.grid[0] // chain.GROUP, tasks]
            place = table.add(launch, [*header, *constants.share_ahead(number, part, len(phase))])
            owners += [place] * tasks
        awaited = len(owners) - began
    defines = {"PTX": device.ptx_level > 0, "LOCAL_BYTES": round_up(local_bytes + 4 * LINE_BYTES, 1024)}
    source = chain.program("chain_gpu.cl", table.callees, len(table.buffers), (), defines)
    counters = Tensor.new((len(phases) + 1, LINE_BYTES // 4), "int32")
    arguments: list[Argument] = [counters, table.tensor(owners), constants.tensor(), sum(map(len, phases))]
    arguments += [len(owners), len(phases), awaited, *table.buffers]
    return Launch(source, "chain", arguments, (device.chain_groups * chain.GROUP,), (chain.GROUP,))
