"""Builds programs in further processes, since a CPU runtime compiles only one at a time in each.

The builders work through the list from its end and the caller from its start. Whatever a builder fails at, or is too
slow with, falls back to the caller.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import pyopencl as cl

from ocl4dnn.runtime.drivers import listed_runtime
from ocl4dnn.runtime.internals import loader_libraries
from ocl4dnn.runtime.threads import usable_cores

Task = tuple[str, str]
"""A program's text and build options."""

_SCRIPT = os.path.join(os.path.dirname(__file__), "builder_script.py")
_PROGRAMS_PER_BUILDER = 3
_MOST_BUILDERS = 3
_PATIENCE_SECONDS = 3


def shared_out(tasks: Sequence[Task], device: cl.Device) -> Generator[tuple[int, bytes | None], None, None]:
    """Yields each task's index once: with the binary that a builder has made, or with None for the caller to build."""
    # In a frozen program or an embedding server, the executable is that program.
    is_python = os.path.basename(sys.executable or "").lower().startswith("python") and not hasattr(sys, "frozen")
    count = min(usable_cores() - 1, len(tasks) // _PROGRAMS_PER_BUILDER, _MOST_BUILDERS) if is_python else 0
    promised: dict[int, Future[bytes | None]] = {}
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, RuntimeError):  # no process, or no thread, can be started
            for number in range(count):
                share = range(len(tasks) - 1 - number, -1, -count)
                builder = stack.enter_context(_start([tasks[index] for index in share], device))
                reader = stack.enter_context(ThreadPoolExecutor(1))
                stack.callback(builder.kill)
                reader.submit(_receive, builder.stdout)  # until it is ready, it has begun none of its share
                promised |= {index: reader.submit(_receive, builder.stdout) for index in share}
        begun = []
        for index in range(len(tasks)):
            if index not in promised or promised[index].cancel():
                yield index, None
            else:
                begun.append(index)
        for index in reversed(begun):
            yield index, promised[index].result() if wait([promised[index]], _PATIENCE_SECONDS).done else None


def _start(tasks: Sequence[Task], device: cl.Device) -> "subprocess.Popen[bytes]":
    libraries = [library for library in (listed_runtime(), *loader_libraries()) if library]
    with tempfile.TemporaryFile() as file:
        pickle.dump((libraries, (device.name, device.driver_version, device.version), tasks), file)
        file.seek(0)
        command = [sys.executable, "-I", "-S", "-B", _SCRIPT]
        return subprocess.Popen(command, stdin=file, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def _receive(results: Any) -> bytes | None:
    try:
        binary: bytes | None = pickle.load(results)
    except (EOFError, pickle.UnpicklingError):  # the builder has ended
        return None
    return binary
