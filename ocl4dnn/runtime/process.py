"""The process is the caller's: drivers may not keep its signals, nor hang its forked children.

OpenCL belongs to the process that first used it. In a forked child the driver's threads are gone, and calls hang.
"""

import contextlib
import ctypes
import functools
import os
import signal
import threading
from collections.abc import Callable, Iterator

from ocl4dnn.errors import Error
from ocl4dnn.runtime.internals import never_release_objects

_is_claimed = _is_refused = False
_Action = ctypes.c_void_p * 32  # room for any system's `struct sigaction`, which begins with the handler


def claim_process() -> None:
    """Note that this process uses OpenCL, and refuse in a forked child of one that did."""
    global _is_claimed
    _is_claimed = True
    if _is_refused:
        raise Error(
            "this process was forked after its parent had used OpenCL, which cannot work; "
            'start workers with multiprocessing.get_context("spawn")'
        )


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def _keep_child_from_driver() -> None:
    """NVIDIA's driver crashes when a forked child releases anything. Intel's waits at exit for the parent's kernels."""
    global _is_refused
    if not _is_claimed:
        return
    _is_refused = True
    never_release_objects()
    # Exit handlers run in reverse. So Python ends as usual, C's streams are flushed, and no library is unloaded.
    if hasattr(_libc(), "on_exit"):
        _libc().on_exit(_libc()._exit, None)
        _libc()["__cxa_atexit"](_libc().fflush, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_child_from_driver)


@contextlib.contextmanager
def keeping_signal_handlers() -> Iterator[None]:
    """Undo what a driver does to the signals meanwhile. Compilers made from LLVM take SIGTERM, SIGUSR1 and more.

    `signal.signal` cannot do it: it works only in the main thread, and does not know the handlers of C code.
    """
    before = {number: _action(number) for number in range(1, 32)} if os.name == "posix" else {}
    try:
        yield
    finally:
        for number, action in before.items():
            handler = _action(number)[0]
            # PoCL relies on its own handler to survive a kernel's division by zero.
            is_spare = number == signal.SIGFPE and not action[0]
            if handler != action[0] and not is_spare and not _is_pythons(handler):
                _libc().sigaction(number, action, None)


def _action(number: int) -> "ctypes.Array[ctypes.c_void_p]":
    action = _Action()
    _libc().sigaction(number, None, action)
    return action


def _is_pythons(handler: int | None) -> bool:
    """Whether Python code can have set this handler, as another thread may do while a driver starts."""
    in_python = ctypes.cast(ctypes.pythonapi.Py_IncRef, ctypes.c_void_p).value
    return (handler or 0) <= signal.SIG_IGN or _library_at(handler) == _library_at(in_python)


@functools.cache  # it searches all of a library's symbols, and a driver gives a dozen signals one handler
def _library_at(address: int | None) -> int | None:
    found = (ctypes.c_void_p * 4)()  # `Dl_info`, whose second field is the library's base
    _libc().dladdr(ctypes.c_void_p(address), found)
    base: int | None = found[1]
    return base


class DeviceLock:
    """A re-entrant lock that a forked child is refused. It may have been held, by a thread that the child lacks."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        if _is_refused or not _is_claimed:
            claim_process()
        self._lock.acquire()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()


class InFlight:
    """Holds host memory that enqueued kernels use, and before letting go of it calls `wait`, if that is set.

    A driver keeps a buffer for as long as its commands need it, but cannot keep the array that the buffer lies in.
    """

    def __init__(self, memory: object) -> None:
        self.wait: Callable[[], object] | None = None
        self._memory, self._process = memory, os.getpid()

    def __del__(self, this_process: Callable[[], int] = os.getpid) -> None:  # modules may be gone by now
        if self.wait and self._process == this_process():
            self.wait()
