"""The arrays of a net as pycaffe shows them: activations and parameters."""

import functools
import itertools
import math
import operator
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ocl4dnn.engine.stream import Stream
from ocl4dnn.errors import Error, OutOfMemory
from ocl4dnn.ops.constant import Array, Given
from ocl4dnn.ops.tensor import MOST_ELEMENTS, Shape, format_shape
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.memory import Mirror, format_bytes, upload
from ocl4dnn.runtime.process import claim_process

MOST_AXES = 32


def require_storable(shape: Shape, what: str) -> None:
    if len(shape) > MOST_AXES:
        raise Error(f"{what} has {len(shape)} axes, and the limit is {MOST_AXES}")
    if any(size < 0 for size in shape):
        raise Error(f"{what} has a negative size: {format_shape(shape)}")
    count = math.prod(size or 1 for size in shape)
    if count > MOST_ELEMENTS:
        raise Error(
            f"{what} of {format_shape(shape)} needs {format_bytes(4 * count)} of memory, "
            f"and the limit for one blob is {format_bytes(4 * MOST_ELEMENTS)}"
        )


class _Shaped:
    _shape: Shape

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def _legacy_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise Error(f"a blob of {format_shape(self.shape)} has no num, channels, height and width; use shape")
        return self.shape[axis] if axis < len(self.shape) else 1

    num = property(lambda self: self._legacy_size(0))
    channels = property(lambda self: self._legacy_size(1))
    height = property(lambda self: self._legacy_size(2))
    width = property(lambda self: self._legacy_size(3))

    @property
    def diff(self) -> Array:
        raise Error("blobs have no diff: ocl4dnn is forward only")


class Blob(_Shaped):
    """An activation. `data` is one host array for as long as the blob does not grow, and is filled when it is taken."""

    def __init__(self, shape: Shape = (), name: str = "blob") -> None:
        self._shape = shape
        self._name = name
        self._device: Device | None = None
        self._mirror: Mirror | None = None
        self._memory: Array = np.zeros(0, np.uint8)
        self._fetch: Callable[[Array], None] | None = None
        self._may_shrink = False

    def __repr__(self) -> str:
        return f"<Blob {format_shape(self._shape)}>"

    def reshape(self, *shape: Any) -> None:
        """Takes the sizes one by one, or as one sequence. The values stay while the count does not grow."""
        try:
            sizes = tuple(map(operator.index, shape[0] if len(shape) == 1 and np.ndim(shape[0]) else shape))
        except (TypeError, ValueError):
            raise Error(f"{self._name} cannot be reshaped to {shape}: sizes are whole numbers") from None
        if sizes != self._shape:
            require_storable(sizes, self._name)
            waits_on_device = hasattr(self._fetch, "buffer") and math.prod(sizes) <= self.count
            self._expect(sizes, self._fetch if waits_on_device else None)

    @property
    def data(self) -> Array:
        if self._device or self._mirror:
            claim_process()  # a forked child does not even inherit pinned memory
        array = self._host_array()
        if self._fetch:
            self._fetch(array)
            self._fetch = None
        return array

    @property
    def _has_host_memory(self) -> bool:
        return self._memory.size > 0

    def _host_array(self) -> Array:
        nbytes = 4 * math.prod(self._shape)
        if nbytes > self._memory.size:
            if self._device:
                with self._device.explained():
                    self._use(Mirror(self._device, nbytes))
            else:
                try:
                    self._memory = np.zeros(nbytes, np.uint8)
                except MemoryError as error:
                    raise OutOfMemory(f"{self._name}: the host is out of memory ({error})") from error
        return np.ndarray(self._shape, np.float32, self._memory)

    def _use(self, mirror: Mirror) -> None:
        mirror.host[self._memory.size :] = 0
        mirror.host[: self._memory.size] = self._memory
        self._mirror, self._memory = mirror, mirror.host

    def _mirrored(self, device: Device) -> Mirror:
        """The blob's memory, made fit for fast transfers."""
        nbytes = 4 * math.prod(self._shape)
        if not self._mirror or self._mirror.nbytes < nbytes:
            self._use(Mirror(device, max(nbytes, self._memory.size)))
        assert self._mirror
        return self._mirror

    def _device_array(self, stream: Stream) -> Any:
        """A pyopencl array over the blob's buffer. Values that are not waiting there are sent first."""
        import pyopencl.array

        buffer = self._mirrored(stream.device).buffer
        if getattr(self._fetch, "buffer", None) is not buffer:
            upload(stream.queue, buffer, self.data)
        if buffer.in_flight:
            buffer.in_flight.wait = stream.queue.finish
        return pyopencl.array.Array(stream.queue, self._shape, np.float32, data=buffer)

    def _expect(self, shape: Shape, fetch: Callable[[Array], None] | None) -> None:
        """The blob has new values, which `fetch` writes into an array if anyone asks for them."""
        is_reshaped, self._shape, self._fetch = shape != self._shape, shape, fetch
        if self._may_shrink and is_reshaped and 4 * self.count < self._memory.size:
            kept = self._memory[: 4 * self.count].copy()
            self._mirror, self._memory, self._may_shrink = None, np.zeros(0, np.uint8), False
            self._host_array()
            self._memory[: kept.size] = kept

    def _economise(self, *, keep_values: bool) -> None:
        """After a shortage: let go of what computes the values, and of the spare memory at the next smaller shape."""
        self._may_shrink = self._has_host_memory
        if self._fetch and not keep_values:
            self._fetch = functools.partial(_refuse, self._name)


