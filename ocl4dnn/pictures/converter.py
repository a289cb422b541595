"""Converts pictures of bytes to a blob with a kernel, for the host or straight into a buffer of the device."""

import functools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.ops.constant import Array, Constant, Derived
from ocl4dnn.ops.picture import Picture
from ocl4dnn.ops.tensor import Shape, Storage, Tensor, dense_strides
from ocl4dnn.pictures.resampling import Axis, fitting_axes
from ocl4dnn.runtime import memory
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.recycling import recycled_empty

if TYPE_CHECKING:
    from ocl4dnn.engine.compiled import CompiledOps

_MOST_FORMS = 64


class Conversion(NamedTuple):
    """A picture is fitted to `size`, its red and blue may be swapped, and it becomes `(pixel - mean) * scale`."""

    size: tuple[int, int]
    """Height and width."""
    crop: bool
    swap: bool
    mean: Constant
    """A value for each channel of the blob, or a picture of C x height x width."""
    scale: Constant

    def blob_shape(self, stacks: Sequence[Array]) -> Shape:
        return sum(map(len, stacks)), stacks[0].shape[3], *self.size


def per_channel(values: Iterable[float]) -> Constant:
    """Returns a constant that equals any other of these values, so that a later call finds its kernel bound."""
    values = tuple(values)
    return Derived((len(values),), np.array, (values,))


class _Form(NamedTuple):
    """All that a kernel's arguments depend on, of one stack of pictures."""

    shape: Shape
    offset: int
    is_reversed: bool


class Converter:
    """Takes stacks of N x H x W x C bytes. They may differ in size, and lie one after another in the blob."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._uploads: dict[int, memory.Growing] = {}
        self._download = memory.Growing(stream.device)
        self._compiled = functools.lru_cache(_MOST_FORMS)(functools.partial(_compile, stream.device))

    def to_host(self, stacks: Sequence[Array], conversion: Conversion) -> Array:
        device = self._stream.device
        with self._stream:
            blob = recycled_empty(conversion.blob_shape(stacks), np.float32)
            shared = device.shares_memory
            buffer = memory.borrow(device, blob, writable=True)[0] if shared else self._download.reserve(blob.nbytes)
            self.to_buffer(stacks, conversion, buffer)
            if not device.takes_pointers:
                memory.download(self._stream.queue, blob, buffer)
        return blob

    def to_buffer(self, stacks: Sequence[Array], conversion: Conversion, buffer: cl.Buffer) -> None:
        """Fills the buffer from its start. The caller holds the stream."""
        # `frame[..., ::-1]` is how programs turn BGR into RGB, and NumPy would copy it one byte at a time.
        reversals = [stack.shape[3] == 3 and stack.strides[3] == -1 for stack in stacks]
        stacks = [np.ascontiguousarray(s[..., ::-1] if flip else s) for s, flip in zip(stacks, reversals, strict=True)]
        buffers, offsets = zip(*map(self._place, range(len(stacks)), stacks), strict=True)
        forms = tuple(map(_Form, (stack.shape for stack in stacks), offsets, reversals))
        try:
            self._compiled(forms, conversion).launch(self._stream, [*buffers, buffer])
        finally:
            self._stream.queue.finish()  # the kernels may be reading the caller's memory

    def _place(self, index: int, stack: Array) -> tuple[cl.Buffer, int]:
        device = self._stream.device
        if device.shares_memory:
            return memory.borrow(device, stack, writable=False)
        buffer = self._uploads.setdefault(index, memory.Growing(device)).reserve(stack.nbytes)
        memory.upload(self._stream.queue, buffer, stack)
        return buffer, 0


def picture_op(source: Tensor, target: Tensor, conversion: Conversion) -> Picture:
    axes = fitting_axes(source.shape[1:3], conversion.size, conversion.crop)
    rows, columns = (Derived((4, axis.kept), Axis.table, (axis,), "int32") for axis in axes)
    swap = conversion.swap and source.shape[3] >= 3
    return Picture(source, target, rows, columns, conversion.mean, conversion.scale, swap)


def _compile(device: Device, forms: tuple[_Form, ...], conversion: Conversion) -> "CompiledOps":
    from ocl4dnn.engine.compiled import CompiledOps  # `Net` says why the compiler is imported late

    blob = Tensor.new((sum(form.shape[0] for form in forms), forms[0].shape[3], *conversion.size))
    ops, first = [], 0
    for shape, offset, is_reversed in forms:
        source = Tensor(Storage(shape, "uint8"), shape, dense_strides(shape), offset)
        own = conversion._replace(swap=conversion.swap != is_reversed)
        ops.append(picture_op(source, blob.narrow(0, first, shape[0]), own))
        first += shape[0]
    return CompiledOps(ops, [*(op.source.storage for op in ops), blob.storage], device, Options(optimize=False))
