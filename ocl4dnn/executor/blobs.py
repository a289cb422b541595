"""Where the values of a net's blobs are: on the host, on the device, or not computed yet."""

import contextlib
import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ocl4dnn.blob import no_loan
from ocl4dnn.engine.stream import Stream
from ocl4dnn.errors import Error, reworded
from ocl4dnn.executor.wiring import Graph
from ocl4dnn.model import quoted
from ocl4dnn.ops.tensor import Shape, format_shape
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.memory import Array, Buffer, Mirror, download, upload
from ocl4dnn.runtime.staging import Filling, is_worth_threads


class BlobMemory:
    """The memory of one blob, and of those that share it. It only grows, and the caller holds the stream."""

    def __init__(self, name: str, stream: Stream, *, pinned: bool = False) -> None:
        self.name = name
        self.pending: Callable[[BlobMemory], None] | None = None
        """A function that writes the values, while nobody has asked for them."""
        self.readers: dict[Callable[[BlobMemory, Buffer], object], Buffer] = {}
        """Functions that copy the values away, each with the buffer that it counts on. They precede any change."""
        self.may_shrink = False
        self._stream, self._pinned = stream, pinned
        self._mirror: Mirror | None = None
        self._unread = 0
        """How many bytes are newer on the device than on the host."""
        self._loan: Callable[[], Array | None] = no_loan
        self._device_array: Any = None

    def is_held(self) -> bool:
        """Whether the caller has an array over the memory, or a view of one."""
        return self._loan() is not None

    def has_buffer(self, buffer: Buffer) -> bool:
        return self._mirror is not None and self._mirror.buffer is buffer

    def lend(self, shape: Shape) -> Array:
        """The values for the caller, who may read and write them from now on."""
        if self.pending:
            self.pending(self)
        mirror = self._reserve(4 * math.prod(shape))
        if self.readers and self._stream.device.shares_memory:
            self._release_readers()
        if self._unread or self._stream.is_busy:
            self.start_download()
            self._stream.wait()
        if (loan := self._loan()) is None:
            loan = np.frombuffer(mirror.host.data, np.uint8)  # through a memoryview, so that views stop at the loan
            self._loan = weakref.ref(loan)
        return np.ndarray(shape, np.float32, loan)

    def set(self, values: Array) -> None:
        """Take the values of an array of real numbers on the host."""
        self.start_setting(values)
        self._stream.await_arrival()

    def start_setting(self, values: Array) -> None:
        """The same, but a large array may still be on its way until the stream's `await_arrival`."""
        mirror, stream = self._replace(4 * values.size), self._stream
        if stream.is_busy:
            stream.wait()
        target = np.ndarray(values.shape, np.float32, mirror.host)
        if not is_worth_threads(target, values):
            target[...] = values
        elif self.is_held() or stream.device.shares_memory:  # what the caller holds may change, and is sent later
            Filling(target, values).wait()
        else:
            stream.start_arrival(mirror.buffer, target, values)
            self._unread = target.nbytes

    def to_read(self, nbytes: int) -> Buffer:
        """The buffer, which will have the values by the time that the next kernel runs."""
        if self.pending:
            self.pending(self)
        mirror, stream = self._reserve(nbytes), self._stream
        if self._unread < nbytes and not stream.device.takes_pointers:
            if self.readers and not stream.device.shares_memory:
                self._release_readers()
            part = mirror.host[self._unread : nbytes]
            stream.transfers.append(upload(stream.queue, mirror.buffer, part, self._unread))
        return mirror.buffer

    def to_write(self, nbytes: int) -> Buffer:
        """The buffer, which the next kernels or copies will fill with new values."""
        buffer = self._replace(nbytes).buffer
        self._unread = nbytes
        return buffer

    def copy_to(self, other: "BlobMemory", nbytes: int) -> Buffer:
        """Give the other memory the values that this one's buffer has, and return the other's buffer."""
        assert self._mirror
        stream = self._stream
        stream.await_arrival()
        if stream.device.shares_memory and not self._unread:
            other.set(self._mirror.host[:nbytes].view(np.float32))
            return other.to_read(nbytes)
        buffer = other.to_write(nbytes)
        if nbytes:
            cl.enqueue_copy(stream.queue, buffer, self._mirror.buffer, byte_count=nbytes)
            stream.is_busy = stream.device.shares_memory
        return buffer

    def start_download(self) -> None:
        """The host has the values once the stream has been waited for."""
        stream = self._stream
        if self._unread and self._mirror and not stream.device.takes_pointers:
            stream.transfers.append(download(stream.queue, self._mirror.host[: self._unread], self._mirror.buffer))
        self._unread = 0

    def on_device(self, shape: Shape) -> Any:
        """A pyopencl array over the buffer. Making one takes longer than a small net's pass, so it is kept."""
        buffer, array = self.to_read(4 * math.prod(shape)), self._device_array
        if array is None or array.shape != shape or array.base_data is not buffer:
            import pyopencl.array

            array = self._device_array = pyopencl.array.Array(self._stream.queue, shape, np.float32, data=buffer)
        return array

    def _replace(self, nbytes: int) -> Mirror:
        """Make room for new values, and forget the old ones."""
        if self.readers:
            self._release_readers()
        self.pending, self._unread = None, 0
        mirror = self._mirror
        return mirror if mirror and nbytes == mirror.nbytes else self._reserve(nbytes)

    def _release_readers(self) -> None:
        for reader, buffer in self.readers.items():
            reader(self, buffer)
        self.readers.clear()

    def _reserve(self, nbytes: int) -> Mirror:
        old = self._mirror
        if old and nbytes <= old.nbytes and not (self.may_shrink and 2 * nbytes < old.nbytes and not self.is_held()):
            return old
        new = Mirror(self._stream.device, nbytes, pinned=self._pinned, wait=self._stream.queue.finish)
        if old:
            self._release_readers()
            self.start_download()
            self._stream.wait()
            new.take_over(old)
        self._mirror, self._loan, self._device_array, self.may_shrink = new, no_loan, None, False
        return new


