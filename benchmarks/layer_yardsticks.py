"""The stopwatch of the layer benchmark, and what it measures besides layers: copying, launching and a fixed grid."""

import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array

from benchmarks.layer_peers import Contestant
from benchmarks.layer_work import Work
from ocl4dnn.layers import Pool, ROIPool, Softmax
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.memory import aligned_empty

BARE_LAUNCH, WAITED_LAUNCH, ON_NUMPY = "a bare launch", "a bare launch and its wait", "Pool on NumPy arrays"
_FIXED_GRID, _FIXED_GROUP = (128 * 128,), (128,)
_SETTLE_SECONDS = 0.03
_BURST_SECONDS = 0.004


def _settle() -> None:
    """Wait for the last contestant's threads, which may spin long after their work."""
    for _ in range(10):
        start = time.process_time()
        time.sleep(_SETTLE_SECONDS)
        if time.process_time() - start < 0.1 * _SETTLE_SECONDS:
            return


def _burst(contestant: Contestant, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        contestant.run()
    contestant.wait()
    return (time.perf_counter() - start) / calls


def race(contestants: dict[str, Contestant], rounds: int) -> dict[str, float]:
    """Each one's median seconds a call, over alternating rounds of three bursts. A slow one gets a single burst."""
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, contestant in contestants.items():
            _settle()
            once = _burst(contestant, 1)
            if once > 10 * _BURST_SECONDS:
                times[name].append(once)
            else:
                calls = math.ceil(_BURST_SECONDS / _burst(contestant, 2))
                times[name] += [_burst(contestant, calls) for _ in range(3)]
    return {name: statistics.median(values) for name, values in times.items()}


class Yardsticks:
    def __init__(self, device: Device) -> None:
        self.queue = device.new_queue()
        self._on_gpu = device.capabilities.is_gpu
        self._width, self._run = device.capabilities.vector_width, 1 if self._on_gpu else 4096
        text = Path(__file__).with_suffix(".cl").read_text()
        constants = f"-DWIDTH={self._width} -DRUN={self._run} -DCACHE_HINTS={device.capabilities.prefetch:d}"
        self._program = cl.Program(device.context, text).build(f"-w {constants}")

    def _launcher(self, name: str, grid: tuple[int], group: tuple[int], *arguments: Any) -> Callable[[], Any]:
        kernel = cl.Kernel(self._program, name)
        kernel.set_args(*(np.int32(item) if isinstance(item, int) else item.data for item in arguments))
        return lambda alive=arguments: cl.enqueue_nd_range_kernel(self.queue, kernel, grid, group)

    def _on_device(self, values: Any) -> Any:
        """On a CPU the memory is NumPy's, as the contestants' is: it has huge pages, and a driver's may not."""
        if self._on_gpu:
            return pyopencl.array.to_device(self.queue, values)
        host = aligned_empty(values.shape)
        host[...] = values
        buffer = cl.Buffer(self.queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
        return pyopencl.array.Array(self.queue, host.shape, host.dtype, data=buffer)

    def copy_bandwidth(self, rounds: int) -> float:
        """Bytes read and written a second, by the fastest of a kernel and the driver's own copy."""
        values = np.random.default_rng(0).random(2**26 if self._on_gpu else 2**25, np.float32)
        source, target = self._on_device(values), self._on_device(values)
        grid, group = (values.size // self._width // self._run,), (256 if self._on_gpu else 1,)
        copies = {
            "kernel": self._launcher("copy", grid, group, source, target),
            "driver": lambda: cl.enqueue_copy(self.queue, target.data, source.data),
        }
        times = race({name: Contestant(run, target.get, self.queue.finish) for name, run in copies.items()}, rounds)
        return 2 * values.nbytes / min(times.values())

    def fixed_grid(self, work: Work, x: Any, shape: tuple[int, ...]) -> Contestant:
        source, target = self._on_device(x), self._on_device(np.zeros(shape, np.float32))
        if work.is_pooling:
            mask = pyopencl.array.empty(self.queue, shape if work.mask else 1, np.int32)
            window = (*((work.kernel,) * 2 if work.kernel else x.shape[2:]), work.stride, work.pad)
            rest = (mask, math.prod(shape), *x.shape[2:], *shape[2:], *window, work.kind == "MAX", work.mask)
        else:
            rest = (x.size // shape[1], shape[1], math.prod(shape[2:]))
        run = self._launcher("pool" if work.is_pooling else "softmax", _FIXED_GRID, _FIXED_GROUP, source, target, *rest)
        return Contestant(run, lambda: (run(), target.get())[1], self.queue.finish)

    def call_overheads(self) -> dict[str, float]:
        """Host seconds for a launch with bound arguments, and for repeated calls of tiny layers on device arrays."""
        x, boxes = (pyopencl.array.zeros(self.queue, shape, np.float32) for shape in ((1, 1, 4, 4), (1, 5)))
        layers = {
            "Pool": (Pool(kernel_size=2), [x]),
            "Pool with a mask": (Pool(kernel_size=2, mask=True), [x]),
            "Softmax": (Softmax(), [x]),
            "ROIPool": (ROIPool(pooled_h=2, pooled_w=2), [x, boxes]),
            "ROIPool that checks later": (ROIPool(pooled_h=2, pooled_w=2, check="later"), [x, boxes]),
        }
        runs = {BARE_LAUNCH: self._launcher("nothing", (1,), (1,), x)}
        runs |= {name: partial(layer, *arrays, out=layer(*arrays)) for name, (layer, arrays) in layers.items()}
        runs[WAITED_LAUNCH] = lambda: (runs[BARE_LAUNCH](), self.queue.finish())
        runs[ON_NUMPY] = partial(Pool(kernel_size=2, device=self.queue), x.get())
        times: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(31):
            for name, run in runs.items():
                times[name].append(_burst(Contestant(run, x.get), 100))
                self.queue.finish()
        return {name: statistics.median(own) for name, own in times.items()}
