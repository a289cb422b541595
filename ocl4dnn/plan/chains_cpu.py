"""The launch of kernels/chain_cpu.cl for a run of brief launches."""

import math
from collections.abc import Iterable, Set

from ocl4dnn.ops import chain
from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import Constant
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.plan.chains import LINE_BYTES, Phases, Table, storages_of
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.programs import FLUSH_DENORMALS, ONE_BUILD

_SHARED_COUNTERS = 2
_ADDRESS_BYTES = 8


def constants_of(phases: Iterable[Iterable[Launch]]) -> dict[Constant, int]:
    """Each with its place among the chain's addresses."""
    storages = (storage for phase in phases for launch in phase for storage in storages_of(launch))
    constants = dict.fromkeys(storage.constant for storage in storages if storage.constant)
    return {constant: index for index, constant in enumerate(constants)}


def chain_of(phases: Phases, seen_outside: Set[Storage], device: Capabilities) -> Launch:
    """One launch with the effect of all. Its first argument starts as zeros, and `locate` adds each constant."""
    constants = constants_of(phases)
    table, tasks, widest = Table(phases, seen_outside, constants), 0, 0
    for phase in phases:
        awaited = tasks
        for launch in phase:
            count, grid = math.prod(launch.grid), (*launch.grid, 1, 1, 1)[:4]
            table.add(launch, [FLUSH_DENORMALS in launch.source.options, awaited, tasks, count, *grid])
            tasks += count
        widest = max(widest, tasks - awaited)
    workers = min(device.chain_groups, widest)
    defines = {"X86_LINUX": device.prefetch}  # of the CPUs with chains, only a simulator cannot prefetch
    source = chain.program("chain_cpu.cl", table.callees, len(table.buffers), (ONE_BUILD,), defines)
    counters = Tensor.new(((_SHARED_COUNTERS + workers) * LINE_BYTES + len(constants) * _ADDRESS_BYTES,), "uint8")
    arguments: list[Argument] = [counters, table.tensor(), sum(map(len, phases)), *table.buffers]
    return Launch(source, "chain", arguments, (workers,), (1,))
