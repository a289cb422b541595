"""The caller's arrays as buffers and views, for the length of one call."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyopencl as cl

from ocl4dnn.engine.stream import Stream
from ocl4dnn.ops.tensor import Shape, Storage, Tensor, dense_strides
from ocl4dnn.runtime import memory
from ocl4dnn.runtime.memory import Array

Fail = Callable[[str], NoReturn]


class View(NamedTuple):
    """Where an array lies in its buffer, in elements."""

    shape: Shape
    dtype: str
    strides: Shape
    offset: int

    def tensor(self) -> Tensor:
        reach = sum(max(stride, 0) * (size - 1) for size, stride in zip(self.shape, self.strides, strict=True))
        storage = Storage((0 if 0 in self.shape else self.offset + reach + 1,), self.dtype)
        return Tensor(storage, self.shape, self.strides, self.offset)


def is_device_array(array: Any) -> bool:
    module = sys.modules.get("pyopencl.array")  # slow to import, and whoever has such an array did so
    return module is not None and isinstance(array, module.Array)


def as_floats(values: Any, fail: Fail) -> Array:
    """Real numbers of any kind as a contiguous array of float32, or of float16 if they are that."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        fail(f"the input is not an array: {error}")
    if array.dtype.kind not in "biuf":
        fail(f"the input must hold real numbers, not {array.dtype}")
    return np.require(array, np.float16 if array.dtype.char == "e" else np.float32, ["C", "A"])


class HostArrays:
    """NumPy arrays. A device that shares the host's memory works on them where they lie."""

    def __init__(self, stream: Stream, fail: Fail) -> None:
        self.buffers: list[cl.Buffer] = []
        self._stream = stream
        self._fail = fail
        self._sources: list[Array] = []
        self._targets: list[tuple[Array, Array, cl.Buffer, int]] = []

    def source(self, values: Any) -> View:
        array = as_floats(values, self._fail)
        self._sources.append(array)
        view = self._add(array, writable=False)
        if not self._stream.device.shares_memory:
            memory.upload(self._stream.queue, self.buffers[-1], array)
        return view

    def target(self, array: Array) -> View:
        if not array.flags.writeable:
            self._fail("out is read-only")
        apart = not any(np.may_share_memory(array, source) for source in self._sources)
        staging = array if apart and array.flags.c_contiguous and array.flags.aligned else self.empty_like(array)
        view = self._add(staging, writable=True)
        self._targets.append((array, staging, self.buffers[-1], view.offset * array.itemsize))
        return view

    def _add(self, array: Array, *, writable: bool) -> View:
        device = self._stream.device
        if device.shares_memory and array.size:
            buffer, offset = memory.borrow(device, array, writable=writable)
        else:
            buffer, offset = memory.allocate(device, array.nbytes), 0
        self.buffers.append(buffer)
        return View(array.shape, array.dtype.name, dense_strides(array.shape), offset)

    def empty(self, shape: Shape, dtype: str) -> Array:
        return memory.aligned_empty(shape, dtype)

    def empty_like(self, array: Array) -> Array:
        return self.empty(array.shape, array.dtype.name)

    def complete(self, event: cl.Event | None) -> None:
        for array, staging, buffer, offset in self._targets:
            memory.download(self._stream.queue, staging, buffer, offset)
            if staging is not array:
                array[...] = staging
        self._stream.queue.finish()

    def deliver(self, result: Array, out: Array | None) -> Array:
        if out is None:
            return result
        out[...] = result
        return out


class DeviceArrays:
    """pyopencl arrays, on their own queue. Nothing waits for the result."""

    def __init__(self, stream: Stream, fail: Fail) -> None:
        self.buffers: list[cl.Buffer] = []
        self._stream = stream
        self._fail = fail
        self._targets: list[Any] = []

    def source(self, array: Any) -> View:
        if not is_device_array(array):
            array = self.deliver(as_floats(array, self._fail), None)
        if array.dtype.name not in ("float32", "float16"):
            self._fail(f"a device array must be float32 or float16, not {array.dtype}")
        return self._add(array)

    def target(self, array: Any) -> View:
        if not is_device_array(array):
            self._fail("out must be a pyopencl array, like the input")
        self._targets.append(array)
        return self._add(array)

    def _add(self, array: Any) -> View:
        if array.context != self._stream.device.context:
            self._fail("the device arrays belong to different contexts")
        if array.events and array.queue != self._stream.queue:
            cl.enqueue_barrier(self._stream.queue, array.events)
        self.buffers.append(array.base_data or memory.allocate(self._stream.device, 0))
        size = array.dtype.itemsize
        return View(array.shape, array.dtype.name, tuple(step // size for step in array.strides), array.offset // size)

    def empty(self, shape: Shape, dtype: str) -> Any:
        import pyopencl.array

        return pyopencl.array.empty(self._stream.queue, shape, np.dtype(dtype))

    def complete(self, event: cl.Event | None) -> None:
        for array in self._targets if event else ():
            array.events[:] = [event]

    def deliver(self, result: Array, out: Any) -> Any:
        out = self.empty(result.shape, result.dtype.name) if out is None else out
        out.set(np.require(result, requirements="C"))
        return out
