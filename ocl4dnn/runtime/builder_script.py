"""A builder's process. It imports neither this package nor PyOpenCL, which would take as long as two builds.

It reads libraries, a device's names, tasks and a folder. It leaves each binary there, or an empty file for a refusal.
Given a path in the cache for each task instead, it detaches itself and builds them all.
"""

import contextlib
import ctypes
import os
import pickle
import sys
from collections.abc import Callable, Iterator, Sequence
from ctypes import byref, c_char_p, c_size_t, c_uint, c_uint64, c_void_p

_CPU = c_uint64(2)
_NAME, _DRIVER_VERSION, _VERSION = 0x102B, 0x102D, 0x102F
_BINARY_SIZES, _BINARIES = 0x1165, 0x1166
_MOST_LISTED = 64
_MOST_DETACHED_SECONDS = 120


def claim(folder: str, index: int) -> bool:
    """Whether this process is the first to ask for the task."""
    try:
        os.mkdir(os.path.join(folder, str(index)))
    except OSError:
        return False
    return True


def result_path(folder: str, index: int) -> str:
    return os.path.join(folder, str(index), "binary")


def _listed(function: "ctypes._NamedFuncPointer", *arguments: object) -> list[c_void_p]:
    found, count = (c_void_p * _MOST_LISTED)(), c_uint()
    function(*arguments, _MOST_LISTED, found, byref(count))
    return [c_void_p(address) for address in found[: count.value]]


def _text(api: ctypes.CDLL, device: c_void_p, question: int) -> str:
    answer = ctypes.create_string_buffer(1024)
    api.clGetDeviceInfo(device, question, c_size_t(len(answer)), answer, None)
    return answer.value.decode()


def _devices(libraries: Sequence[str], names: tuple[str, str, str]) -> Iterator[tuple[ctypes.CDLL, c_void_p]]:
    for library in libraries:
        with contextlib.suppress(OSError, AttributeError):
            api = ctypes.CDLL(library)
            for platform in _listed(api.clGetPlatformIDs):
                for device in _listed(api.clGetDeviceIDs, platform, _CPU):
                    if tuple(_text(api, device, question) for question in (_NAME, _DRIVER_VERSION, _VERSION)) == names:
                        yield api, device


def _build(api: ctypes.CDLL, context: c_void_p, text: str, options: str) -> bytes:
    program = c_void_p(api.clCreateProgramWithSource(context, 1, byref(c_char_p(text.encode())), None, None))
    size = c_size_t()
    if api.clBuildProgram(program, 0, None, options.encode(), None, None):
        return b""
    api.clGetProgramInfo(program, _BINARY_SIZES, c_size_t(ctypes.sizeof(size)), byref(size), None)
    binary = ctypes.create_string_buffer(size.value)
    places = (c_void_p * 1)(ctypes.addressof(binary))
    failure = api.clGetProgramInfo(program, _BINARIES, c_size_t(ctypes.sizeof(places)), places, None)
    return b"" if failure else binary.raw


def _write(path: str, content: bytes) -> None:
    with open(f"{path}.{os.getpid()}.draft", "wb") as file:
        file.write(content)
    os.replace(file.name, path)


def _builder(libraries: Sequence[str], names: tuple[str, str, str]) -> Callable[[str, str], bytes]:
    api, device = next(_devices(libraries, names))
    api.clCreateContext.restype = api.clCreateProgramWithSource.restype = c_void_p
    context = c_void_p(api.clCreateContext(None, 1, byref(device), None, None, None))
    return lambda text, options: _build(api, context, text, options)


def _serve() -> None:
    libraries, names, tasks, place = pickle.load(sys.stdin.buffer)
    if isinstance(place, str):
        build = _builder(libraries, names)
        for index, task in enumerate(tasks):
            if claim(place, index):
                _write(result_path(place, index), build(*task))
    elif not os.fork():
        import hashlib
        import signal

        os.setsid()
        signal.alarm(_MOST_DETACHED_SECONDS)
        build = _builder(libraries, names)
        for task, path in zip(tasks, place, strict=True):
            if binary := build(*task):
                _write(path, hashlib.sha256(binary).digest() + binary)  # as cache.py does


if __name__ == "__main__":
    _serve()
