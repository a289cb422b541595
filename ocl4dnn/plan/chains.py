"""Sorts a run of brief launches into phases, and writes the records from which one launch runs them all."""

import struct
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

import numpy as np

from ocl4dnn.ops.base import Launch, Op
from ocl4dnn.ops.chain import Callee
from ocl4dnn.ops.constant import Constant, Derived
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.plan.buffers import share_buffers

_RECORD_WORDS, _HEADER_WORDS = 128, 9
LINE_BYTES = 128
"""These are those of kernels/chain_table.h."""

Phases = Sequence[Sequence[Launch]]


class Link(NamedTuple):
    op: Op
    launch: Launch


def storages_of(launch: Launch) -> list[Storage]:
    return [item.storage for item in launch.arguments if isinstance(item, Tensor)]


def in_phases(links: Sequence[Link]) -> list[list[Launch]]:
    """Each launch as early as what it reads allows. Those of one op keep their order.

    No other order is needed, since each element of a storage is written by one op alone.
    """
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


class Table:
    """A record for each launch: its callee's number, the rest of a header, and its arguments."""

    def __init__(self, phases: Phases, seen_outside: Set[Storage], constants: Mapping[Constant, int]) -> None:
        """`constants` gives the number by which the chain finds each."""
        uses = [[item for launch in phase for item in storages_of(launch) if not item.constant] for phase in phases]
        groups = [[item] for item in dict.fromkeys(item for used in uses for item in used if item in seen_outside)]
        # Launches of one phase run together, and so share no buffer.
        groups += share_buffers([[item for item in used if item not in seen_outside] for used in uses])
        self.buffers = [Tensor(group[0], (), ()) for group in groups]
        self._places = {storage: index for index, group in enumerate(groups) for storage in group}
        self._constants = constants
        self._records: list[tuple[Callee, list[int]]] = []

    def add(self, launch: Launch, header: Sequence[int]) -> int:
        """Gives the word at which its record begins."""
        arguments: list[int] = []
        callee = Callee(launch.source, launch.kernel, tuple(self._arguments(launch, arguments)))
        self._records.append((callee, [*header, *arguments]))
        return (len(self._records) - 1) * _RECORD_WORDS

    @property
    def callees(self) -> list[Callee]:
        """They are sorted, so that sizes which use the same kernels in other places share a program."""
        return sorted({callee for callee, _ in self._records})

    def tensor(self, appendix: Sequence[int] = ()) -> Tensor:
        records, callees = np.zeros((len(self._records), _RECORD_WORDS), np.int32), self.callees
        for record, (callee, words) in zip(records, self._records, strict=True):
            record[: 1 + len(words)] = callees.index(callee), *words
        content = records.tobytes() + np.array(appendix, np.int32).tobytes()
        return Tensor.of(Derived((len(content) // 4,), np.frombuffer, (content, "int32"), "int32"))

    def _arguments(self, launch: Launch, words: list[int]) -> Iterator[str]:
        """Add each argument to the words of a record, and give the expression that reads it."""

        def stored(kind: str, word: int) -> str:
            words.append(word)
            return f"{kind}({len(words) - 1})"

        for item in launch.arguments:
            if isinstance(item, Tensor):
                if constant := item.storage.constant:
                    yield stored("CONSTANT", self._constants[constant])
                else:
                    yield stored("BUFFER", self._places[item.storage])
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
    return sum(sizes) <= _RECORD_WORDS - _HEADER_WORDS
