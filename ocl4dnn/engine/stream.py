"""Where compiled ops run one after another: a queue, and the working memory that they share."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ocl4dnn.errors import Error
from ocl4dnn.record import Record
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.discovery import DeviceChoice, open_device
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.memory import Array, Buffer, Growing, Mirror
from ocl4dnn.runtime.process import DeviceLock
from ocl4dnn.runtime.staging import Arrival

if TYPE_CHECKING:
    from ocl4dnn.engine.selection import BoundOp

PRECISIONS = ("fp32", "tf32", "fp16")


class Options(Record):
    precision: str = "fp32"
    optimize: bool = True
    candidate: str | None = None
    """The name of a kernel candidate to use for every op that offers it."""
    winograd: bool = True

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise Error(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")


class Timing(NamedTuple):
    """The device time of one op. `start` counts from the first launch of the ops that were compiled with it."""

    bound: "BoundOp"
    start: float
    seconds: float


class Stream(DeviceLock):
    """`with stream:` takes turns between threads, and turns the driver's exceptions into ours.

    The device is opened at its first use, so that a process can make a stream and then fork.
    """

    def __init__(self, choice: DeviceChoice = None) -> None:
        super().__init__()
        self.choice = choice
        self._workspace: list[Growing] = []
        self.workspace_version = object()
        """It is replaced whenever a buffer of the workspace is."""
        self.transfers: list[cl.Event | None] = []
        """Copies that have begun. Dropping one waits for it."""
        self.arrival: Arrival | None = None
        """An input that is still on its way."""
        self._landing: Mirror | None = None
        self.is_busy = False
        """Whether kernels were left running on memory that the host can see."""
        self.timings: list[Timing] | None = None
        """While this is a list, launches wait for their kernels and add their times to it."""
        self.is_eager = False
        """Whether a plan gets its quicker form in its next pass, which then waits for the compiler."""

    @functools.cached_property
    def device(self) -> Device:
        return open_device(self.choice)

    @functools.cached_property
    def queue(self) -> cl.CommandQueue:
        with self.device.explained():
            queue = self.choice if isinstance(self.choice, cl.CommandQueue) else self.device.new_queue()
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise Error("the queue runs commands out of order; use an in-order queue")
        return queue

    def open(self) -> None:
        _ = self.queue

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        if error and isinstance(error, cl.Error | MemoryError):
            raise self.device.explain(error) from error

    def start_arrival(self, buffer: cl.Buffer, staging: Array, values: Array) -> None:
        """Send the values through `staging`, on a queue of their own, so that kernels can begin with the first."""
        self.wait()
        self.arrival = Arrival(self._arrival_queue, buffer, staging, values)

    @functools.cached_property
    def _arrival_queue(self) -> cl.CommandQueue:
        return self.device.new_queue()

    def await_arrival(self) -> None:
        if arrival := self.arrival:
            self.arrival = None
            try:
                arrival.wait()
            except KeyboardInterrupt:  # the blob already counts as filled, so the next wait must go on with it
                self.arrival = arrival
                raise

    def landing(self, nbytes: int) -> Array:
        """Pinned bytes on the host, until the next call. A small copy to other memory takes longer."""
        if self._landing is None or self._landing.nbytes < nbytes:
            self._landing = Mirror(self.device, 2 * nbytes)
        return self._landing.host[:nbytes]

    def wait(self) -> None:
        self.await_arrival()
        self.queue.finish()  # Intel's CPU runtime is slower when the transfers are awaited one by one
        self.transfers.clear()
        self.is_busy = False

    @contextlib.contextmanager
    def profiled(self) -> Iterator[list[Timing]]:
        """Collect the time of each op that is launched meanwhile."""
        with self:
            self.timings = []
            try:
                yield self.timings
            finally:
                self.timings = None

    @property
    def workspace_bytes(self) -> int:
        return sum(slot.nbytes for slot in self._workspace)

    def workspace(self, sizes: Sequence[int]) -> list[Buffer]:
        """Buffers of at least these sizes. What they hold lasts until the next launch."""
        self._workspace += [Growing(self.device) for _ in sizes[len(self._workspace) :]]
        slots = list(zip(self._workspace, sizes, strict=False))
        if any(size > slot.nbytes for slot, size in slots):
            self.workspace_version = object()
        return [slot.reserve(size) for slot, size in slots]

    def release(self) -> None:
        self._workspace, self.workspace_version = [], object()
