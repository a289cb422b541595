"""The limit on the cores that CPU devices use. The runtimes read it when they start, so it holds for the process."""

import contextlib
import os
from collections.abc import Iterator

from ocl4dnn.errors import Error

_RUNTIMES_VARIABLES = ("DPCPP_CPU_NUM_CUS", "POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT", "LP_NUM_THREADS")
_asked: int | None = None
_have_started = False


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, _limit() or cores)


def _limit() -> int | None:
    text = os.environ.get("OCL4DNN_THREADS", "").strip()
    if text and not _asked and not (text.isdecimal() and int(text)):
        raise Error(f"OCL4DNN_THREADS must be a whole number of 1 or more, not {text!r:.80}")
    return _asked or (int(text) if text else None)


def limit_threads(count: int) -> None:
    """It goes before `OCL4DNN_THREADS`."""
    global _asked
    if not hasattr(count, "__index__") or count < 1:
        raise Error(f"threads must be a whole number of 1 or more, not {count!r:.80}")
    before, asked_before, _asked = usable_cores(), _asked, int(count)
    if _have_started and usable_cores() != before:
        _asked = asked_before
        raise Error(
            f"threads={count} comes too late: OpenCL has started in this process, on {before} core(s); "
            "give it to the first net, or set OCL4DNN_THREADS"
        )


@contextlib.contextmanager
def starting_runtimes() -> Iterator[None]:
    """The runtimes' own variables hold the limit meanwhile. They do not stay, since child processes may have others."""
    global _have_started
    limits = dict.fromkeys(_RUNTIMES_VARIABLES if _limit() else (), str(usable_cores()))
    before = {name: os.environ[name] for name in limits if name in os.environ}
    os.environ.update(limits)
    _have_started = True
    try:
        yield
    finally:
        for name in limits:
            del os.environ[name]
        os.environ.update(before)
