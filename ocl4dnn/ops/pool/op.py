"""The pooling op: its description, and the list of its kernel candidates."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ocl4dnn.ops.base import Candidate, Launch, per_element
from ocl4dnn.ops.pool import cpu, gpu
from ocl4dnn.ops.pool.spec import PoolSpec
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.ops.window import Axis
from ocl4dnn.runtime.capabilities import Capabilities

_LEAST_SPREAD_CELLS = 2**14


class Pool(PoolSpec):
    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if self._is_better_by_axes(device) and (device.is_gpu or not cpu.is_better_across_planes(self, device)):
            yield Candidate("by_axes", partial(self._by_axes, device))
        yield from self._single_kernels(device)

    def _single_kernels(self, device: Capabilities) -> Iterator[Candidate]:
        family = gpu if device.is_gpu else cpu
        if self.is_channels_last and (self.source.shape[1] > 1 or not self.is_planar):
            yield from family.channels_last_candidates(self, device)
        elif self.is_planar and self.images_last == 1:
            yield from family.planar_candidates(self, device)
        yield Candidate("universal", partial(self._universal, device))

    def _is_better_by_axes(self, device: Capabilities) -> bool:
        """Pooling rows and then columns saves work where large windows overlap, and spreads a few huge ones out."""
        exact = self.method == "MAX" or (self.method != "STOCHASTIC" and self.source.dtype == "float32")
        if self.mask or not exact or min(self.kernel) == 1 or self.is_deep:
            return False
        cells = self.kernel[0] * self.kernel[1]
        if self.is_global and self.window_varies:
            outputs = self.target.size if self.is_planar else self.target.shape[0]
            return cells >= _LEAST_SPREAD_CELLS and outputs < 4 * device.compute_units and device.is_gpu
        overlaps = all(kernel > 5 * stride for kernel, stride in zip(self.kernel, self.stride, strict=True))
        return overlaps and not self.window_varies and self.target.shape[2:] != (1, 1)

    def _by_axes(self, device: Capabilities) -> list[Launch]:
        images, channels, height, width = self.source.shape
        shape, dtype = (images, channels, height, self.target.shape[3]), self.source.dtype
        lanes = next((n for n in (16, 8, 4) if self.source.has_vectors_of(n)), 1)
        between = Tensor.new(shape, dtype) if self.is_planar else Tensor.new_channels_last(shape, lanes, dtype)
        across, down = (
            replace(self, target=between, rows=Axis(height), rectifies=False),
            replace(self, source=between, columns=Axis(shape[3])),
        )
        if self.is_global and self.is_planar:  # each row is a whole plane, for which there are faster kernels
            lines = (images, channels * height, 1)
            across = replace(
                across, source=self.source.reshape(*lines, width), target=between.reshape(*lines, 1), rows=Axis()
            )
        return [launch for op in (across, down) for launch in next(op._single_kernels(device)).launches()]

    def _universal(self, device: Capabilities) -> list[Launch]:
        source = self.program("pool.cl", device, fixed=False, WIDTH=1, PLANAR=not self.is_channels_last)
        return [per_element(source, "pool", self.arguments(), self.target.size, device)]
