"""Lets a forward pass leave its values for a backward pass, in a loop that alternates between the two."""

import weakref
from dataclasses import dataclass, field

from ocl4dnn.engine.compiled import CompiledOps
from ocl4dnn.engine.stream import Stream
from ocl4dnn.executor.plan import Plan
from ocl4dnn.executor.wiring import Value
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.runtime.memory import Buffer, Growing

_MOST_READERS = 4


@dataclass
class _Leaving:
    """A forward plan's kernels as they are, with buffers for their results that nothing else uses."""

    compiled: CompiledOps
    storages: list[Storage]
    homes: dict[Value, Tensor]
    readers: dict[tuple[Plan, tuple[str, ...]], tuple[CompiledOps, list[Storage]]] = field(default_factory=dict)
    """Backward plans that read them, each with the storages that it takes."""


class Activations:
    """Holds the values of one forward segment. `leave` is a detour for it, and `read` one for the way back."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._slots: list[Growing] = []
        self._forms: weakref.WeakKeyDictionary[CompiledOps, _Leaving] = weakref.WeakKeyDictionary()

    def leave(self, plan: Plan, watched: tuple[str, ...]) -> tuple[CompiledOps, list[Buffer]]:
        if not self._slots:
            self._stream.release()  # the backward pass that computed them again has left room for them there too
        if (plain := plan.compiled(watched)) not in self._forms:
            homes = {value: plain.homes.get(own.storage, own) for value, own in plan.values.items() if own.is_whole}
            compiled, storages = plain.exposing(home.storage for home in homes.values())
            exposed = set(storages)
            homes = {value: home for value, home in homes.items() if home.storage in exposed}
            self._forms[plain] = _Leaving(compiled, storages, homes)
        self._last = last = self._forms[plain]
        self._slots += [Growing(self._stream.device) for _ in last.storages[len(self._slots) :]]
        self._buffers = {
            item: slot.reserve(item.nbytes) for item, slot in zip(last.storages, self._slots, strict=False)
        }
        return last.compiled, list(self._buffers.values())

    def read(self, plan: Plan, watched: tuple[str, ...]) -> tuple[CompiledOps, list[Buffer]]:
        homes, readers = self._last.homes, self._last.readers
        if (plan, watched) not in readers:
            known = {own.storage: homes[value] for value, own in plan.values.items() if value in homes}
            if len(readers) >= _MOST_READERS:
                del readers[next(iter(readers))]
            storages = list(dict.fromkeys(home.storage for home in known.values()))
            readers[plan, watched] = plan.compile(watched, known=known), storages
        compiled, storages = readers[plan, watched]
        return compiled, [self._buffers[storage] for storage in storages]
