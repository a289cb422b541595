"""Builds programs in further processes, since a CPU runtime compiles only one at a time in each.

The builders work through the list from its end and leave their results in the disk cache, where the caller finds them
as it works from the start. Nobody waits for a builder, so one that fails or is slow costs nothing.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence

from ocl4dnn.runtime.source import Source
from ocl4dnn.runtime.threads import usable_cores

_PROGRAMS_PER_BUILDER = 6
"""A builder needs as long to start as three programs take."""
_MOST_BUILDERS = 3
_START = "import sys; sys.path[:] = sys.argv[1:]; from ocl4dnn.runtime.builders import serve; serve()"


@contextlib.contextmanager
def building_elsewhere(sources: Sequence[Source], fingerprint: str) -> Iterator[int]:
    """Runs builders for the device of this fingerprint while the context lasts, and gives their number."""
    # In a frozen program or an embedding server, the executable is that program.
    is_python = os.path.basename(sys.executable or "").lower().startswith("python") and not hasattr(sys, "frozen")
    count = min(usable_cores() - 1, len(sources) // _PROGRAMS_PER_BUILDER, _MOST_BUILDERS) if is_python else 0
    builders = []
    try:
        with contextlib.suppress(OSError):
            for index in range(count):
                builders.append(_start(sources[-1 - index :: -count], fingerprint))
        yield len(builders)
    finally:
        for builder in builders:
            builder.kill()
            builder.wait()


def _start(sources: Sequence[Source], fingerprint: str) -> "subprocess.Popen[bytes]":
    with tempfile.TemporaryFile() as task:
        pickle.dump((sources, fingerprint), task)
        task.seek(0)
        command = [sys.executable, "-I", "-B", "-c", _START, *map(str, sys.path)]
        return subprocess.Popen(command, stdin=task, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def serve() -> None:
    """Does a builder's work."""
    from ocl4dnn.runtime.device import Device, is_gpu
    from ocl4dnn.runtime.discovery import list_devices

    sources, fingerprint = pickle.load(sys.stdin.buffer)
    devices = (Device(handle) for handle in list_devices() if handle.name.strip() in fingerprint and not is_gpu(handle))
    programs = next(device for device in devices if device.fingerprint == fingerprint).programs
    for source in sources:
        programs.get(source)
