"""The gradient of a pooling."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from ocl4dnn.ops.base import Argument, Candidate, Following, Launch, per_element
from ocl4dnn.ops.pool.spec import PoolSpec
from ocl4dnn.ops.shares import RESIDENT_ITEMS, cpu_share
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source

_WIDE_TILE = 2, 4
_ROWS_PER_SHARED_ROW = 4
_MOST_TAPS = 5
_MOST_REPEATS = 16
_ALIGNING_PLANES = 32
"""So many planes fill whole cache lines."""


class PoolGradient(Following):
    """`source` is the gradient of the windows of `forward`, which is a MAX, an AVE or a SUM."""

    forward: PoolSpec
    """Only its settings count, and not its tensors."""
    mask: Tensor | None = None
    """A MAX pooling's int32 indices within their planes, with its axes in the order that `forward` gives them."""

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        spec, width, target = self._spec, device.vector_width, self.target
        mask = spec.mask_view
        in_vectors = self.source.has_vectors_of(width) and target.has_vectors_of(width)
        if in_vectors and (not mask or mask.strides[1] == 1):
            yield Candidate("gpu_pixels" if device.is_gpu else "cpu_pixels", partial(self._pixels, device))
        elif spec.is_planar and not device.is_gpu:
            yield Candidate("cpu_planes", partial(self._planes, device))
        elif self._fits_tiles:
            yield Candidate("gpu_tiles", partial(self._tiles, device))
        elif spec.is_planar:
            yield Candidate("gpu_repeated", partial(self._repeated, device))
        yield Candidate("universal", partial(self._cells, device))

    @property
    def _spec(self) -> PoolSpec:
        return replace(self.forward, source=self.target, target=self.source, mask=self.mask)

    @property
    def _tile(self) -> tuple[int, int]:
        """Rows and columns. Where windows lie a cell apart, neighbouring work-items should read neighbours."""
        rows = _ROWS_PER_SHARED_ROW * min(max(self.forward.rows.span - 1, 1), _MOST_TAPS - 1)
        return (rows, 1) if self.forward.stride[1] == 1 else _WIDE_TILE

    @property
    def _fits_tiles(self) -> bool:
        spec, target, (rows, columns) = self._spec, self.target, self._tile
        is_small = spec.is_compact and not spec.window_varies and max(spec.kernel) <= _MOST_TAPS
        is_aligned = target.shape[3] % columns == target.offset % columns == 0
        in_whole_strides = rows % spec.stride[0] == columns % spec.stride[1] == 0
        return bool(self.mask) and spec.is_planar and is_small and is_aligned and in_whole_strides

    def _parts(self, device: Capabilities, fixed: bool, **constants: Any) -> tuple[Source, list[Argument]]:
        spec = self._spec
        fixed = fixed and spec.is_compact and not spec.window_varies
        cells, windows, *others = spec.arguments()
        return spec.program("pool_gradient.cl", device, fixed=fixed, **constants), [windows, cells, *others]

    def _cells(self, device: Capabilities) -> list[Launch]:
        program, arguments = self._parts(device, False, KIND="CELLS", WIDTH=1)
        arguments += [self.source.strides, self.target.strides]
        return [per_element(program, "pool_gradient", arguments, self.target.size, device)]

    def _repeated(self, device: Capabilities) -> list[Launch]:
        planes = self.target.shape[0] * self.target.shape[1]
        most = min(_MOST_REPEATS, self.target.size // (RESIDENT_ITEMS * device.compute_units))
        repeats = max(count for count in range(1, max(most, 1) + 1) if planes % count == 0)
        shape = {"REPEATS": repeats, "APART": math.gcd(planes // repeats, _ALIGNING_PLANES)}
        if self.forward.adaptive:  # whose windows are counted by the layer, and not by the blob
            shape |= zip(("OUT_D", "OUT_H", "OUT_W"), self._spec.counts, strict=True)
        program, arguments = self._parts(device, True, KIND="REPEATED", WIDTH=1, **shape)
        return [per_element(program, "pool_gradient_repeated", arguments, self.target.size // repeats, device)]

    def _tiles(self, device: Capabilities) -> list[Launch]:
        (rows, columns), height = self._tile, self.forward.rows.size
        program, arguments = self._parts(device, True, KIND="TILES", WIDTH=columns, ROWS=rows)
        count = self.target.size // height * ceil_div(height, rows) // columns
        return [per_element(program, "pool_gradient_tiles", arguments, count, device)]

    def _pixels(self, device: Capabilities) -> list[Launch]:
        (images, channels, height, columns), width = self.target.shape, device.vector_width
        mask = self._spec.mask_view
        whole = bool(mask and mask.has_vectors_of(width))
        program, arguments = self._parts(device, True, KIND="PIXELS", WIDTH=width, WHOLE_MASK=whole)
        if device.is_gpu:
            count = images * height * columns * ceil_div(channels, width)
            return [per_element(program, "pool_gradient_pixels", arguments, count, device)]
        return [Launch(program, "pool_gradient_pixels", arguments, (images * height,), (1,))]

    def _planes(self, device: Capabilities) -> list[Launch]:
        planes = self.target.shape[0] * self.target.shape[1]
        program, arguments = self._parts(device, not self.mask, KIND="PLANES", WIDTH=device.vector_width)
        run = cpu_share(device, planes, self.target.size)
        return [Launch(program, "pool_gradient_planes", [*arguments, run], (ceil_div(planes, run),), (1,))]