class Watch:
    """Knows which memories the caller keeps an eye on."""

    def __init__(self) -> None:
        self._taken: set[BlobMemory] = set()
        self._taken_before: set[BlobMemory] = set()

    def note(self, memory: BlobMemory) -> None:
        self._taken.add(memory)

    def begin_pass(self) -> tuple[set[BlobMemory], set[BlobMemory]]:
        """The memories that the caller holds, and those together with the ones read after each of the last two passes.

        The pass stores all of them, since computing a feature afterwards would take a second pass every time.
        """
        held = set(filter(BlobMemory.is_held, self._taken))
        watched = held | (self._taken & self._taken_before)
        self._taken_before, self._taken = self._taken, set(held)
        return held, watched


class BlobStore:
    """The shape and the memory of each blob of a net."""

    def __init__(self, graph: Graph, stream: Stream) -> None:
        self.stream = stream
        self._declared = {value.name: shape for value, shape in graph.declared.items()}
        pinned = {*self._declared, *graph.outputs}
        self.shapes: dict[str, Shape] = dict.fromkeys(graph.final, (0,))
        self.memories = {name: BlobMemory(name, stream, pinned=name in pinned) for name in self.shapes}
        self.watch = Watch()

    def data(self, name: str) -> Array:
        memory = self.memories[name]
        self.watch.note(memory)
        return memory.lend(self.shapes[name])

    @contextlib.contextmanager
    def blaming_inputs(self) -> Iterator[None]:
        """A layer that refuses a shape does not know which input it came from."""
        try:
            yield
        except Error as error:
            changes = [
                f"; the input {quoted(name)} was given {format_shape(self.shapes[name])}, "
                f"where the prototxt declares {format_shape(shape)}"
                for name, shape in self._declared.items()
                if shape and self.shapes[name] not in (shape, (0,))
            ]
            raise reworded(error, after="".join(changes)) from error.__cause__
