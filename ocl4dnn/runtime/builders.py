"""Builds programs in further processes, since a CPU runtime compiles only one at a time in each.

The caller and the builders each take the next task that is free. They meet in a folder, because a pipe would stall
while PoCL compiles: PyOpenCL keeps the interpreter's lock meanwhile.
"""

import atexit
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
    """One builder that works while the caller goes on. What it makes goes into the cache and into `binaries`."""

    def __init__(self, tasks: Mapping[str, Task], device: cl.Device, binaries: dict[str, bytes]) -> None:
        """Both are by the programs' keys."""
        self._keys, self._binaries = list(tasks), binaries
        self._owner, self._lock = os.getpid(), threading.Lock()
        self._builder: subprocess.Popen[bytes] | None = None
        if _is_python() and usable_cores() > 1:
            with contextlib.suppress(OSError):
                self._results = tempfile.TemporaryFile()  # noqa: SIM115
                self._builder = _start(list(tasks.values()), device, "", self._results)
                atexit.register(self._finish)

    def is_running(self) -> bool:
        with self._lock:
            if self._builder and self._builder.poll() is not None:
                self._builder = None
                atexit.unregister(self._finish)
                self._collect()
            return bool(self._builder)

    def _collect(self) -> None:
        with self._results as file, contextlib.suppress(EOFError, pickle.UnpicklingError):  # it may have been killed
            file.seek(0)
            for key in self._keys:
                if binary := pickle.load(file):
                    self._binaries[key] = binary
                    cache.store_binary(key, binary)

    def _finish(self) -> None:
        """A program that always ends sooner than the builder would otherwise start it again in every run."""
        if (builder := self._builder) and self._owner == os.getpid():
            with contextlib.suppress(subprocess.TimeoutExpired, KeyboardInterrupt):
                builder.wait(_PATIENCE_SECONDS)
            builder.kill()
            builder.wait()
            self.is_running()


def _is_python() -> bool:
    """In a frozen program or an embedding server, the executable is that program."""
    return os.path.basename(sys.executable or "").lower().startswith("python") and not hasattr(sys, "frozen")


def _start(
    tasks: Sequence[Task], device: cl.Device, folder: str, results: IO[bytes] | int = subprocess.DEVNULL
) -> "subprocess.Popen[bytes]":
    libraries = [library for library in (listed_runtime(), *loader_libraries()) if library]
    with tempfile.TemporaryFile() as file:
        pickle.dump((libraries, (device.name, device.driver_version, device.version), tasks, folder), file)
        file.seek(0)
        command = [sys.executable, "-I", "-S", "-B", builder_script.__file__]
        return subprocess.Popen(command, stdin=file, stdout=results, stderr=subprocess.DEVNULL)


def _awaited(path: str, builders: "list[subprocess.Popen[bytes]]") -> bytes | None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not os.path.exists(path) and time.monotonic() < deadline and any(item.poll() is None for item in builders):
        time.sleep(_POLL_SECONDS)
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return file.read() or None
    return None
