"""What OpenCL does not report of a GPU, by its maker. Only NVIDIA's figures were measured.

The others follow from the makers' compilers (`benchmarks/gpu_compilers.py`) and from their published designs.
"""

from typing import NamedTuple


class Family(NamedTuple):
    unit_lanes: int
    """The lanes of what the driver counts as one compute unit."""
    most_sums: int
    """How many sums a work-item can keep without a spill, and with enough others beside it to hide waits."""
    largest_team: int = 256
    """The largest work-group that is worth using."""
    local_per_item: int = 1024
    """With more bytes of local memory for each work-item, too few groups share a compute unit."""


_STANDARD_LANES = 128
"""Kernels are sized by compute units of this many lanes."""
_AMD, _MOBILE = Family(64, 16, local_per_item=85), Family(32, 16)
FAMILIES = {
    "nvidia": Family(128, 64, largest_team=1024),
    "intel": Family(8, 16),
    "amd": _AMD,
    "advanced micro": _AMD,
    "apple": Family(128, 16),
    "arm": _MOBILE,
    "qualcomm": Family(128, 16),
    "imagination": _MOBILE,
}
_UNKNOWN = Family(128, 32)


def _family_of(vendor: str) -> Family:
    return next((family for name, family in FAMILIES.items() if vendor.lower().startswith(name)), _UNKNOWN)


def gpu_traits(vendor: str, reported_units: int) -> dict[str, int]:
    """The fields of `Capabilities` that follow from the family."""
    traits = _family_of(vendor)._asdict()
    return {"compute_units": max(reported_units * traits.pop("unit_lanes") // _STANDARD_LANES, 1), **traits}
