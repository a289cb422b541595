"""Builds programs in further processes, since a CPU runtime compiles only one at a time in each.

The caller and the builders each take the next task that is free. They meet in a folder, because a pipe would stall
while PoCL compiles: PyOpenCL keeps the interpreter's lock meanwhile.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Generator, Mapping, Sequence
from typing import IO

from ocl4dnn.runtime import builder_script, cache
from ocl4dnn.runtime.drivers import listed_runtime
from ocl4dnn.runtime.internals import cl, loader_libraries
from ocl4dnn.runtime.threads import usable_cores

Task = tuple[str, str]
"""A program's text and build options."""

_PROGRAMS_PER_BUILDER = 3
_MOST_BUILDERS = 3
_PATIENCE_SECONDS = 10
_POLL_SECONDS = 0.002


def shared_out(tasks: Sequence[Task], device: cl.Device) -> Generator[tuple[int, bytes | None], None, None]:
    """Yields each task's index once: with the binary that a builder has made, or with None for the caller to build."""
    count = min(usable_cores() - 1, len(tasks) // _PROGRAMS_PER_BUILDER, _MOST_BUILDERS) if _is_python() else 0
    folder, builders, theirs = "", [], []
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            for _ in range(count):
                folder = folder or stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
                builders.append(stack.enter_context(_start(tasks, device, folder)))
                stack.callback(builders[-1].kill)
        for index in range(len(tasks)):
            if not builders or builder_script.claim(folder, index):
                yield index, None
            else:
                theirs.append(index)
        for index in theirs:
            yield index, _awaited(builder_script.result_path(folder, index), builders)


class Background:
    """A builder that puts programs into the cache while the caller goes on.

    It is detached, so that it ends its work even if the caller ends first, and is no child that `os.wait` could find.
    """

    def __init__(self, tasks: Mapping[str, Task], device: cl.Device) -> None:
        """The tasks are by their programs' keys."""
        self._lock = threading.Lock()
        self._pipe: int | None = None
        """The builder holds its other end for as long as it lives."""
        if _is_python() and usable_cores() > 1 and cache.is_writable():
            paths = [str(cache.path_of(key)) for key in tasks]
            with contextlib.suppress(OSError):
                self._pipe, far_end = os.pipe()
                os.set_blocking(self._pipe, False)
                with open(far_end, "wb") as stdout:
                    _start(list(tasks.values()), device, paths, stdout).wait()

    def is_running(self) -> bool:
        with self._lock:
            with contextlib.suppress(OSError):  # there is nothing to read yet
                if self._pipe is not None and not os.read(self._pipe, 1 << 16):
                    os.close(self._pipe)
                    self._pipe = None
            return self._pipe is not None


def _is_python() -> bool:
    """In a frozen program or an embedding server, the executable is that program."""
    return os.path.basename(sys.executable or "").lower().startswith("python") and not hasattr(sys, "frozen")


def _start(
    tasks: Sequence[Task], device: cl.Device, place: str | list[str], stdout: IO[bytes] | int = subprocess.DEVNULL
) -> "subprocess.Popen[bytes]":
    libraries = [library for library in (listed_runtime(), *loader_libraries()) if library]
    with tempfile.TemporaryFile() as file:
        pickle.dump((libraries, (device.name, device.driver_version, device.version), tasks, place), file)
        file.seek(0)
        command = [sys.executable, "-I", "-S", "-B", builder_script.__file__]
        return subprocess.Popen(command, stdin=file, stdout=stdout, stderr=subprocess.DEVNULL)


def _awaited(path: str, builders: "list[subprocess.Popen[bytes]]") -> bytes | None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not os.path.exists(path) and time.monotonic() < deadline and any(item.poll() is None for item in builders):
        time.sleep(_POLL_SECONDS)
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read() or None
    return None
