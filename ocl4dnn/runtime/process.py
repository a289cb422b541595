"""OpenCL belongs to the process that first used it. In a forked child the driver's threads are gone, and calls hang."""

import ctypes
import gc
import os
import threading
from collections.abc import Callable

from ocl4dnn.errors import Error

_owner: int | None = None


def claim_process() -> None:
    """Note that this process uses OpenCL, and refuse in a forked child of one that did."""
    global _owner
    if _owner is None:
        _owner = os.getpid()
    elif _owner != os.getpid():
        raise Error(
            "this process was forked after its parent had used OpenCL, which cannot work; "
            'start workers with multiprocessing.get_context("spawn")'
        )


def _keep_inherited_objects() -> None:
    """NVIDIA's driver crashes when a forked child releases anything, as Python does at the latest when it exits."""
    if _owner is not None:
        objects = gc.get_objects()
        ours = {kind for kind in set(map(type, objects)) if str(kind.__module__).startswith(("ocl4dnn.", "pyopencl"))}
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([item for item in objects if type(item) in ours]))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_inherited_objects)


class DeviceLock:
    """A re-entrant lock that a forked child is refused. It may have been held, by a thread that the child lacks."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    def __enter__(self) -> None:
        claim_process()
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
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
