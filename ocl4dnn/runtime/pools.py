"""A thread pool that also serves threads which outlive the main one. Python's refuses all work from then on."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, TypeVar

Result = TypeVar("Result")


class ThreadPool(Executor):
    """Work that Python refuses is done at once, by the caller."""

    def __init__(self, count: int, name: str = "ocl4dnn") -> None:
        self._threads: Executor | None = None
        with contextlib.suppress(RuntimeError):  # even the import is refused
            from concurrent.futures import ThreadPoolExecutor

            self._threads = ThreadPoolExecutor(count, name)

    def submit(self, function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        try:
            if self._threads:
                return self._threads.submit(function, *arguments, **keywords)
        except RuntimeError as error:
            if "interpreter shutdown" not in str(error):
                raise
        future = Future[Result]()
        try:
            future.set_result(function(*arguments, **keywords))
        except Exception as error:
            future.set_exception(error)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if self._threads:
            self._threads.shutdown(wait, cancel_futures=cancel_futures)
