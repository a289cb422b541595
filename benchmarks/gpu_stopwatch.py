"""Times and checks many candidates of bare convolutions, on buffers that are filled once."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from ocl4dnn.engine.kernels import BoundKernel, bind_all
from ocl4dnn.ops.base import Launch
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.memory import allocate

BUFFER_BYTES = 320 << 20
_PERIOD = 1_000_003
_SAMPLES = 64
_REPEATS = 3
_HELPERS = """
kernel void repeat(global TYPE *x, int period) { x[period + get_global_id(0)] = x[get_global_id(0) % period]; }
kernel void take(global TYPE *x, global const int *places, global TYPE *values, int first) {
    values[first + get_global_id(0)] = x[places[get_global_id(0)]];
    x[places[get_global_id(0)]] = -1;  // NaN, for the next candidate to overwrite
}
kernel void dawdle(global float *x, int steps) { float y = *x; while (steps--) y = y * y + 0.1f; *x = y; }
"""
_DAWDLE_STEPS = 5000
"""For each launch: about as long as the host needs for it."""


class Stopwatch:
    def __init__(self, device: Device, dtype: str, lock: Any, nbytes: int = BUFFER_BYTES) -> None:
        """Whoever holds `lock` has the device to itself."""
        self._device, self._dtype, self._lock = device, dtype, lock
        self._queue = device.new_queue(profiling=True)
        self._values = np.random.default_rng(0).uniform(-1, 1, _PERIOD).astype(np.float16)
        self._sources = {}
        for name in dict.fromkeys(["float32", dtype]):
            program = cl.Program(device.context, _HELPERS).build(f"-DTYPE={'int' if name == 'float32' else 'short'}")
            self._sources[name] = buffer = allocate(device, nbytes)
            cl.enqueue_copy(self._queue, buffer, self._values.astype(name))
            with lock:
                count = nbytes // np.dtype(name).itemsize - _PERIOD
                program.repeat(self._queue, (count // 64 * 64,), (64,), buffer, np.int32(_PERIOD)).wait()
        self._take, self._dawdle = program.take, program.dawdle
        self._target, self._scratch = allocate(device, nbytes), allocate(device, nbytes)

    def _upload(self, array: Any) -> cl.Buffer:
        buffer = allocate(self._device, array.nbytes)
        cl.enqueue_copy(self._queue, buffer, np.ascontiguousarray(array))
        return buffer

    def measure(self, op: Convolution, candidates: Sequence[list[Launch]]) -> Iterator[tuple[list[float], float]]:
        """For each candidate, the microseconds of its kernels and its largest error."""
        buffers: dict[Any, cl.Buffer] = {tensor.storage: self._sources[tensor.dtype] for tensor in op.inputs}
        buffers[op.target.storage] = self._target
        bound = [self._bind(launches, buffers) for launches in candidates]
        places, want = self._expected(op)
        got = np.empty((len(bound) + 1, len(want)), self._dtype)
        where, taken, queue = self._upload(places), self._upload(got), self._queue
        events = []
        with self._lock:
            # A kernel that is enqueued on an idle device seems some microseconds longer.
            launch_count = sum(_REPEATS * len(kernels) + 2 for kernels in bound)
            self._dawdle(queue, (1,), (1,), self._scratch, np.int32(_DAWDLE_STEPS * launch_count))
            for index, kernels in enumerate([[], *bound]):
                events.append([[_enqueue(queue, kernel) for kernel in kernels] for _ in range(_REPEATS)])
                self._take(queue, want.shape, want.shape, self._target, where, taken, np.int32(index * len(want)))
            cl.enqueue_copy(queue, got, taken)
        for runs, values in zip(events[1:], got[1:], strict=True):
            times = np.min([[event.profile.end - event.profile.start for event in run] for run in runs], axis=0)
            yield (times / 1e3).tolist(), float(np.abs(values - want).max() / np.abs(want).max())

    def _bind(self, launches: list[Launch], buffers: dict[Any, cl.Buffer]) -> list[BoundKernel]:
        kernels = bind_all(launches, self._device) or []
        for bound in kernels:
            for position, storage in bound.buffers:
                if storage.constant and storage.constant not in buffers:
                    buffers[storage.constant] = self._upload(storage.constant.compute())
                bound.kernel.set_arg(position, buffers.get(storage.constant or storage, self._scratch))
        return kernels

    def _expected(self, op: Convolution) -> tuple[Any, Any]:
        """Where some outputs lie, the first and the last among them, and their values by the definition."""
        numbers = np.unique([0, op.target.size - 1, *np.random.default_rng(0).integers(op.target.size, size=_SAMPLES)])
        image, channel, y, x = indices = np.unravel_index(numbers, op.target.shape)
        outputs, depth, window, _ = op.weights.shape
        inputs, taps_y, taps_x = (axis.ravel() for axis in np.indices((depth, window, window)))
        ys, xs = (at[:, None] * op.stride[0] - op.pad[0] + taps for at, taps in ((y, taps_y), (x, taps_x)))
        inputs = (channel // (outputs // op.groups) * depth)[:, None] + inputs
        inside = (np.minimum(ys, xs) >= 0) & (np.maximum(ys, xs) < op.source.shape[2])
        cells = self._values[_place(op.source, (image[:, None], inputs, ys, xs)) % _PERIOD].astype(float) * inside
        want = (cells * op.weights.compute().reshape(outputs, -1)[channel]).sum(axis=1) + op.bias.compute()[channel]
        places = _place(op.target, indices)
        return places.astype(np.int32), want + self._values[places % _PERIOD] if op.steps else want


def _place(tensor: Tensor, indices: Sequence[Any]) -> Any:
    return sum(index * stride for index, stride in zip(indices, tensor.strides, strict=True))


def _enqueue(queue: cl.CommandQueue, bound: BoundKernel) -> cl.Event:
    return cl.enqueue_nd_range_kernel(queue, *bound.sized)
