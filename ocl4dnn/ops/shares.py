"""How a reduction is shared out: among teams of a GPU's work-items (team.h), or among a CPU's cores."""

from typing import NamedTuple

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source

RESIDENT_ITEMS = 1024  # in one compute unit, enough to hide the wait for memory
_LEAST_CPU_SHARE = 8192
_SHARES_PER_CORE = 8
_CACHED_BYTES = 2**24


def power_above(value: int) -> int:
    """The least power of two that is at least `value`."""
    return 1 << max(value - 1, 0).bit_length()


def power_below(value: int) -> int:
    """The greatest power of two that is at most `value`, or 1."""
    return 1 << max(value.bit_length() - 1, 0)


def group_size(device: Capabilities, wanted: int = 256) -> int:
    return power_below(min(wanted, device.max_group_size))


def team_to_fill(device: Capabilities, tasks: int) -> int:
    """The team size at which this many tasks keep the whole device busy."""
    return power_below(device.compute_units * RESIDENT_ITEMS // max(tasks, 1))


class Teams(NamedTuple):
    group: int
    across: int
    size: int

    def exchange(self, device: Capabilities) -> str:
        if device.ptx_level and self.group >= 32:
            return "BY_WARP"
        return "BY_SUB_GROUP" if device.sub_groups and self.size == self.group else "BY_LOCAL_MEMORY"

    def launch(self, source: Source, kernel: str, arguments: list[Argument], tasks: int, *more: Argument) -> Launch:
        groups = ceil_div(tasks, self.group // self.size)
        return Launch(
            source, kernel, [*arguments, self.across, self.size, *more], (groups * self.group,), (self.group,)
        )


def cpu_share(device: Capabilities, tasks: int, elements: int) -> int:
    """Tasks for each work-item, where all tasks together read this many elements."""
    items = min(device.compute_units * _SHARES_PER_CORE, max(elements // _LEAST_CPU_SHARE, 1))
    return max(ceil_div(tasks, items), 1)


def outgrows_cache(*tensors: Tensor) -> bool:
    """Whether a result would have left a CPU's cache before anyone reads it."""
    return sum(tensor.nbytes for tensor in tensors) > 2 * _CACHED_BYTES
