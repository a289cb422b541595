"""Computes, when someone asks for them, the blobs that a forward pass did not store."""

import functools
import weakref
from collections.abc import Callable, Iterable

from ocl4dnn.engine.stream import Stream
from ocl4dnn.errors import Error
from ocl4dnn.executor.blobs import BlobMemory
from ocl4dnn.executor.plan import Plan
from ocl4dnn.model import quoted
from ocl4dnn.runtime.memory import Buffer

_MOST_SINGLY = 2
"""So many blobs of one pass are computed one by one. Whoever reads more probably reads them all."""


def refuse(memory: BlobMemory) -> None:
    raise Error(f"blob {quoted(memory.name)} has no values, because the last forward pass failed")


class Recompute:
    """Keeps what a segment last ran on: its plan, which holds the weights as they were, and its sources' buffers.

    A source is copied only once it is about to change.
    """

    def __init__(self, inner: Iterable[BlobMemory], stream: Stream) -> None:
        self._inner = weakref.WeakValueDictionary({memory.name: memory for memory in inner})  # they refer to this
        self._stream = stream
        self._copies: dict[str, BlobMemory] = {}
        self.reader: Callable[[BlobMemory, Buffer], None] = functools.partial(_detach, weakref.ref(self))
        """The entry for a source's `readers`."""
        self.record(None, [])

    def record(self, plan: Plan | None, sources: list[Buffer]) -> None:
        self.plan, self.sources, self._asked = plan, sources, 0

    def copy_of(self, source: BlobMemory, nbytes: int) -> Buffer:
        if source.name not in self._copies:
            self._copies[source.name] = BlobMemory(f"{source.name}\0kept", self._stream)
        return source.copy_to(self._copies[source.name], nbytes)

    def kept(self, source: BlobMemory) -> BlobMemory | None:
        """The copy of a source that the last pass now counts on, if one was made."""
        copy = self._copies.get(source.name)
        return copy if copy and any(map(copy.has_buffer, self.sources)) else None

    def __call__(self, memory: BlobMemory) -> None:
        plan = self.plan
        if plan is None:
            return refuse(memory)
        self._asked += 1
        waiting = [memory] if self._asked <= _MOST_SINGLY else [m for m in self._inner.values() if m.pending is self]
        compiled = plan.compiled(tuple(item.name for item in waiting), only_watched=True)
        try:
            results = [item.to_write(plan.size(item.name)) for item in waiting]
            compiled.launch(self._stream, self.sources + results, paced=True)
        except BaseException:
            for item in waiting:
                item.pending = self
            raise
        finally:
            self._stream.wait()
        return None


def _detach(reference: "weakref.ref[Recompute]", source: BlobMemory, buffer: Buffer) -> None:
    if (recompute := reference()) and recompute.plan:
        for index, (_, nbytes) in enumerate(recompute.plan.source_sizes):
            if recompute.sources[index] is buffer:
                recompute.sources[index] = recompute.copy_of(source, nbytes)
