"""The one way from ops to results: plan them, bind them to kernels once, and launch those as often as needed."""

import copy
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from ocl4dnn.engine.host_work import do_on_host
from ocl4dnn.engine.kernels import BoundKernel
from ocl4dnn.engine.selection import BoundOp, bind_ops, located
from ocl4dnn.engine.stream import Options, Stream, Timing
from ocl4dnn.errors import OutOfMemory
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.host import Check, Host
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.plan import plan
from ocl4dnn.plan.buffers import share_buffers
from ocl4dnn.plan.launches import Decisions, join_launches, unjoined
from ocl4dnn.plan.layout import Homes, Memory
from ocl4dnn.plan.resizing import REMEMBERED_SIZES, Resizing
from ocl4dnn.plan.views import without_dead_ops
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.helper import Helper
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.launches import LaunchList, Sized
from ocl4dnn.runtime.memory import Array, Buffer, format_bytes
from ocl4dnn.runtime.process import InFlight
from ocl4dnn.runtime.programs import BuildFailure, NotBuilt

if TYPE_CHECKING:
    from ocl4dnn.engine.pieces import Piece

PLAIN_CPU_LAUNCHES = 4000
"""A plan is chained after so many, whose overhead is about the time that loading a chain takes."""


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
        known: Homes | None = None,
    ) -> None:
        """`kept` storages are planned as if they were external, but lie in the workspace.

        `watched` ones follow the external ones in the caller's buffers, and change no bit of any other result.
        `known` ones are read from their homes, whose buffers come last, and are not computed.
        """
        self._device = device = device if options.winograd else device.posing_as(winograd=False)
        self._on_host: list[tuple[Check | Host, list[Tensor]]] = []
        ops = [part for op in ops for part in self._without_host_work(op)]
        for_host = [tensor.storage for _, tensors in self._on_host for tensor in tensors]
        fixed, memory = {*external, *for_host, *kept}, Memory.on(device.capabilities, options.precision)
        self.homes = dict(known or {})
        """Where the storages lie that the planner has moved."""
        external = [*external, *watched, *dict.fromkeys(home.storage for home in self.homes.values())]
        optimize, capabilities = options.optimize, device.capabilities
        ops = plan(ops, fixed, memory, optimize=optimize, device=capabilities, watched=set(watched), homes=self.homes)
        if only_watched:
            ops, self._on_host, for_host = without_dead_ops(ops, set(watched)), [], []
        self.needs_host = bool(self._on_host)
        """Whether `finish` has to be called."""
        self._options = options
        self._resized: dict[int, BoundOp] = {}
        """Other sizes' ops, by their ids. Sizes share the kernels of the ops that they have in common."""
        self._joins: Decisions = {}
        self._last_launched: list[object] = [None]
        """The `_serials` of the size whose buffers those kernels have."""
        with Helper() as helper:
            self._assemble(bind_ops(ops, device, options.candidate, helper), external, for_host)

    def _assemble(
        self,
        bound: list[BoundOp],
        external: list[Storage],
        for_host: list[Storage],
        kernels: list[BoundKernel] | None = None,
        pieces: Sequence["Piece"] = (),
    ) -> None:
        self.bound, self._external, self._for_host = bound, external, for_host
        kernels = [kernel for own in bound for kernel in own.kernels] if kernels is None else kernels
        self.kernels = [*(kernel for piece in pieces for kernel in piece.kernels), *kernels]
        self._pieces = [(LaunchList([kernel.sized for kernel in own]), needed) for own, needed in pieces]
        self._launches = LaunchList([kernel.sized for kernel in kernels])
        self._assign_buffers(self.kernels, external, for_host)
        self._quicker: dict[bool, CompiledOps | None] = {}
        """By whether an input is arriving."""
        self._launched = 0

    def quicker(self, stream: Stream, *, has_settled: bool) -> "CompiledOps":
        """A form with the same bits, in chains and pieces, if the device has one. Building it takes seconds.

        A GPU builds it once the plan `has_settled`. On a CPU it gains less, so no pass waits for the compiler.
        """
        capabilities, programs = self._device.capabilities, self._device.programs
        if stream.timings is not None or not capabilities.chain_groups:
            return self
        if (arriving := bool(stream.arrival and self._external)) not in self._quicker:
            self._launched += len(self.kernels)
            is_due = has_settled if capabilities.is_gpu else self._launched > PLAIN_CPU_LAUNCHES
            if stream.is_eager or (is_due and not programs.is_building()):
                try:
                    self._quicker[arriving] = self._quickened(arriving, waits=stream.is_eager or capabilities.is_gpu)
                except NotBuilt as missing:
                    if not missing.may_come:
                        self._quicker[arriving] = None
        return self._quicker.get(arriving) or self

    def _quickened(self, arriving: bool, waits: bool) -> "CompiledOps | None":
        from ocl4dnn.engine.chains import chained
        from ocl4dnn.engine.pieces import in_pieces

        other, outside, device = copy.copy(self), {*self._external, *self._for_host}, self._device
        try:
            pieces, rest = in_pieces(self.bound, self._external[0], outside, device) if arriving else ([], self.bound)
            outside |= {storage for piece in pieces for kernel in piece.kernels for _, storage in kernel.buffers}
            kernels = chained(rest, outside, device, waits=waits)
            other._assemble(self.bound, self._external, self._for_host, kernels, pieces)
        except BuildFailure as failure:
            device.warn_once(failure.summary, f"{failure.summary}, so kernels are launched one by one")
            return None
        except (OutOfMemory, cl.MemoryError):  # there is no room for a second copy of the weights
            return None
        other._launches.seconds = self._launches.seconds
        return other

    def exposing(self, wanted: Iterable[Storage]) -> tuple["CompiledOps", list[Storage]]:
        """The same kernels, which take further buffers for those of the storages that were in the workspace."""
        inner = {tensor.storage for bound in self.bound for tensor in bound.op.outputs}
        inner -= {*self._external, *self._for_host}
        other, exposed = copy.copy(self), [storage for storage in dict.fromkeys(wanted) if storage in inner]
        other._assemble(self.bound, self._external + exposed, self._for_host)
        other._launches.seconds = self._launches.seconds
        return other, exposed

    @property
    def ops_to_resize(self) -> list[Op]:
        return unjoined(bound.op for bound in self.bound)

    def resized(self, resizing: Resizing) -> "CompiledOps":
        """The same plan for images of another size. It must not need the host."""
        other, known, ops = copy.copy(self), self._resized, list(map(resizing.op, self.ops_to_resize))
        external = list(map(resizing.storage, self._external))
        if len(known) > REMEMBERED_SIZES * len(ops):
            known.clear()
            self._joins.clear()
        if self._options.optimize and self._device.capabilities.is_gpu:
            ops = join_launches(ops, set(external), self._device.capabilities, self._joins)
        missing = [op for op in ops if id(op) not in known]
        known.update(zip(map(id, missing), bind_ops(missing, self._device, self._options.candidate), strict=True))
        other._assemble([known[id(op)] for op in ops], external, [])
        growth = max(math.prod(new) / math.prod(old) for old, new in resizing.planes.items())
        other._launches.seconds = self._launches.seconds * max(growth, 1)
        return other

    def _without_host_work(self, op: Op) -> list[Op]:
        if not isinstance(op, Check | Host):
            return [op]
        copies = [Pointwise(source, Tensor.new(source.shape), origins=op.origins) for source in op.inputs]
        self._on_host.append((op, [copy.target for copy in copies]))
        return list(copies)

    def _assign_buffers(self, kernels: list[BoundKernel], external: list[Storage], for_host: list[Storage]) -> None:
        places: defaultdict[Storage, list[tuple[cl.Kernel, int]]] = defaultdict(list)
        uses: list[list[Storage]] = []
        outside = {*external, *for_host}
        for kernel in kernels:
            uses.append([])
            for position, storage in kernel.buffers:
                if not storage.constant:
                    places[storage].append((kernel.kernel, position))
                    uses[-1] += () if storage in outside else (storage,)
        shared = share_buffers(uses)
        groups = [[storage] for storage in for_host] + shared
        self._external_places = [places[storage] for storage in external]
        self._serials: list[int | None] = [None] * len(external)
        self._workspace_places = [[place for storage in group for place in places[storage]] for group in groups]
        self._workspace_version: object = None
        self._sizes = [group[0].nbytes for group in groups]
        fresh = [kernel for kernel in kernels if not kernel.constants]
        constants = {item.constant: item.nbytes for kernel in fresh for _, item in kernel.buffers if item.constant}
        self._require_memory([*(storage.nbytes for storage in external), *self._sizes, *constants.values()])
        for kernel in reversed(fresh):  # a helper may be packing them from the front
            kernel.bind_constants(self._device)
        self.constants = [held for kernel in kernels for held in kernel.constants]
        self._in_flight = InFlight(self.constants) if self.constants and self._device.shares_memory else None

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

    @property
    def sole_launch(self) -> Sized | None:
        """The one kernel, if enqueueing it again repeats the last launch."""
        return self.kernels[0].sized if len(self.kernels) == 1 and not (self._sizes or self.needs_host) else None

    def workspace(self, stream: Stream) -> list[Buffer]:
        return stream.workspace(self._sizes)

    def launch(self, stream: Stream, buffers: Sequence[cl.Buffer], *, paced: bool = False) -> cl.Event | None:
        """Enqueue every kernel. The caller holds the stream and the buffers, and gets the last kernel's event.

        A caller who will wait for the results asks for a `paced` launch, which Ctrl-C can stop, and gets no event.
        """
        serials = self._serials
        if self._last_launched[0] is not serials:
            serials[:], self._workspace_version, self._last_launched[0] = [None] * len(serials), None, serials
        for index, buffer in enumerate(buffers):
            serial = getattr(buffer, "serial", None)
            if serial is None or serial != serials[index]:
                _set_arguments(self._external_places[index], buffer)
                serials[index] = serial
        if self._workspace_version is not stream.workspace_version:
            for places, buffer in zip(self._workspace_places, self.workspace(stream), strict=True):
                _set_arguments(places, buffer)
            self._workspace_version = stream.workspace_version
        if stream.arrival or self._pieces:
            self._launch_pieces(stream, buffers)
        if stream.timings is not None:
            stream.timings += self._timed(stream)
        elif paced:
            self._launches.run(stream.queue)
        elif event := self._launches.enqueue(stream.queue):
            if self._in_flight:
                self._in_flight.wait = event.wait
            return event
        return None

    def _launch_pieces(self, stream: Stream, buffers: Sequence[cl.Buffer]) -> None:
        if stream.arrival and stream.arrival.buffer not in buffers[:1]:
            stream.await_arrival()
        for launches, needed_bytes in self._pieces:
            if stream.arrival:
                stream.arrival.wait(needed_bytes)
            launches.enqueue(stream.queue, 0)
            stream.queue.flush()
        stream.await_arrival()

    def _timed(self, stream: Stream) -> list[Timing]:
        stream.queue.finish()
        queue = self._device.new_queue(profiling=True)
        events = [
            (bound, [cl.enqueue_nd_range_kernel(queue, *k.sized) for k in bound.kernels])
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
        return do_on_host(self._on_host, stream)


def _set_arguments(places: list[tuple[cl.Kernel, int]], buffer: cl.Buffer) -> None:
    for kernel, position in places:
        kernel.set_arg(position, buffer)
