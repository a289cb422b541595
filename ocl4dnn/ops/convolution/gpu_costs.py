"""How many microseconds a GPU kernel is expected to take. Only the order of the results matters.

The constants were measured on an H100 and an H200. Other GPUs are taken to be more or fewer of the same compute units.
"""

from typing import NamedTuple

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.chain import is_brief
from ocl4dnn.ops.tensor import ceil_div
from ocl4dnn.runtime.capabilities import Capabilities

KERNEL_TIME = 3.0
"""Of a kernel that does nothing."""
EXTRA_LAUNCH_TIME = 6.0
"""What one more launch adds to a net whose kernels are so short that the host can hardly keep up."""
EXTRA_PHASE_TIME = 2.5
"""The same inside a chain."""
BROKEN_CHAIN_TIME = 8.0
"""What a brief kernel adds if it cannot be in a chain."""
_UNIT_BANDWIDTH = 22e3
"""Bytes in a microsecond, for each compute unit."""
_UNIT_CACHE = 450e3
_BLEND = 2.5


def extra_launch_time(op: Op, device: Capabilities) -> float:
    return EXTRA_PHASE_TIME if is_brief(op, device) else EXTRA_LAUNCH_TIME


def turns_of(groups: int, op: Op, device: Capabilities) -> int:
    return ceil_div(groups, device.chain_groups) if is_brief(op, device) else 1


def blend(throughput: float, latency: float, streaming: float) -> float:
    """The time of a kernel with three limits: the largest of them, and more where they are close."""
    time: float = (throughput**_BLEND + latency**_BLEND + streaming**_BLEND) ** (1 / _BLEND)
    return KERNEL_TIME + time


def stream_time(nbytes: int, device: Capabilities) -> float:
    """To read or write so many bytes. What fits into the cache takes half as long."""
    share = nbytes / device.compute_units
    return share / _UNIT_BANDWIDTH * (1 + min(share / _UNIT_CACHE, 1)) / 2


class Load(NamedTuple):
    """What one launch of the matrix product asks of the device."""

    rounds: int
    """Work-groups on the busiest compute unit."""
    steps: int
    windows: bool
    scalars: bool
    residual: bool
    streaming: float
    turns: int = 1
    """Work-groups that must run one after another, as in a chain."""


class Costs(NamedTuple):
    """Of one tile, as benchmarks/gpu_tiles.py fits them."""

    step: float = 1.0
    """A step of one work-group among many."""
    windows_step: float = 0.0
    scalars_step: float = 0.0
    """What these ways of reading add to that."""
    work_group: float = 1.0
    lone_step: float = 1.0
    """A step of a work-group that has a compute unit to itself."""
    lone_windows_step: float = 0.0
    lone_scalars_step: float = 0.0
    lone_work_group: float = 1.0
    streaming: float = 1.0
    residual: float = 0.0
    """What loading one adds to a work-group."""

    def of(self, load: Load) -> float:
        step = self.step + load.windows * self.windows_step + load.scalars * self.scalars_step
        lone_step = self.lone_step + load.windows * self.lone_windows_step + load.scalars * self.lone_scalars_step
        throughput = load.rounds * (load.steps * step + self.work_group + load.residual * self.residual)
        latency = load.turns * (load.steps * lone_step + self.lone_work_group)
        return blend(throughput, latency, load.streaming * self.streaming)
