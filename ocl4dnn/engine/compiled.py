"""The one way from ops to results: plan them, bind them to kernels once, and launch those as often as needed."""

import copy
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from ocl4dnn.engine.constants import on_device
from ocl4dnn.engine.selection import bind_ops, located
from ocl4dnn.engine.stream import Options, Stream, Timing
from ocl4dnn.errors import Error, OutOfMemory
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.host import Check, Host
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.plan import plan
from ocl4dnn.plan.buffers import share_buffers
from ocl4dnn.plan.resizing import Resizing
from ocl4dnn.plan.views import without_dead_ops
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.launches import LaunchList
from ocl4dnn.runtime.memory import Array, Buffer, download, format_bytes
from ocl4dnn.runtime.process import InFlight


class CompiledOps:
    """Ops that are planned and bound. The caller gives a buffer for each external storage; the rest is workspace."""

    def __init__(
        self,
        ops: Sequence[Op],
        external: Sequence[Storage],
        device: Device,
        options: Options,
        *,
        kept: Sequence[Storage] = (),
        watched: Sequence[Storage] = (),
        only_watched: bool = False,
    ) -> None:
        """`kept` storages are planned as if they were external, but lie in the workspace.

        `watched` ones follow the external ones in the caller's buffers, and change no bit of any other result.
        """
        self._device = device = device if options.winograd else device.posing_as(winograd=False)
        self._on_host: list[tuple[Check | Host, list[Tensor]]] = []
        ops = [part for op in ops for part in self._without_host_work(op)]
        for_host = [tensor.storage for _, tensors in self._on_host for tensor in tensors]
        fixed, memory = {*external, *for_host, *kept}, options.memory(device)
        ops = plan(ops, fixed, memory, optimize=options.optimize, device=device.capabilities, watched=set(watched))
        if only_watched:
            ops, self._on_host, for_host = without_dead_ops(ops, set(watched)), [], []
        self.needs_host = bool(self._on_host)
        """Whether `finish` has to be called."""
        self._candidate = options.candidate
        self._bind(ops, [*external, *watched], for_host)

    def _bind(self, ops: Sequence[Op], external: list[Storage], for_host: list[Storage]) -> None:
        self._external = external
        self.bound = bind_ops(ops, self._device, self._candidate)
        self._launches = LaunchList([(k.kernel, k.grid, k.group) for bound in self.bound for k in bound.kernels])
        self._assign_buffers(external, for_host)

    def resized(self, resizing: Resizing, growth: float) -> "CompiledOps":
        """The same plan for images of `growth` times as many pixels. It must not need the host."""
        other = copy.copy(self)
        other._bind([resizing.op(bound.op) for bound in self.bound], list(map(resizing.storage, self._external)), [])
        other._launches.seconds = self._launches.seconds * max(growth, 1)
        return other

    def _without_host_work(self, op: Op) -> list[Op]:
        if not isinstance(op, Check | Host):
            return [op]
        copies = [Pointwise(source, Tensor.new(source.shape), origins=op.origins) for source in op.inputs]
        self._on_host.append((op, [copy.target for copy in copies]))
        return list(copies)

    def _assign_buffers(self, external: list[Storage], for_host: list[Storage]) -> None:
        kernels = [kernel for bound in self.bound for kernel in bound.kernels]
        places: defaultdict[Storage, list[tuple[cl.Kernel, int]]] = defaultdict(list)
        for kernel in kernels:
            for position, storage in kernel.buffers:
                places[storage].append((kernel.kernel, position))
        internal = {storage for storage in places if not storage.constant} - {*external, *for_host}
        shared = share_buffers([[storage for _, storage in k.buffers if storage in internal] for k in kernels])
        groups = [[storage] for storage in for_host] + shared
        self._external_places = [places[storage] for storage in external]
        self._serials: list[int | None] = [None] * len(external)
        self._workspace_places = [[place for storage in group for place in places[storage]] for group in groups]
        self._workspace_version: object = None
        self._sizes = [group[0].nbytes for group in groups]
        constants = {storage.constant: storage.nbytes for storage in places if storage.constant}
        self._require_memory([*(storage.nbytes for storage in external), *self._sizes, *constants.values()])
        self.constants = {constant: on_device(self._device, constant) for constant in constants}
        self._in_flight = InFlight(self.constants) if constants and self._device.shares_memory else None
        for storage, positions in places.items():
            if storage.constant:
                _set_arguments(positions, self.constants[storage.constant].buffer)

    def _require_memory(self, sizes: list[int]) -> None:
        handle = self._device.handle
        if sum(sizes) > handle.global_mem_size or max(sizes, default=0) > handle.max_mem_alloc_size:
            error = OutOfMemory(
                f"{format_bytes(sum(sizes))} of memory are needed, {format_bytes(max(sizes))} of them in one piece, "
                f"but {self._device.name} has {format_bytes(handle.global_mem_size)}, in pieces of up to "
                f"{format_bytes(handle.max_mem_alloc_size)}; try a smaller batch or input"
            )
            ops = [bound.op for bound in self.bound]
            raise located(max(ops, key=lambda op: op.outputs[0].nbytes), error) if ops else error

    def workspace(self, stream: Stream) -> list[Buffer]:
        return stream.workspace(self._sizes)

    def launch(self, stream: Stream, buffers: Sequence[cl.Buffer], *, paced: bool = False) -> cl.Event | None:
        """Enqueue every kernel. The caller holds the stream and the buffers, and gets the last kernel's event.

        A caller who will wait for the results asks for a `paced` launch, which Ctrl-C can stop, and gets no event.
        """
        serials = self._serials
        for index, buffer in enumerate(buffers):
            serial = getattr(buffer, "serial", None)
            if serial is None or serial != serials[index]:
                _set_arguments(self._external_places[index], buffer)
                serials[index] = serial
        if self._workspace_version is not stream.workspace_version:
            for places, buffer in zip(self._workspace_places, self.workspace(stream), strict=True):
                _set_arguments(places, buffer)
            self._workspace_version = stream.workspace_version
        if stream.timings is not None:
            stream.timings += self._timed(stream)
        elif paced:
            self._launches.run(stream.queue)
        elif event := self._launches.enqueue(stream.queue):
            if self._in_flight:
                self._in_flight.wait = event.wait
            return event
        return None

    def _timed(self, stream: Stream) -> list[Timing]:
        stream.queue.finish()
        queue = self._device.new_queue(profiling=True)
        events = [
            (bound, [cl.enqueue_nd_range_kernel(queue, k.kernel, k.grid, k.group) for k in bound.kernels])
            for bound in self.bound
            if bound.kernels
        ]
        queue.finish()
        zero = events[0][1][0].profile.start if events else 0
        return [
            Timing(bound, (own[0].profile.start - zero) / 1e9, sum(e.profile.end - e.profile.start for e in own) / 1e9)
            for bound, own in events
        ]

    def finish(self, stream: Stream) -> list[Array]:
        """Wait for the kernels, make the checks, and return what a Host op makes of their results."""
        buffers = iter(self.workspace(stream))
        fetched = [[np.empty(tensor.shape, np.float32) for tensor in tensors] for _, tensors in self._on_host]
        stream.transfers += [download(stream.queue, array, next(buffers)) for arrays in fetched for array in arrays]
        stream.wait()
        results: list[Array] = []
        for (op, _), arrays in zip(self._on_host, fetched, strict=True):
            try:
                if isinstance(op, Host):
                    results = list(op.function(*arrays))
                elif fault := op.find_fault(*arrays):
                    raise Error(fault)
            except Error as error:
                raise located(op, error) from error.__cause__
        return results


def _set_arguments(places: list[tuple[cl.Kernel, int]], buffer: cl.Buffer) -> None:
    for kernel, position in places:
        kernel.set_arg(position, buffer)
