"""The tiles of the GPU's matrix product, and the time that each is expected to take. Both come from gpu_tiles.yaml."""

import functools
from dataclasses import field
from pathlib import Path
from typing import Any

import yaml

from ocl4dnn.ops import chain
from ocl4dnn.ops.convolution.gpu_costs import Costs, Load, stream_time
from ocl4dnn.ops.convolution.gpu_product import POINTS, SCALARS, WINDOWS, Product, Walk
from ocl4dnn.ops.tensor import ceil_div
from ocl4dnn.record import Record
from ocl4dnn.runtime.capabilities import Capabilities

TABLE = Path(__file__).with_suffix(".yaml")
PORTABLE = "portable"
"""The family of plain OpenCL C. The others use PTX, and are named after their precision."""
_MOST_STAGES = 6


class Tile(Record):
    """See convolution_gpu_gemm.cl."""

    family: str
    rows: int
    columns: int
    chunks: int
    own_rows: int
    own_columns: int
    slices: int
    stages: int
    registers: int = 0
    """A limit for the compiler, or 0."""
    warp_groups: int = 0
    """Whether it uses Hopper's products of four warps."""
    taps: int = 1
    """3 if neighbouring rows share what they load."""
    costs: Costs = field(default=Costs(), kw_only=True)

    @property
    def matrix_units(self) -> bool:
        return self.family in ("tf32", "fp16")

    @property
    def width(self) -> int:
        return 8 if self.family == "fp16" else 4

    @property
    def depth(self) -> int:
        return self.chunks * self.width

    @functools.cached_property
    def items(self) -> int:
        owners = self.rows * self.columns // (self.own_rows * self.own_columns) * self.slices
        return owners * 32 if self.matrix_units else owners

    @functools.cached_property
    def local_bytes(self) -> int:
        exchange = 4 * self.rows * self.columns * self.slices if self.slices > 1 else 0
        return max(self.stages * self._stage_bytes, exchange)

    @property
    def _stage_bytes(self) -> int:
        return 16 * self.chunks * (self.rows + 8 * (self.taps > 1) + self.taps * self.columns)

    def stages_for(self, work_groups: int, device: Capabilities) -> int:
        """Warp groups that are too few to hide each other's waits fill the spare local memory with further stages."""
        neighbours = ceil_div(work_groups, device.compute_units)
        room = device.granted_local_memory // neighbours // self._stage_bytes
        return max(self.stages, min(room, _MOST_STAGES)) if self.warp_groups else self.stages

    @property
    def units(self) -> str:
        return "wgmma" if self.warp_groups else "mma" if self.matrix_units else "gemm"

    @functools.cached_property
    def name(self) -> str:
        return f"{self.units}_{self.rows}x{self.columns}x{self.depth}{'x3' if self.taps > 1 else ''}"

    @property
    def fits_chain(self) -> bool:
        is_plain = not (self.registers or self.warp_groups)
        return is_plain and self.items == chain.GROUP and self.local_bytes < chain.MOST_LOCAL_BYTES

    def fits(self, device: Capabilities) -> bool:
        if self.warp_groups and device.ptx_level != 90:
            return False
        is_light = self.matrix_units or self.own_rows * self.own_columns <= device.most_sums
        room = min(device.granted_local_memory, device.local_per_item * self.items + 1)
        return is_light and self.items <= device.max_group_size and self.local_bytes < room

    def can_read(self, product: Product) -> bool:
        if self.taps > 1:
            return product.reading == WINDOWS and product.x == Walk(product.x.size, 3, 1, 1, 1)
        return not self.warp_groups or product.reading in (POINTS, WINDOWS)

    def work_groups(self, product: Product) -> int:
        return ceil_div(product.rows, self.rows) * ceil_div(product.columns, self.columns) * product.groups

    def steps(self, product: Product) -> int:
        return ceil_div(product.depth, self.depth * self.taps)

    def load(self, product: Product, cuts: int, traffic: int, residual: bool, device: Capabilities) -> Load:
        """`traffic` counts the bytes of all tensors, each once."""
        rounds = ceil_div(self.work_groups(product) * cuts, device.compute_units)
        steps = ceil_div(self.steps(product), cuts)
        streaming = stream_time(traffic, device)
        return Load(rounds, steps, product.reading == WINDOWS, product.reading == SCALARS, residual, streaming)


@functools.cache
def _table() -> Any:
    return yaml.load(TABLE.read_text(encoding="utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader))


@functools.cache
def tiles(family: str) -> list[Tile]:
    return [Tile(family, *shape, costs=Costs(*costs)) for shape, costs in _table()["tiles"][family]]