def _refuse(name: str, _: Array) -> None:
    raise Error(f"{name} has no values, because the last forward pass failed")


_editing = threading.RLock()


def _renew_lock() -> None:
    global _editing
    _editing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


class _Values:
    """The values of a parameter, which several blobs may share."""

    def __init__(self, make: Callable[[], Array]) -> None:
        self.make = make
        self.array: Array | None = None
        self.constant: Given | None = None
        self.missing: str | None = None
        self.editors: set[int] = set()
        """The threads that took the array, and have not run a pass since."""
        self.loans: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
        """The arrays that callers still hold."""
        self.is_snapshot = False
        """`constant` is a copy, so that a write through a held array does not reach the replay of an earlier pass."""

    def notice_writes(self) -> None:
        """Too slow for every pass, so this is done only when something else calls for the values."""
        if self.constant and self.is_snapshot and self.array is not None:
            self.is_snapshot = bool(self.loans)
            if not np.array_equal(self.constant.array.ravel().view(np.uint8), self.array.ravel().view(np.uint8)):
                self.outdate()

    def outdate(self) -> None:
        with _editing:
            if self.constant:
                self.constant.array = self.constant.array.copy()  # blobs of the last pass may still be asked for
            self.constant = None
            ParamBlob.last_edit = next(ParamBlob._edits)

    def end_edit(self, thread: int) -> None:
        """Another thread's pass may have taken the values between this thread's `data` and its write."""
        with _editing:
            if self.constant and thread in self.editors:
                self.outdate()


class ParamBlob(_Shaped):
    """Learned values. Taking `data` tells the net that they may change before its next forward pass."""

    last_edit: ClassVar[int] = 0
    """Changes whenever any parameter may have, so that a forward pass need not look at each."""
    _edits: ClassVar["itertools.count[int]"] = itertools.count(1)

    def __init__(self, shape: Shape, make: Callable[[], Array]) -> None:
        self._shape = shape
        self._values = _Values(make)

    def __repr__(self) -> str:
        return f"<ParamBlob {format_shape(self._shape)}>"

    @property
    def data(self) -> Array:
        values, thread = self._values, threading.get_ident()
        loan = np.asarray(self._peek().data)  # through a memoryview, so that its views keep it alive
        with _editing:
            values.editors.add(thread)
            values.loans[id(loan)] = loan
            values.outdate()
        weakref.finalize(loan, values.end_edit, thread).atexit = False
        return loan

    def _peek(self) -> Array:
        """The values, for reading only."""
        values = self._values
        with _editing:
            if values.array is None:
                values.array = values.make()
        return values.array.reshape(self._shape)

    def _constant(self) -> Given:
        values, thread = self._values, threading.get_ident()
        with _editing:
            values.end_edit(thread)
            values.editors.discard(thread)
            values.notice_writes()
            if values.constant is None:
                if values.missing and np.isnan(self._peek()).any():
                    raise Error(values.missing)
                values.is_snapshot, values.missing = bool(values.loans), None
                values.constant = Given(self._peek().copy() if values.is_snapshot else self._peek())
            return values.constant

    def _assign(self, array: Array) -> None:
        """Take these values, which nobody else will change, in place of the present ones."""
        values = self._values
        if values.array is not None:
            self.data[...] = array.reshape(self._shape)  # the caller may hold the array
        else:
            values.array, values.constant = array, None
            ParamBlob.last_edit = next(self._edits)
        values.missing = None

    def _withhold(self, complaint: str) -> None:
        """Have no values until the caller writes them. NaN shows which ones are still unwritten."""
        shape, values = self._shape, self._values
        if values.array is None:
            values.make, values.missing = lambda: np.full(shape, np.nan, np.float32), complaint

    def _share(self, owner: "ParamBlob") -> None:
        self._values = owner._values
        ParamBlob.last_edit = next(self._edits)
