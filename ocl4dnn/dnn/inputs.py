"""Remembers which thread set each input, since `setInput` and `forward` are two calls and others may come between."""

import threading
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ocl4dnn.ops.constant import Array

if TYPE_CHECKING:
    from ocl4dnn.executor.executor import Executor


@dataclass(eq=False)
class _Given:
    """One call of `setInput`."""

    thread: threading.Thread
    saved: Array | None = None
    """A copy of the values, made when others took their place in the blob."""
    answered: set[Hashable] = field(default_factory=set)
    """The requests that its own thread has run on it."""


class Inputs:
    """Whoever calls it holds the executor's stream."""

    def __init__(self, executor: "Executor") -> None:
        self._executor = executor
        self._own = threading.local()
        self._latest: dict[str, _Given] = {}
        self._present: dict[str, _Given] = {}

    def set(self, name: str, values: Array) -> None:
        given, replaced = _Given(threading.current_thread()), self._present.get(name)
        if replaced and replaced.thread is not given.thread and replaced.thread.is_alive():
            self._save(name)
        self._executor.set_input(name, values)
        self._latest[name] = self._present[name] = vars(self._own)[name] = given

    def restore(self, request: Hashable) -> None:
        """Give this thread its own inputs. One that has none, or asks the same again, is being fed by another."""
        for name, latest in self._latest.items():
            given = own = vars(self._own).get(name)
            if own is None or (request in own.answered and not latest.answered):
                given = latest
            else:
                own.answered.add(request)
            if given is not self._present[name]:
                assert given
                self._save(name)
                self._executor.set_input(name, given.saved)
                self._present[name] = given

    def _save(self, name: str) -> None:
        if (present := self._present[name]).saved is None:
            present.saved = self._executor.store.data(name).copy()
