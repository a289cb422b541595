"""The tiles of the GPU's matrix product, and the time that each is expected to take. Both come from gpu_tiles.yaml."""

import functools
from dataclasses import dataclass
from pathlib import Path

import yaml

from ocl4dnn.ops.convolution.gpu_product import Product
from ocl4dnn.ops.tensor import ceil_div
from ocl4dnn.runtime.capabilities import Capabilities

TABLE = Path(__file__).with_suffix(".yaml")
PORTABLE = "portable"
"""The family of plain OpenCL C. The others use PTX, and are named after their precision."""


@dataclass(frozen=True)
class Tile:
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
    cached: int = 0
    costs: tuple[float, ...] = ()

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
        return max(16 * self.stages * self.chunks * (self.rows + self.columns), exchange)

    @functools.cached_property
    def name(self) -> str:
        kind = "mma" if self.matrix_units else "gemm"
        shape = f"{self.rows}x{self.columns}x{self.depth}_own{self.own_rows}x{self.own_columns}"
        return f"{kind}_{shape}_stages{self.stages}_s{self.slices}r{self.registers}c{self.cached}"

    def fits(self, device: Capabilities) -> bool:
        # Hopper's driver reports 48 kB, as for every NVIDIA GPU, but grants what the hardware has.
        room = 200_000 if device.ptx_level == 90 else device.local_memory
        return self.items <= device.max_group_size and self.local_bytes < room

    def work_groups(self, product: Product) -> int:
        return ceil_div(product.rows, self.rows) * ceil_div(product.columns, self.columns) * product.groups

    def steps(self, product: Product) -> int:
        return ceil_div(product.depth, self.depth)


@functools.cache
def tiles(family: str) -> list[Tile]:
    table = yaml.safe_load(TABLE.read_text(encoding="utf-8"))
    return [Tile(family, *row) for row in table["tiles"][family]]


def cost(tile: Tile, product: Product, cuts: int, device: Capabilities) -> float:
    load = ceil_div(tile.work_groups(product) * cuts, device.compute_units)
    steps = ceil_div(tile.steps(product), cuts)
    size = tile.rows * tile.columns * (1 + 32 / tile.rows + 32 / tile.columns)
    return load * ((steps * tile.depth + 32) * size / 250e3 + steps * 0.05) + 6 * (cuts > 1)
