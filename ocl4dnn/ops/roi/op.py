"""The one op behind ROIPooling, PSROIPooling and ROIAlign, and its kernel candidates."""

from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar, NamedTuple

from ocl4dnn.ops.base import Argument, Candidate, Launch, Layout, Op, per_element
from ocl4dnn.ops.roi.bins import Binning, Geometry, Table
from ocl4dnn.ops.shares import group_size
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source, specialise

_CELLS_PER_BIN = 6  # typical, since boxes are not known when kernels are chosen
_MOST_TILE = 64
_CPU_PACK_RUN = 512
_CPU_ITEMS_PER_UNIT = 16
_LEAST_STREAMED_BYTES = 8 << 20
_GPU_GROUP = 256
_GPU_PACK_SIDE = 32
_CELL_STEP = 512
_ROIS_PER_GROUP = 80
"""Twice as many where a group works out squares first."""
_QUADS = (4, 2, 1)
_TRIFLING_FEATURES = 1 << 20
"""Copying so few takes less time than a second launch."""


class _Features(NamedTuple):
    """Features as the pooling kernels address them."""

    tensor: Tensor
    strides: tuple[int, int, int, int]
    """Of an image, a part, a row and a column."""
    block_stride: int
    """From one work-item's channels to the next one's."""


class ROIPooling(Op):
    """`source` is N x C x H x W and `boxes` R x 5, with any strides. Outputs are dense, R x channels x bins."""

    source: Tensor
    boxes: Tensor
    target: Tensor
    mask: Tensor | None
    binning: Binning
    is_max: bool
    flag: Tensor | None = None
    """It is raised to one more than the number of a row that is no box of these images, and otherwise left alone."""

    writes: ClassVar[tuple[str, ...]] = ("target", "mask", "flag")
    positions: ClassVar[tuple[str, ...]] = ("boxes", "mask")
    layout: ClassVar[Layout] = Layout.STRIDED

    @property
    def flops(self) -> int:
        return self.target.size * _CELLS_PER_BIN

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        assert all(tensor.is_dense for tensor in self.outputs)
        universal = Candidate("universal", partial(self._universal, device))
        packed, direct = self._gpu_candidates(device) if device.is_gpu else self._cpu_candidates(device)
        repays = self._repays_packing(device)
        if repays or self.source.size < _TRIFLING_FEATURES:
            for name, squares in [("gpu_squares", True)] * (self.is_max and not self.mask) + [("gpu_planes", False)]:
                if quads := self._local_quads(device, squares):
                    yield Candidate(name, partial(self._local_planes, device, quads, squares))
        if repays:
            yield from packed + direct
        elif packed or direct:
            yield from (direct or [Candidate("unpacked", universal.launches)]) + packed
        yield universal

    @property
    def _channels(self) -> int:
        return self.target.shape[1]

    @property
    def _parts(self) -> int:
        return self.source.shape[1] // self._channels

    @property
    def _results(self) -> list[Tensor]:
        return [self.target, self.mask] if self.mask else [self.target]

    def _repays_packing(self, device: Capabilities) -> bool:
        """Whether a copy of the features saves more than it costs."""
        if device.is_gpu:
            return self._channels >= 16 and self.target.size >= self.source.size
        padded = self.source.size // self._channels * max(self._channels, device.vector_width)
        return self._channels > 1 and self.target.size * _CELLS_PER_BIN * 4 >= padded

    def _in_place(self, block: int = 1) -> _Features:
        image, channel, row, column = self.source.strides
        part, step = (1, self._parts) if self.binning.part_per_bin else (self._channels, 1)
        return _Features(self.source, (image, part * channel, row, column), step * channel * block)

    def _program(self, file: str, features: _Features, **defines: Any) -> Source:
        return specialise(
            file,
            **self.binning.defines(),
            **defines,
            FLAGGED=self.flag is not None,
            IS_MAX=self.is_max,
            MASKED=self.mask is not None,
            PART_PER_BIN=self.binning.part_per_bin,
            BOX_TYPE=self.boxes.ctype,
            FEATURE_TYPE=features.tensor.ctype,
            TARGET_TYPE=self.target.ctype,
            MASK_TYPE=self.mask.ctype if self.mask else "int",
        )

    def _pool_arguments(self, features: _Features, table: Table) -> list[Argument]:
        return [*features, self.source.shape[3], *self.target.shape[:2], *table.tensors, *self._results]

    def _universal(self, device: Capabilities) -> list[Launch]:
        features, table = self._in_place(), Table(self.binning, self.source, self.boxes, self.flag)
        program = self._program("roi.cl", features, WIDTH=1, VECTORS=1)
        return [
            per_element(program, "roi_table", table.arguments, table.items, device),
            per_element(program, "roi_pool", self._pool_arguments(features, table), self.target.size, device),
        ]

    def _cpu_candidates(self, device: Capabilities) -> tuple[list[Candidate], list[Candidate]]:
        packed = [Candidate("cpu_packed", partial(self._cpu, device, pack=True))]
        in_vectors = self._parts == 1 and self.source.has_vectors_of(device.vector_width)
        return packed, [Candidate("cpu_direct", partial(self._cpu, device, pack=False))] if in_vectors else []

    def _cpu(self, device: Capabilities, *, pack: bool) -> list[Launch]:
        (images, _, height, width), (rois, channels) = self.source.shape, self.target.shape[:2]
        whole_vectors = ceil_div(channels, device.vector_width)
        vectors = next(count for count in (4, 3, 2, 1) if whole_vectors % count == 0)
        block, blocks, pixels = vectors * device.vector_width, whole_vectors // vectors, height * width
        features, table = self._in_place(block), Table(self.binning, self.source, self.boxes, self.flag)
        if pack:
            copy = Tensor.new((images, blocks, self._parts, height, width, block))
            features = _Features(copy, (copy.strides[0], copy.strides[2], width * block, block), copy.strides[1])
        shape = {"WIDTH": device.vector_width, "VECTORS": vectors, "TILE": _even_tile(self.binning.bins)}
        streamed = self.target.dtype == "float32" and self.target.nbytes >= _LEAST_STREAMED_BYTES
        program = self._program("roi_cpu.cl", features, SOURCE_TYPE=self.source.ctype, STREAMED=streamed, **shape)
        launches = [per_element(program, "roi_table", table.arguments, table.items, device)]
        arguments: list[Argument]
        if pack:
            arguments = [*self._in_place(), channels, self._parts, width, pixels, _CPU_PACK_RUN, features.tensor]
            grid = ceil_div(pixels, _CPU_PACK_RUN), images * blocks * self._parts
            launches.append(Launch(program, "roi_pack", arguments, grid, (1, 1)))
        rois_per_item = ceil_div(rois, ceil_div(device.compute_units * _CPU_ITEMS_PER_UNIT, blocks))
        arguments = [*self._pool_arguments(features, table), rois_per_item]
        return [*launches, Launch(program, "roi_pool", arguments, (ceil_div(rois, rois_per_item), blocks), (1, 1))]

    def _local_quads(self, device: Capabilities, squares: bool) -> int:
        """How many times four planes a group can pool from local memory, or 0."""
        (images, channels, height, width), binning = self.source.shape, self.binning
        in_cells = binning.geometry in (Geometry.ROUNDED_CELLS, Geometry.ROUNDED_PIXELS) and self._parts == 1
        has_even_rows = self.source.strides[2] == width * self.source.strides[3]
        if not (device.is_gpu and in_cells and images == 1 and has_even_rows and self.target.size):
            return 0
        room = min(device.granted_local_memory, device.local_per_item * group_size(device, device.largest_team))
        room -= 8 * (_ROIS_PER_GROUP << squares) * binning.spans
        quad_bytes = 16 * (1 + squares) * round_up(height * width, _CELL_STEP)
        return next((quads for quads in _QUADS if quads * quad_bytes < room and 4 * (quads - 1) < channels), 0)

    def _local_planes(self, device: Capabilities, quads: int, squares: bool) -> list[Launch]:
        (_, channels, height, width), rois = self.source.shape, self.target.shape[0]
        group, blocks = group_size(device, min(512 * quads, device.largest_team)), ceil_div(channels, 4 * quads)
        at_once = max(max(4 // (quads << squares), 1) * device.compute_units // blocks, 1)
        run = ceil_div(rois, round_up(ceil_div(rois, most_rois := _ROIS_PER_GROUP << squares), at_once))
        shape = {"GROUP": group, "MOST_CELLS": round_up(height * width, _CELL_STEP), "MOST_ROIS": most_rois}
        shape |= {"QUADS": quads, "SQUARES": squares}
        program = self._program("roi_gpu_planes.cl", self._in_place(), WIDTH=4, VECTORS=1, **shape)
        arguments: list[Argument] = [self.source, self.source.strides, channels, (height, width), self.boxes]
        arguments += [self.boxes.strides, rois, run, *self.outputs]
        return [Launch(program, "roi_pool_planes", arguments, (blocks * group, ceil_div(rois, run)), (group, 1))]

    def _gpu_candidates(self, device: Capabilities) -> tuple[list[Candidate], list[Candidate]]:
        if self._parts > 1 or device.max_group_size < _GPU_GROUP:
            return [], []
        lane_bytes = 16 * (_even_tile(self.binning.bins) | 1) * len(self._results)
        room = min(device.local_memory, device.local_per_item * _GPU_GROUP)
        fitting = [n for n in (32, 16, 8, 4) if n * lane_bytes <= room and 2 * n < max(self._channels, 9)]
        pack = not self.source.has_vectors_of(4)
        names = ("gpu_tiled", "gpu_narrow")
        found = [Candidate(name, partial(self._gpu, device, n, pack)) for name, n in zip(names, fitting, strict=False)]
        return (found, []) if pack else ([], found)

    def _gpu(self, device: Capabilities, lanes: int, pack: bool) -> list[Launch]:
        (images, channels, height, width), bins = self.source.shape, self.binning.bins
        last = Tensor.new_channels_last(self.source.shape, 4, self.source.dtype) if pack else self.source
        features = _Features(last, (last.strides[0], 0, last.strides[2], last.strides[3]), 0)
        table, tile = Table(self.binning, self.source, self.boxes, self.flag), _even_tile(bins)
        group = min(_GPU_GROUP * (1 + self.is_max), device.largest_team)  # a maximum needs few registers
        workers = ceil_div(tile, ceil_div(tile, group // lanes))
        shape = {"WIDTH": 4, "VECTORS": 1, "LANES": lanes, "WORKERS": workers, "TILE": tile}
        program = self._program("roi_gpu.cl", features, **shape)
        first = per_element(program, "roi_table", table.arguments, table.items, device)
        if pack:
            squares = images * ceil_div(height * width, _GPU_PACK_SIDE) * ceil_div(last.pitch, _GPU_PACK_SIDE)
            arguments: list[Argument] = [self.source, self.source.strides, channels, last.pitch, last, *table.arguments]
            first = Launch(program, "roi_pack", arguments, (squares * _GPU_GROUP + first.grid[0],), (_GPU_GROUP,))
        groups = self.target.shape[0] * ceil_div(channels, 4 * lanes) * ceil_div(bins, tile)
        size = lanes * workers
        return [first, Launch(program, "roi_pool", self._pool_arguments(features, table), (groups * size,), (size,))]


def _even_tile(bins: int) -> int:
    return ceil_div(bins, ceil_div(bins, _MOST_TILE))
