"""Turns a run of brief launches into one, with the table that kernels/chain.cl reads."""

import math
import struct
from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

import numpy as np

from ocl4dnn.ops import chain
from ocl4dnn.ops.base import Argument, Launch, Op
from ocl4dnn.ops.constant import Array, Constant, Derived
from ocl4dnn.ops.tensor import Storage, Tensor, ceil_div, round_up
from ocl4dnn.plan.buffers import share_buffers
from ocl4dnn.runtime.capabilities import Capabilities

_RECORD_WORDS = 128
_LINE = 128
_MOST_FETCHED_LINES = (8 << 20) // _LINE


class Link(NamedTuple):
    op: Op
    launch: Launch


class _Constants:
    """All of a chain's in one buffer, since a kernel can take only so many. Each begins on a cache line."""

    def __init__(self, phases: Sequence[Sequence[Launch]]) -> None:
        self.lines: dict[Constant, int] = {}
        self.bounds = [0]
        """The first line of each phase's, and the end."""
        for phase in phases:
            end = self.bounds[-1]
            for storage in (storage for launch in phase for storage in storages_of(launch)):
                if storage.constant and storage.constant not in self.lines:
                    self.lines[storage.constant], end = end, end + ceil_div(storage.nbytes, _LINE)
            self.bounds.append(end)

    def tensor(self) -> Tensor:
        size = (self.bounds[-1] + 1) * _LINE
        return Tensor.of(Derived((size,), _joined, (size, tuple(self.lines.values()), *self.lines), "uint8"))

    def share_ahead(self, phase: int, part: int, parts: int) -> tuple[int, int]:
        """The lines that one of a phase's launches fetches for the next phase."""
        first, end = (self.bounds[min(phase + step, len(self.bounds) - 1)] for step in (1, 2))
        count = min(end - first, _MOST_FETCHED_LINES)
        return first + count * part // parts, first + count * (part + 1) // parts


def _joined(size: int, lines: tuple[int, ...], *arrays: Array) -> Array:
    joined = np.zeros(size, np.uint8)
    for line, array in zip(lines, arrays, strict=True):
        joined[line * _LINE :][: array.nbytes] = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    return joined


def storages_of(launch: Launch) -> list[Storage]:
    return [item.storage for item in launch.arguments if isinstance(item, Tensor)]


def in_phases(links: Sequence[Link]) -> list[list[Launch]]:
    """Each launch as early as what it reads allows. Those of one op keep their order."""
    phases: list[list[Launch]] = []
    ready: dict[Storage, int] = {}
    previous, phase = None, 0
    for op, launch in links:
        phase = phase + 1 if op is previous else max((ready.get(tensor.storage, 0) for tensor in op.inputs), default=0)
        phases += [[]] if phase == len(phases) else []
        phases[phase].append(launch)
        ready |= {tensor.storage: max(phase + 1, ready.get(tensor.storage, 0)) for tensor in op.outputs}
        previous = op
    return phases


def chain_of(links: Sequence[Link], seen_outside: Set[Storage], local_bytes: int, device: Capabilities) -> Launch:
    """One launch with the effect of all. The caller fills its first argument with zeros once, and keeps it."""
    phases = in_phases(links)
    constants, (buffers, places) = _Constants(phases), _buffers(phases, seen_outside)
    callees: dict[chain.Callee, int] = {}
    records, owners, awaited = np.zeros((len(links), _RECORD_WORDS), np.int32), list[int](), 0
    rows = iter(range(len(links)))
    for number, phase in enumerate(phases):
        began = len(owners)
        for part, launch in enumerate(phase):
            words: list[int] = []
            callee = chain.Callee(launch.source, launch.kernel, tuple(_arguments(launch, words, constants, places)))
            groups = math.prod(launch.grid) // chain.GROUP
            tasks, row = ceil_div(groups, ceil_div(groups, device.chain_groups)), next(rows)
            record = [callees.setdefault(callee, len(callees)), number, awaited, len(owners)]
            record += [groups, launch.grid[0] // chain.GROUP, tasks, *constants.share_ahead(number, part, len(phase))]
            records[row, : len(record) + len(words)] = record + words
            owners += [row * _RECORD_WORDS] * tasks
        awaited = len(owners) - began
    counters = Tensor.new((len(phases) + 1, _LINE // 4), "int32")
    content = records.tobytes() + np.array(owners, np.int32).tobytes()
    table = Tensor.of(Derived((len(content) // 4,), np.frombuffer, (content, "int32"), "int32"))
    source = chain.program(list(callees), len(buffers), round_up(local_bytes + 4 * _LINE, 1024), device)
    arguments: list[Argument] = [
        counters,
        table,
        constants.tensor(),
        len(links),
        len(owners),
        len(phases),
        awaited,
        *buffers,
    ]
    return Launch(source, "chain", arguments, (device.chain_groups * chain.GROUP,), (chain.GROUP,))


def _buffers(phases: Sequence[Sequence[Launch]], seen_outside: Set[Storage]) -> tuple[list[Tensor], dict[Storage, int]]:
    """The chain's, and which of them holds each storage. Launches of one phase run together, and so share none."""
    uses = [[item for launch in phase for item in storages_of(launch) if not item.constant] for phase in phases]
    groups = [[item] for item in dict.fromkeys(item for used in uses for item in used if item in seen_outside)]
    groups += share_buffers([[item for item in used if item not in seen_outside] for used in uses])
    places = {storage: index for index, group in enumerate(groups) for storage in group}
    return [Tensor(group[0], (), ()) for group in groups], places


def _arguments(launch: Launch, words: list[int], constants: _Constants, places: dict[Storage, int]) -> Iterator[str]:
    """Add each argument to the words of a record, and give the expression that reads it."""

    def stored(kind: str, word: int) -> str:
        words.append(word)
        return f"{kind}({len(words) - 1})"

    for item in launch.arguments:
        if isinstance(item, Tensor):
            constant = item.storage.constant
            yield stored("CONSTANT", constants.lines[constant]) if constant else stored("BUFFER", places[item.storage])
            yield stored("INT", item.offset)
        elif isinstance(item, tuple):
            yield f"(int{len(item)})({', '.join(stored('INT', value) for value in item)})"
        elif isinstance(item, float):
            yield stored("FLOAT", *struct.unpack("i", struct.pack("f", item)))
        else:
            yield stored("INT", item)


def fits_record(launch: Launch) -> bool:
    sizes = (
        2 if isinstance(item, Tensor) else len(item) if isinstance(item, tuple) else 1 for item in launch.arguments
    )
    return sum(sizes) <= _RECORD_WORDS - 9
