"""A list of ops as a list of pre-bound launches."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from ocl4dnn.engine.constants import on_device
from ocl4dnn.engine.stages import Stage, located, make_stages
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.errors import Error, OutOfMemory
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.host import Check, Host
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.plan import plan
from ocl4dnn.plan.buffers import share_buffers
from ocl4dnn.plan.launches import join_launches
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.launches import LaunchList
from ocl4dnn.runtime.memory import Array, Buffer, download, format_bytes
from ocl4dnn.runtime.process import InFlight


class Timing(NamedTuple):
    """Device time of one stage. `start` counts from the routine's first launch."""

    stage: Stage
    start: float
    seconds: float


class Routine:
    """Ops, planned and bound. Whoever runs it gives a buffer for each external storage; the rest is workspace."""

    def __init__(
        self,
        ops: Sequence[Op],
        external: Sequence[Storage],
        device: Device,
        options: Options,
        kept: Sequence[Storage] = (),
    ) -> None:
        """`kept` is workspace that the planner must not do away with."""
        self._device = device
        self._on_host: list[tuple[Check | Host, list[Tensor]]] = []
        ops = [kept for op in ops for kept in self._without_host_work(op)]
        self._for_host = [tensor for _, tensors in self._on_host for tensor in tensors]
        fixed = [*external, *(tensor.storage for tensor in self._for_host), *kept]
        planned = plan(ops, set(fixed), options.memory(device), optimize=options.optimize)
        if options.optimize and device.capabilities.is_gpu:
            planned = join_launches(planned, set(fixed), device.capabilities)
        self.stages = make_stages(planned, device, options.candidate)
        self._launches = LaunchList([(k.kernel, k.grid, k.group) for stage in self.stages for k in stage.kernels])
        self._external_count = len(external)
        self._assign_buffers(fixed)

    def _without_host_work(self, op: Op) -> list[Op]:
        if not isinstance(op, Check | Host):
            return [op]
        copies = [Pointwise(source, Tensor.new(source.shape), origins=op.origins) for source in op.inputs]
        self._on_host.append((op, [copy.target for copy in copies]))
        return list(copies)

    def _assign_buffers(self, fixed: list[Storage]) -> None:
        kernels = [bound for stage in self.stages for bound in stage.kernels]
        places: defaultdict[Storage, list[tuple[cl.Kernel, int]]] = defaultdict(list)
        for bound in kernels:
            for position, storage in bound.buffers:
                places[storage].append((bound.kernel, position))
        internal = {storage for storage in places if not storage.constant} - set(fixed)
        shared = share_buffers([[storage for _, storage in bound.buffers if storage in internal] for bound in kernels])
        groups = [[storage] for storage in fixed] + shared
        self._places = [[place for storage in group for place in places[storage]] for group in groups]
        self._serials: list[int | None] = [None] * len(groups)
        self._sizes = [group[0].nbytes for group in groups[self._external_count :]]
        constants = {storage.constant: storage.nbytes for storage in places if storage.constant}
        self._require_memory([group[0].nbytes for group in groups] + list(constants.values()))
        self._constants = {constant: on_device(self._device, constant) for constant in constants}
        self._in_flight = InFlight(self._constants) if constants and self._device.shares_memory else None
        for storage, positions in places.items():
            if storage.constant:
                for kernel, position in positions:
                    kernel.set_arg(position, self._constants[storage.constant].buffer)

    def _require_memory(self, sizes: list[int]) -> None:
        handle = self._device.handle
        if sum(sizes) > handle.global_mem_size or max(sizes, default=0) > handle.max_mem_alloc_size:
            error = OutOfMemory(
                f"{format_bytes(sum(sizes))} of memory are needed, {format_bytes(max(sizes))} of them in one piece, "
                f"but {self._device.name} has {format_bytes(handle.global_mem_size)}, in pieces of up to "
                f"{format_bytes(handle.max_mem_alloc_size)}; try a smaller batch or input"
            )
            ops = [stage.op for stage in self.stages]
            raise located(max(ops, key=lambda op: op.outputs[0].nbytes), error) if ops else error

    @property
    def needs_host(self) -> bool:
        """Whether `finish` has to be called."""
        return bool(self._on_host)

    def workspace(self, stream: Stream) -> list[Buffer]:
        return stream.workspace(self._sizes)

    def _bind(self, stream: Stream, buffers: Sequence[cl.Buffer]) -> None:
        serials = self._serials
        for index, buffer in enumerate([*buffers, *self.workspace(stream)] if self._sizes else buffers):
            serial = getattr(buffer, "serial", None)
            if serial is None or serial != serials[index]:
                for kernel, position in self._places[index]:
                    kernel.set_arg(position, buffer)
                serials[index] = serial

    def launch(self, stream: Stream, buffers: Sequence[cl.Buffer]) -> cl.Event | None:
        """Enqueue every kernel and return the last one's event. The caller holds the stream's lock and the buffers."""
        self._bind(stream, buffers)
        event = self._launches.enqueue(stream.queue)
        if self._in_flight and event:
            self._in_flight.wait = event.wait
        return event

    def run(self, stream: Stream, buffers: Sequence[cl.Buffer]) -> None:
        """Like `launch`, for a caller who will wait for the results, and may be interrupted meanwhile."""
        self._bind(stream, buffers)
        self._launches.run(stream.queue)

    def rerun(self, queue: cl.CommandQueue) -> None:
        """`run` on the buffers of the last launch, which the caller has kept."""
        self._launches.run(queue)

    def profile(self, stream: Stream, buffers: Sequence[cl.Buffer]) -> list[Timing]:
        """Like `launch`, but waits, and reports the device time of each stage."""
        self._bind(stream, buffers)
        stream.queue.finish()
        queue = self._device.new_queue(profiling=True)
        events = [
            (stage, [cl.enqueue_nd_range_kernel(queue, item.kernel, item.grid, item.group) for item in stage.kernels])
            for stage in self.stages
            if stage.kernels
        ]
        queue.finish()
        zero = events[0][1][0].profile.start if events else 0
        return [
            Timing(
                stage, (own[0].profile.start - zero) * 1e-9, sum(e.profile.end - e.profile.start for e in own) * 1e-9
            )
            for stage, own in events
        ]

    def finish(self, stream: Stream) -> list[Array]:
        """Wait for the kernels, make the checks, and return what a Host op makes of their results."""
        stream.queue.finish()
        buffers = iter(self.workspace(stream))
        results: list[Array] = []
        for op, tensors in self._on_host:
            arrays = [np.empty(tensor.shape, np.float32) for tensor in tensors]
            for array in arrays:
                download(stream.queue, array, next(buffers))
            try:
                if isinstance(op, Host):
                    results = list(op.function(*arrays))
                elif fault := op.find_fault(*arrays):
                    raise Error(fault)
            except Error as error:
                raise located(op, error) from error.__cause__
        return results
