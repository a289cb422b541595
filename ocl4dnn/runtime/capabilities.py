"""What a device can do, as plain values. Kernel candidates choose by these and never by vendor."""

from ocl4dnn.record import Record


class Capabilities(Record):
    is_gpu: bool
    """Whether kernels should be many small work-items, not a few that loop over vectors."""
    compute_units: int
    """Cores, or a GPU's lanes in units of 128."""
    vector_width: int
    """Floats in one CPU vector register: 4, 8 or 16. Always 4 on a GPU, the widest single load."""
    vector_registers: int
    max_group_size: int
    local_memory: int
    first_cache: int = 32768
    """The bytes of a core's first-level cache for data, on a CPU."""
    sub_groups: bool = False
    """The `sub_group_*` built-ins."""
    sub_group_size: int = 0
    """The lanes of a sub-group, where the driver says or lets us choose."""
    half_arithmetic: bool = False
    prefetch: bool = False
    """Whether `__builtin_prefetch` reaches a real processor."""
    ptx_level: int = 0
    """The compute capability times ten where inline PTX works, otherwise 0."""
    exact_division: bool = False
    """Whether programs are built with correctly rounded division on request."""
    most_sums: int = 64
    largest_team: int = 256
    local_per_item: int = 1024
    shuffle_rate: int = 0
    """These four are a GPU's: see gpu_families.py."""
    chain_groups: int = 0
    """How many work-groups run a chain of kernels in one launch, or 0 where that cannot be done."""
    has_fitted_costs: bool = True
    """Whether the tiles' costs were measured on such a GPU. If not, the tuner is offered all tiles."""
    winograd: bool = True
    """Whether the caller allows Winograd's convolution."""

    @property
    def granted_local_memory(self) -> int:
        """Hopper's driver reports 48 kB, as for every NVIDIA GPU, but grants what the hardware has."""
        return 228_000 if self.ptx_level == 90 else self.local_memory
