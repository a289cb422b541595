"""Enqueues a fixed list of kernels as cheaply as the driver allows."""

import ctypes
import functools
import sys
import time
from collections.abc import Sequence
from typing import Any

import pyopencl as cl

Sized = tuple[cl.Kernel, tuple[int, ...], tuple[int, ...]]
"""A kernel with its global and local size."""

_BRIEF_SECONDS = 0.25


@functools.cache
def _enqueue_function() -> Any:
    """The very function that pyopencl calls: a preloaded one, such as a simulator's, or that of its own loader."""
    if sys.platform == "win32":
        return ctypes.CDLL("OpenCL.dll").clEnqueueNDRangeKernel
    preloaded = getattr(ctypes.CDLL(None), "clEnqueueNDRangeKernel", None) if sys.platform == "linux" else None
    return preloaded or ctypes.CDLL(cl._cl.__file__).clEnqueueNDRangeKernel


class LaunchList:
    """pyopencl asks for an event with every launch, which on a GPU costs a fifth of a small net's time.

    All kernels but the last therefore go to the OpenCL library directly.
    """

    def __init__(self, launches: Sequence[Sized]) -> None:
        self._launches = launches
        self._is_brief = False
        self._calls = [
            (ctypes.c_void_p(kernel.int_ptr), len(grid), None, _sizes(grid), _sizes(group), 0, None, None)
            for kernel, grid, group in launches[:-1]
        ]

    def enqueue(self, queue: cl.CommandQueue) -> cl.Event | None:
        """Returns the last kernel's event."""
        if len(self._launches) == 1:
            return cl.enqueue_nd_range_kernel(queue, *self._launches[0])
        function, handle = _enqueue_function(), ctypes.c_void_p(queue.int_ptr)
        done, event = 0, None
        for call in self._calls:
            if function(handle, *call):
                break  # pyopencl tries this one again, and raises what it means
            done += 1
        for launch in self._launches[done:]:
            event = cl.enqueue_nd_range_kernel(queue, *launch)
        return event

    def run(self, queue: cl.CommandQueue) -> None:
        """Python sees no Ctrl-C during a wait, and nothing takes back a kernel. So unless the list has proved brief,
        only one kernel is queued behind the running one."""
        if self._is_brief:
            self.enqueue(queue)
            return
        started, running = time.perf_counter(), None
        for launch in self._launches:
            queued = cl.enqueue_nd_range_kernel(queue, *launch)
            queue.flush()
            if running:
                running.wait()
            running = queued
        queue.finish()
        self._is_brief = time.perf_counter() - started < _BRIEF_SECONDS


def _sizes(values: tuple[int, ...]) -> Any:
    return (ctypes.c_size_t * len(values))(*values)
