"""Computes, on demand, the blobs that a fused forward pass never stored."""

import functools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence

from ocl4dnn.engine.stream import Stream
from ocl4dnn.errors import Error
from ocl4dnn.executor.segment import Plan
from ocl4dnn.executor.wiring import Value
from ocl4dnn.model import quoted
from ocl4dnn.runtime.memory import Array, Buffer, Growing, download

_MOST_SINGLY = 2
"""So many blobs of one pass are computed one by one. Whoever reads more probably reads them all."""


class Replay:
    """What one segment last ran on. No op overwrites the buffers that it read, and its plan keeps its weights."""

    def __init__(self, values: Sequence[Value], stream: Stream) -> None:
        self._values = values
        self._stream = stream
        self._memory: defaultdict[Value, Growing] = defaultdict(functools.partial(Growing, stream.device))
        self._asked: list[Value] = []
        self.forget()

    @property
    def is_unread(self) -> bool:
        """Whether the last pass succeeded, and none of these values has been asked for since."""
        return self._plan is not None and not self._asked

    def habits(self) -> list[Value]:
        """Values that were read after both of the last two passes, as features are, and that a pass could store."""
        if self._asked and self._plan and self._asked == self._asked_before and len(self._asked) <= _MOST_SINGLY:
            return [value for value in self._asked if self._plan.keeps_apart(value)]
        return []

    def forget(self) -> None:
        self._asked_before, self._asked = self._asked, []
        self.record(None, [])

    def record(self, plan: Plan | None, sources: list[Buffer]) -> None:
        self._plan, self._sources = plan, sources
        self._results: dict[Value, Buffer] = {}

    def fetcher(self, value: Value) -> Callable[[Array], None]:
        return functools.partial(self._fetch, value)

    def _fetch(self, value: Value, array: Array) -> None:
        stream = self._stream
        with stream.lock, stream.device.explained():
            if self._plan is None:
                raise Error(f"blob {quoted(value.name)} has no values, because the last forward pass failed")
            if value not in self._results:
                self._asked.append(value)
                values = (value,) if len(self._asked) <= _MOST_SINGLY else tuple(self._values)
                routine, shapes = self._plan.replay(values), self._plan.shapes
                results = {item: self._memory[item].reserve(4 * math.prod(shapes[item])) for item in values}
                routine.launch(stream, [*self._sources, *results.values()])
                self._results |= results
            download(stream.queue, array, self._results[value])
