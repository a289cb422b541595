"""Replaces runs of brief kernels by chains, on a GPU where launching one takes longer than its work."""

import itertools
from collections.abc import Iterator, Sequence, Set

from ocl4dnn.engine.kernels import BoundKernel, bind_all
from ocl4dnn.engine.selection import BoundOp
from ocl4dnn.ops import chain
from ocl4dnn.ops.base import Launch
from ocl4dnn.ops.tensor import Storage
from ocl4dnn.plan.chains import Link, chain_of, fits_record, storages_of
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.memory import zeroed
from ocl4dnn.runtime.source import Source

_LEAST_KERNELS = 3
_MOST_PROGRAMS = 12
"""In one chain. The compiler takes longer for each further one, and several chains build side by side."""
_MOST_CONSTANT_BYTES = 32 << 20
"""Of one kernel. A chain has its own copy of them."""
_ARGUMENT_BYTES = 16


def chained(bound: Sequence[BoundOp], outside: Set[Storage], device: Device) -> list[BoundKernel]:
    """Kernels with the same effect on the `outside` storages, to the bit."""
    runs = list(_runs(bound, device))
    kernels = [[kernel for own in run for kernel in own.kernels] for _, run in runs]
    used = [{storage for kernel in run for _, storage in kernel.buffers} for run in kernels]
    chains: dict[int, Launch] = {}
    for index, (joins, run) in enumerate(runs):
        if joins and len(kernels[index]) >= _LEAST_KERNELS:
            links = [Link(own.op, kernel.launch) for own in run for kernel in own.kernels]
            seen_outside = set(outside).union(*used[:index], *used[index + 1 :])
            local_bytes = max(_local_bytes(kernel, device) for kernel in kernels[index])
            launch = chain_of(links, seen_outside, local_bytes, device.capabilities)
            if len(launch.arguments) * _ARGUMENT_BYTES <= device.handle.max_parameter_size:
                chains[index] = launch
    device.programs.prepare(launch.source for launch in chains.values())
    for index, launch in chains.items():
        kernels[index] = _bound(launch, device) or kernels[index]
    return [kernel for run in kernels for kernel in run]


def _runs(bound: Sequence[BoundOp], device: Device) -> Iterator[tuple[bool, list[BoundOp]]]:
    """The ops in order, and for each run of them whether it may be a chain."""
    for joins, run in itertools.groupby(bound, lambda own: _can_join(own, device)):
        ops, sources = list[BoundOp](), set[Source]()
        for own in run:
            needed = {kernel.launch.source for kernel in own.kernels}
            if len(sources | needed) > _MOST_PROGRAMS and ops:
                yield joins, ops
                ops, sources = [], set()
            ops.append(own)
            sources |= needed
        yield joins, ops


def _can_join(bound: BoundOp, device: Device) -> bool:
    return chain.is_brief(bound.op, device.capabilities) and all(
        chain.can_call(kernel.launch)
        and fits_record(kernel.launch)
        and _local_bytes(kernel, device) <= chain.MOST_LOCAL_BYTES
        and sum(item.nbytes for item in storages_of(kernel.launch) if item.constant) <= _MOST_CONSTANT_BYTES
        for kernel in bound.kernels
    )


def _local_bytes(bound: BoundKernel, device: Device) -> int:
    return int(bound.kernel.get_work_group_info(cl.kernel_work_group_info.LOCAL_MEM_SIZE, device.handle))


def _bound(launch: Launch, device: Device) -> list[BoundKernel] | None:
    if kernels := bind_all([launch], device):
        position, counters = kernels[0].buffers.pop(0)
        kernels[0].state = zeroed(device, counters.nbytes)
        kernels[0].kernel.set_arg(position, kernels[0].state)
    return kernels
