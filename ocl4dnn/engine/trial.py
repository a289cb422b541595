"""Runs the candidates of one planned op by themselves, on the same made-up values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ocl4dnn.engine.kernels import BoundKernel, bind_all
from ocl4dnn.errors import Error
from ocl4dnn.ops.base import Launch, Op
from ocl4dnn.ops.constant import Array, Constant, Given
from ocl4dnn.ops.convolution.joined import Joined
from ocl4dnn.ops.tensor import ITEM_SIZES, Storage, Tensor
from ocl4dnn.record import Record
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.memory import allocate, download, freeze

_NOISE_PERIOD = 100_003  # a prime, so that no row or plane repeats another
_TOLERANCE, _REDUCED_TOLERANCE = 1e-4, 1e-2
_MOST_POSITION = 12
_POISON = np.full(1, 0xFF, np.uint8)  # NaN as a float or a half


class Entrant(Record):
    kernels: list[BoundKernel]
    held: list[cl.Buffer]
    """Scratch space, which a kernel does not keep alive."""


class Trial:
    """The op's source and weights are noise, since a net may have only zeros there, on which all kernels agree.

    Its other inputs keep the values in `known`, because the time may depend on them, as it does on ROIs.
    """

    def __init__(
        self, op: Op, device: Device, known: Mapping[Storage, cl.Buffer], *, keeps_weights: bool = False
    ) -> None:
        op = op if keeps_weights else _with_noisy_weights(op)
        self.op, self._device = op, device
        self._queue = device.new_queue(profiling=True)
        self._buffers: dict[Storage, cl.Buffer] = {}
        places = {tensor.storage for name in op.positions if (tensor := getattr(op, name))}
        if getattr(op, "method", "") == "STOCHASTIC":  # it divides by a sum, which noise of both signs brings near 0
            places.add(op.inputs[0].storage)
        for storage in dict.fromkeys(tensor.storage for tensor in op.inputs if not tensor.storage.constant):
            is_real = storage in known and storage is not op.inputs[0].storage
            is_place = storage in places or not storage.dtype.startswith("float")
            if is_real:
                self._buffers[storage] = known[storage]
                continue
            values = _noise(storage.shape, storage.dtype, is_place)
            has_zeros = getattr(op, "rectified", False) and storage is op.inputs[0].storage
            self._buffers[storage] = freeze(device, np.maximum(values, 0) if has_zeros else values)
        # An output may lie in the same storage as an input, beside it.
        for storage in dict.fromkeys(tensor.storage for tensor in op.outputs):
            buffer = allocate(device, storage.nbytes)
            if storage in self._buffers:
                cl.enqueue_copy(self._queue, buffer, self._buffers[storage], byte_count=storage.nbytes).wait()
            self._buffers[storage] = buffer

    def enter(self, launches: Sequence[Launch]) -> Entrant:
        kernels = bind_all(launches, self._device)
        if kernels is None:
            raise Error("its work-groups are too large for the device")
        scratch: dict[Storage, cl.Buffer] = {}
        for bound in kernels:
            bound.bind_constants(self._device)
            for position, storage in bound.buffers:
                if storage.constant:
                    continue
                if storage not in self._buffers and storage not in scratch:
                    scratch[storage] = allocate(self._device, storage.nbytes)
                bound.kernel.set_arg(position, scratch.get(storage) or self._buffers[storage])
        return Entrant(kernels, list(scratch.values()))

    def seconds(self, entrant: Entrant) -> float:
        """One run, from the start of its first kernel to the end of its last."""
        events = [cl.enqueue_nd_range_kernel(self._queue, *k.sized) for k in entrant.kernels]
        self._queue.finish()
        return (events[-1].profile.end - events[0].profile.start) * 1e-9 if events else 0.0

    def results(self, entrant: Entrant) -> tuple[list[Array], float]:
        """The outputs of one run over poisoned memory, and its time."""
        for storage in {tensor.storage for tensor in self.op.outputs} - {tensor.storage for tensor in self.op.inputs}:
            cl.enqueue_fill_buffer(self._queue, self._buffers[storage], _POISON, 0, self._buffers[storage].size)
        seconds = self.seconds(entrant)
        return self.outputs(), seconds

    def outputs(self) -> list[Array]:
        return list(map(self._read, self.op.outputs))

    def _read(self, tensor: Tensor) -> Array:
        memory = np.empty(tensor.storage.size, tensor.dtype)
        download(self._queue, memory, self._buffers[tensor.storage])
        size = ITEM_SIZES[tensor.dtype]
        return np.ndarray(
            tensor.shape, memory.dtype, memory.data, tensor.offset * size, [s * size for s in tensor.strides]
        )


def _with_noisy_weights(op: Op) -> Op:
    if isinstance(op, Joined):
        return op.changed(first=_with_noisy_weights(op.first), second=_with_noisy_weights(op.second))
    if isinstance(weights := getattr(op, "weights", None), Constant):
        return op.changed(weights=Given(_noise(weights.shape, "float32") / math.sqrt(math.prod(weights.shape[1:]))))
    return op


def _noise(shape: tuple[int, ...], dtype: str, is_place: bool = False) -> Array:
    period = np.random.default_rng(0).uniform(-1, 1, min(math.prod(shape), _NOISE_PERIOD))
    period = np.floor(np.abs(period) * _MOST_POSITION) if is_place else period
    return np.resize(period.astype(dtype), shape)


def for_one_image(op: Op, image: int) -> Op:
    """A convolution, or ops that were joined with one, on one image of the batch."""

    def narrowed(tensor: Tensor) -> Tensor:
        return replace(tensor.narrow(0, image, 1), spare=tensor.spare)

    return op.map_tensors(narrowed, narrowed)


def tolerance_of(op: Op) -> float:
    reduced = getattr(op, "precision", "fp32") != "fp32" or any(tensor.dtype == "float16" for tensor in op.outputs)
    return _REDUCED_TOLERANCE if reduced else _TOLERANCE


def require_close(results: list[Array], expected: list[Array], tolerance: float) -> None:
    for got, want in zip(results, expected, strict=True):
        bound = 0.0
        if want.dtype.kind == "f":
            got, want = got.astype(np.float32, copy=False), want.astype(np.float32, copy=False)
            bound = tolerance * float(np.abs(want).max(where=np.isfinite(want), initial=0))
        with np.errstate(all="ignore"):
            if not np.allclose(got, want, rtol=0, atol=bound, equal_nan=True):
                raise Error("its result differs from the universal kernel's")
