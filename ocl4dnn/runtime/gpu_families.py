"""What OpenCL does not report of a GPU, by its maker. Only NVIDIA's figures were measured.

The others follow from the makers' compilers (`benchmarks/gpu_compilers.py`) and from their published designs.
"""

import re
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
    shuffle_rate: int = 0
    """Multiply-adds in a microsecond on 128 lanes, by inputs from other lanes. Tiles in local memory make 100,000.

    Intel's instructions read another lane's register directly, and AMD's need one more instruction.
    """


_STANDARD_LANES = 128
"""Kernels are sized by compute units of this many lanes."""
_AMD, _MOBILE = Family(64, 16, local_per_item=85, shuffle_rate=70_000), Family(32, 16)
FAMILIES = {
    "nvidia": Family(128, 64, largest_team=1024),
    "intel": Family(8, 16, shuffle_rate=130_000),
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


def ptx_level(name: str, major: int, minor: int) -> int:
    """Turing's smaller chips lack matrix units, and imitate them slowly. They count as the generation before."""
    level = major * 10 + minor
    return 70 if level == 75 and re.search(r"GTX|MX|\bT\d{3}", name) else level
