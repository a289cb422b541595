"""Where routines run one after another: a queue, and the working memory that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyopencl as cl

from ocl4dnn.errors import Error
from ocl4dnn.plan.layout import Memory
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.discovery import DeviceChoice, open_device
from ocl4dnn.runtime.memory import Buffer, Growing
from ocl4dnn.runtime.process import DeviceLock

PRECISIONS = ("fp32", "tf32", "fp16")


@dataclass(frozen=True)
class Options:
    precision: str = "fp32"
    optimize: bool = True
    candidate: str | None = None
    """The name of a kernel candidate to use for every op that offers it."""

    def __post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise Error(f"precision must be one of {', '.join(PRECISIONS)}, not {self.precision!r}")

    def memory(self, device: Device) -> Memory:
        least_lanes = 8 if self.precision == "fp16" else 4  # sixteen bytes
        return Memory(max(device.capabilities.vector_width, least_lanes), self.precision)


class Stream:
    def __init__(self, choice: DeviceChoice = None) -> None:
        self.device = open_device(choice)
        with self.device.explained():
            self.queue = choice if isinstance(choice, cl.CommandQueue) else self.device.new_queue()
        if self.queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise Error("the queue runs commands out of order; use an in-order queue")
        self.lock = DeviceLock()
        self._workspace: list[Growing] = []

    @property
    def workspace_bytes(self) -> int:
        return sum(slot.nbytes for slot in self._workspace)

    def workspace(self, sizes: Sequence[int]) -> list[Buffer]:
        """Buffers of at least these sizes. What they hold lasts until the next routine runs."""
        self._workspace += [Growing(self.device) for _ in sizes[len(self._workspace) :]]
        return [slot.reserve(size) for slot, size in zip(self._workspace, sizes, strict=False)]

    def release(self) -> None:
        self._workspace = []
