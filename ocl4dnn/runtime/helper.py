"""A second thread for work that can be done ahead, and that the caller does anyway if it is left undone."""

import contextlib
import functools
import threading
from collections.abc import Callable
from queue import SimpleQueue


class Helper:
    """It works and keeps its results until the end of a `with` block. Jobs that have not begun by then are dropped."""

    def __init__(self) -> None:
        self._jobs = SimpleQueue[Callable[[], object]]()
        self._results: list[object] = []
        self._thread: threading.Thread | None = None
        self._is_over = False

    def __enter__(self) -> "Helper":
        return self

    def do(self, function: Callable[..., object], *arguments: object) -> None:
        self._jobs.put(functools.partial(function, *arguments))
        if not self._thread:
            self._thread = threading.Thread(target=self._work, name="ocl4dnn", daemon=True)
            with contextlib.suppress(RuntimeError):  # no thread can be started
                self._thread.start()

    def _work(self) -> None:
        while not self._is_over:
            with contextlib.suppress(Exception):  # the caller meets it again, where it can be explained
                self._results.append(self._jobs.get()())

    def __exit__(self, *_: object) -> None:
        self._is_over = True
        if (thread := self._thread) and thread.ident:
            self._jobs.put(object)  # which ends its wait
            thread.join()
        self._results.clear()
