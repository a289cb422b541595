"""Device buffers, and the host arrays that mirror them."""

import ctypes
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ocl4dnn.errors import OutOfMemory
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import cl, start_transfer
from ocl4dnn.runtime.process import InFlight

Array = NDArray[Any]

_PAGE = 4096
_LEAST_BYTES = 64  # OpenCL has no empty buffer
_FLAGS = cl.mem_flags
_serials = itertools.count()


class Buffer(cl.Buffer):
    """A buffer with a number that is never reused, so that a kernel can tell whether it is still bound to it."""

    serial: int
    in_flight: InFlight | None = None


class _Pointer(getattr(cl, "SVM", object)):  # type: ignore[misc]
    """An address that stands in for a `Buffer`. It owns nothing, so it may outlive the memory.

    A PyOpenCL for OpenCL 1.2, as on macOS, lacks the base class, and then no device takes pointers.
    """

    serial: int


@functools.lru_cache(64)
def _pointer(address: int) -> _Pointer:
    pointer = _Pointer(ctypes.c_char.from_address(address))
    pointer.serial = next(_serials)
    return pointer


def format_bytes(count: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if count < 1000:
            return f"{count:.3g} {unit}"
        count /= 1000
    return f"{count:.3g} TB"


def _new_buffer(device: Device, flags: int, nbytes: int, host: Any = None) -> Buffer:
    if nbytes > device.handle.max_mem_alloc_size:
        raise OutOfMemory(
            f"a buffer of {format_bytes(nbytes)} is needed, but the memory of {device.name} allows at most "
            f"{format_bytes(device.handle.max_mem_alloc_size)} in one; try a smaller batch or input"
        )
    buffer = Buffer(device.context, flags, nbytes, host)
    buffer.serial = next(_serials)
    return buffer


def allocate(device: Device, nbytes: int) -> Buffer:
    eagerly = _FLAGS.ALLOC_HOST_PTR if device.allocates_late else 0
    return _new_buffer(device, _FLAGS.READ_WRITE | eagerly, max(nbytes, _LEAST_BYTES))


def zeroed(device: Device, nbytes: int) -> Buffer:
    return _new_buffer(device, _FLAGS.READ_WRITE | _FLAGS.COPY_HOST_PTR, nbytes, np.zeros(nbytes, np.uint8))


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float32, make: Any = np.empty) -> Array:
    """An array that starts on a page, which a device that shares the host's memory can use as it is."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw: Array = make(nbytes + _PAGE, np.uint8)
    return np.ndarray(shape, dtype, raw, -(writable_address(raw) or 0) % _PAGE)


def freeze(device: Device, array: Array, *, may_keep: bool = False) -> Buffer:
    """A read-only buffer of the array's values. With `may_keep`, nobody will change the array."""
    if not array.size:
        return allocate(device, 0)
    array = np.ascontiguousarray(array)
    in_place = may_keep and device.shares_memory and array.ctypes.data % _PAGE == 0 and array.flags.writeable
    source = _FLAGS.USE_HOST_PTR if in_place else _FLAGS.COPY_HOST_PTR
    return _new_buffer(device, _FLAGS.READ_ONLY | source, array.nbytes, array)


def writable_address(array: Any) -> int | None:
    """Where the array begins, if it is dense and writable. `array.ctypes` takes three times as long."""
    try:
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except (TypeError, ValueError):
        return None


def borrow(device: Device, array: Array, *, writable: bool) -> tuple[Any, int]:
    """A buffer or pointer over a contiguous array's own memory, and the element at which the array starts in it.

    Runtimes copy memory that is not aligned, so the buffer begins at the aligned address just before the array.
    The caller keeps the array alive.
    """
    address = writable_address(array) or array.ctypes.data
    lead = address % min(device.alignment, _PAGE)
    if device.takes_pointers:
        return _pointer(address - lead), lead // array.itemsize
    nbytes = lead + array.nbytes
    region = (ctypes.c_char * nbytes).from_address(address - lead)
    access = _FLAGS.READ_WRITE if writable else _FLAGS.READ_ONLY
    return _new_buffer(device, access | _FLAGS.USE_HOST_PTR, nbytes, region), lead // array.itemsize


class Growing:
    """A device buffer that is replaced, without its content, when more room is needed."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._buffer: Buffer | None = None
        self.nbytes = 0

    def reserve(self, nbytes: int) -> Buffer:
        if self._buffer is None or nbytes > self.nbytes:
            self.release()  # first, so that the old and the new never exist together
            self._buffer = allocate(self._device, nbytes)
            self.nbytes = nbytes
        return self._buffer

    def release(self) -> None:
        self._buffer, self.nbytes = None, 0


class Mirror:
    """A host array of zeros and a device buffer of one size: the same memory where host and device share it.

    Each side is made at its first use. Pinned host memory makes transfers several times faster, but is slow to get.
    The array keeps its memory alive. The buffer calls `wait` before it lets go of memory that kernels may be using.
    """

    def __init__(
        self, device: Device, nbytes: int, *, pinned: bool = True, wait: Callable[[], object] | None = None
    ) -> None:
        self.nbytes = max(nbytes, _LEAST_BYTES)
        self._device, self._pinned, self._wait = device, pinned, wait

    @functools.cached_property
    def host(self) -> Array:
        if self._device.shares_memory or not self._pinned:
            return aligned_empty((self.nbytes,), np.uint8, np.zeros)
        staging = _new_buffer(self._device, _FLAGS.ALLOC_HOST_PTR, self.nbytes)
        access: Any = cl.map_flags.READ | cl.map_flags.WRITE
        queue = self._device.new_queue()
        mapped: Array = cl.enqueue_map_buffer(queue, staging, access, 0, (self.nbytes,), np.dtype(np.uint8))[0]
        mapped[:] = 0
        return mapped

    @functools.cached_property
    def buffer(self) -> Buffer:
        if not self._device.shares_memory:
            return allocate(self._device, self.nbytes)
        buffer = _new_buffer(self._device, _FLAGS.USE_HOST_PTR, self.nbytes, self.host)
        buffer.in_flight = InFlight(self.host)
        buffer.in_flight.wait = self._wait
        return buffer

    def view(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> Array:
        return np.ndarray(shape, dtype, self.host.data)

    def take_over(self, other: "Mirror") -> None:
        """Copy as much of the other's host side as fits."""
        if "host" in vars(other):
            common = min(self.nbytes, other.nbytes)
            self.host[:common] = other.host[:common]


def upload(queue: cl.CommandQueue, buffer: cl.Buffer, array: Array, offset: int = 0) -> cl.Event | None:
    """Start a copy to the device. Dropping the event waits for it."""
    return start_transfer(queue, buffer, array, offset, to_host=False) if array.size else None


def download(queue: cl.CommandQueue, array: Array, buffer: cl.Buffer, offset: int = 0) -> cl.Event | None:
    """Start a copy to the host, which costs nothing if the array is the buffer's memory. Dropping the event waits."""
    return start_transfer(queue, buffer, array, offset, to_host=True) if array.size else None
