"""Enqueues a fixed list of kernels as cheaply as the driver allows."""

import ctypes
import functools
import math
import time
from collections.abc import Sequence
from typing import Any

from ocl4dnn.runtime.internals import cl, enqueue_function

Sized = tuple[cl.Kernel, tuple[int, ...], tuple[int, ...]]
"""A kernel with its global and local size."""

_BRIEF_SECONDS = 0.25


class LaunchList:
    """pyopencl asks for an event with every launch, which on a GPU costs a fifth of a small net's time.

    Kernels whose event is not needed therefore go to the OpenCL library directly.
    """

    def __init__(self, launches: Sequence[Sized]) -> None:
        self._launches = launches
        self.seconds = math.inf
        """How long the kernels are known to take at most."""
        self._calls = [
            (ctypes.c_void_p(kernel.int_ptr), len(grid), None, _sizes(grid), _sizes(group), 0, None, None)
            for kernel, grid, group in launches
        ]

    def enqueue(self, queue: cl.CommandQueue, eventful: int = 1) -> cl.Event | None:
        """Returns the last kernel's event, unless `eventful` is 0."""
        launches, done, event = self._launches, 0, None
        if len(launches) > eventful and (function := enqueue_function()):
            handle = ctypes.c_void_p(queue.int_ptr)
            for call in self._calls[: len(launches) - eventful]:
                if function(handle, *call):
                    break  # pyopencl tries this one again, and raises what it means
                done += 1
        for launch in launches[done:]:
            event = cl.enqueue_nd_range_kernel(queue, *launch)
        return event

    def run(self, queue: cl.CommandQueue) -> None:
        """Python sees no Ctrl-C during a wait, and nothing takes back a kernel. So unless the list has proved brief,
        only one kernel is queued behind the running one."""
        if self.seconds < _BRIEF_SECONDS:
            self.enqueue(queue, 0)
            return
        started, running = time.perf_counter(), None
        for launch in self._launches:
            queued = cl.enqueue_nd_range_kernel(queue, *launch)
            queue.flush()
            if running:
                running.wait()
            running = queued
        queue.finish()
        self.seconds = time.perf_counter() - started


@functools.lru_cache(1024)
def _sizes(values: tuple[int, ...]) -> Any:
    return (ctypes.c_size_t * len(values))(*values)
