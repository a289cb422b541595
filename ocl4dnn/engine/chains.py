"""Replaces runs of brief kernels by chains, since launching one can take longer than its work."""

import itertools
import struct
from collections.abc import Iterator, Sequence, Set

from ocl4dnn.engine.constants import on_device
from ocl4dnn.engine.kernels import BoundKernel, bind_all
from ocl4dnn.engine.selection import BoundOp
from ocl4dnn.ops import chain
from ocl4dnn.ops.base import Launch
from ocl4dnn.ops.tensor import Storage
from ocl4dnn.plan import chains_cpu, chains_gpu
from ocl4dnn.plan.chains import Link, Phases, fits_record, in_phases, storages_of
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import cl, new_kernel, scalar_setter
from ocl4dnn.runtime.memory import zeroed
from ocl4dnn.runtime.source import Source

_LEAST_KERNELS = 3
_MOST_GPU_PROGRAMS, _MOST_CPU_PROGRAMS = 12, 32
"""In one chain. The compiler takes longer for each further one, and a GPU builds several chains side by side."""
_MOST_CONSTANT_BYTES = 32 << 20
"""Of one kernel. A GPU's chain has its own copy of them."""
_ARGUMENT_BYTES = 16


def chained(bound: Sequence[BoundOp], outside: Set[Storage], device: Device, *, waits: bool) -> list[BoundKernel]:
    """Kernels with the same effect on the `outside` storages, to the bit. See `Programs.prepare` for `waits`."""
    if not (device.capabilities.is_gpu or chain.are_brief_on_average([own.op for own in bound], device.capabilities)):
        return [kernel for own in bound for kernel in own.kernels]
    runs = list(_runs(bound, device))
    kernels = [[kernel for own in run for kernel in own.kernels] for _, run in runs]
    used = [{storage for kernel in run for _, storage in kernel.buffers} for run in kernels]
    chains: dict[int, tuple[Launch, Phases]] = {}
    for index, (joins, run) in enumerate(runs):
        if joins and len(kernels[index]) >= _LEAST_KERNELS:
            phases: Phases = in_phases([Link(own.op, kernel.launch) for own in run for kernel in own.kernels])
            seen_outside = set(outside).union(*used[:index], *used[index + 1 :])
            if device.capabilities.is_gpu:
                local_bytes = max(_local_bytes(kernel, device) for kernel in kernels[index])
                launch = chains_gpu.chain_of(phases, seen_outside, local_bytes, device.capabilities)
            else:
                launch = chains_cpu.chain_of(phases, seen_outside, device.capabilities)
            if len(launch.arguments) * _ARGUMENT_BYTES <= device.handle.max_parameter_size:
                chains[index] = launch, phases
    device.programs.prepare((launch.source for launch, _ in chains.values()), waits=waits)
    for index, (launch, phases) in chains.items():
        kernels[index] = _bound(launch, phases, device) or kernels[index]
    return [kernel for run in kernels for kernel in run]


def _runs(bound: Sequence[BoundOp], device: Device) -> Iterator[tuple[bool, list[BoundOp]]]:
    """The ops in order, and for each run of them whether it may be a chain."""
    most_programs = _MOST_GPU_PROGRAMS if device.capabilities.is_gpu else _MOST_CPU_PROGRAMS
    for joins, run in itertools.groupby(bound, lambda own: _can_join(own, device)):
        ops, sources = list[BoundOp](), set[Source]()
        for own in run:
            needed = {kernel.launch.source for kernel in own.kernels}
            if len(sources | needed) > most_programs and ops:
                yield joins, ops
                ops, sources = [], set()
            ops.append(own)
            sources |= needed
        yield joins, ops


def _can_join(bound: BoundOp, device: Device) -> bool:
    capabilities = device.capabilities
    if capabilities.is_gpu and not (chain.is_brief(bound.op, capabilities) and _has_room(bound, device)):
        return False
    return all(chain.can_call(kernel.launch, capabilities) and fits_record(kernel.launch) for kernel in bound.kernels)


def _has_room(bound: BoundOp, device: Device) -> bool:
    return all(
        _local_bytes(kernel, device) <= chain.MOST_LOCAL_BYTES
        and sum(item.nbytes for item in storages_of(kernel.launch) if item.constant) <= _MOST_CONSTANT_BYTES
        for kernel in bound.kernels
    )


def _local_bytes(bound: BoundKernel, device: Device) -> int:
    return int(bound.kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device.handle))


def _bound(launch: Launch, phases: Phases, device: Device) -> list[BoundKernel] | None:
    if kernels := bind_all([launch], device):
        position, counters = kernels[0].buffers.pop(0)
        kernels[0].state = zeroed(device, counters.nbytes)
        kernels[0].kernel.set_arg(position, kernels[0].state)
        if not device.capabilities.is_gpu:
            _locate_constants(kernels[0], phases, device)
    return kernels


def _locate_constants(bound: BoundKernel, phases: Phases, device: Device) -> None:
    """A CPU's chain reads the constants where the plain launches have them, so it needs no copy."""
    locate, queue = new_kernel(device.programs.get(bound.launch.source), "locate"), device.new_queue()
    set_bytes = scalar_setter(locate)
    bound.bind_constants(device)
    locate.set_arg(0, bound.state)
    set_bytes(1, struct.pack("i", bound.launch.grid[0]))
    for constant, index in chains_cpu.constants_of(phases).items():
        bound.constants.append(on_device(device, constant))
        set_bytes(2, struct.pack("i", index))
        locate.set_arg(3, bound.constants[-1].buffer)
        cl.enqueue_nd_range_kernel(queue, locate, (1,), (1,))
    queue.finish()
