"""One layer's use of one queue of the caller's: memory for results, and order with respect to other queues."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools

from ocl4dnn.engine.arrays import View
from ocl4dnn.engine.lowering import Lowerable
from ocl4dnn.engine.stream import Stream
from ocl4dnn.runtime import memory
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import array_maker
from ocl4dnn.runtime.memory import Array, Mirror

_MOST_IDLE_RESULTS = 4
_CALLS_BETWEEN_LOOKS = 32
_COMPLETE = cl.command_execution_status.COMPLETE


class Lane:
    """Arrays without a queue, or with one that runs commands out of order, are served by a private queue."""

    def __init__(self, home: cl.CommandQueue | None, device: Device) -> None:
        self.is_private = not home or bool(home.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE)
        self.stream = Stream(device if self.is_private else home)
        self.queue = self.stream.queue
        self.home = home or self.queue
        """The queue of the results."""
        self.nothing = memory.allocate(device, 0)
        # Memory can be used again without waiting only if all who touch it are in one queue's order.
        self.pool: Any = None if self.is_private else cl.tools.MemoryPool(cl.tools.ImmediateAllocator(self.queue))
        self.last_events: list[Any] = []
        """The events that the last results were given, which are known to be this queue's."""

    @functools.cached_property
    def flag(self) -> "Flag":
        return Flag(self.stream)

    def blank(self, view: View) -> Callable[[Any], Any]:
        """A function that makes a new result of this form, with the input's allocator if that has one."""
        wrap, nbytes = array_maker(self.home, view.shape, view.dtype), view.tensor().nbytes
        if self.pool is not None:
            self.pool.free_held()  # sizes may have changed for good
        return lambda allocator: wrap((allocator or self._allocate)(nbytes) if nbytes else None, allocator)

    def _allocate(self, nbytes: int) -> Any:
        if (pool := self.pool) is None:
            return memory.allocate(self.stream.device, nbytes)
        buffer = pool.allocate(nbytes)
        if pool.held_blocks > _MOST_IDLE_RESULTS:
            pool.free_held()
        return buffer

    def upload(self, values: Array) -> Any:
        return pyopencl.array.to_device(self.home, np.require(values, requirements="C"))

    def has_foreign_events(self, array: Any) -> bool:
        """It also drops finished events, so that the next call need not ask."""
        if not _is_pooled(array):  # whose events tell who lent it
            array.events[:] = [event for event in array.events if event.command_execution_status != _COMPLETE]
        for event in array.events:  # noqa: SIM110, since a generator costs a launch
            if event.command_queue != self.queue:
                return True
        return False

    def wait_for_others(self, arrays: Sequence[Any]) -> set[cl.CommandQueue]:
        """Put this queue behind the work of others on these arrays. Returns those that must wait for it in turn."""
        others = {array.queue for array in arrays} - {self.queue, None}
        events = [*(event for array in arrays for event in array.events), *map(cl.enqueue_marker, others)]
        for other in {event.command_queue for event in events} - {self.queue, None}:
            other.flush()
        if events:
            cl.enqueue_barrier(self.queue, events)
        # A pool lends its memory again as soon as an array is dropped, trusting in the order of its own queue.
        lenders = {event.command_queue for array in filter(_is_pooled, arrays) for event in array.events}
        return (others | lenders) - {self.queue, None}

    def hold_back(self, others: set[cl.CommandQueue], event: cl.Event) -> None:
        self.queue.flush()
        for other in others:
            cl.enqueue_barrier(other, [event])


class Flag:
    """A number on the device that kernels raise for a fault. It is fetched now and then, and no call waits for that."""

    def __init__(self, stream: Stream) -> None:
        self._queue, self._mirror = stream.queue, Mirror(stream.device, 4)
        self._value, self._buffer = self._mirror.view((1,), np.int32), memory.allocate(stream.device, 4)
        self._uses = 0
        self._arrival: cl.Event | None = None
        self._lower()

    def _lower(self) -> None:
        cl.enqueue_copy(self._queue, self._buffer, np.zeros(1, np.int32))

    def next_use(self, layer: Lowerable) -> cl.Buffer:
        self._uses += 1
        if self._uses % _CALLS_BETWEEN_LOOKS == 0:
            self.report(layer, waits=False)
        return self._buffer

    def report(self, layer: Lowerable, *, waits: bool) -> None:
        if waits:
            cl.enqueue_copy(self._queue, self._value, self._buffer)
        if self._arrival and self._arrival.command_execution_status != _COMPLETE:
            return
        if row := int(self._value[0]):
            self._value[0] = 0
            self._lower()
            layer.fail(str(layer.late_fault).format(row - 1))
        self._arrival = None if waits else memory.download(self._queue, self._value, self._buffer)


def _is_pooled(array: Any) -> bool:
    return isinstance(array.base_data, cl.tools.PooledBuffer)
