"""The gradient of the features that were pooled over boxes."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op, per_element
from ocl4dnn.ops.roi.bins import Binning, Geometry, Table
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source, specialise

_BAND_CELLS = 3072
_GROUP, _MASK_GROUP = 512, 384
"""Through a mask, four of the latter have just enough registers to share a compute unit."""
_IN_FLIGHT = 5


class ROIGradient(Op):
    """`source` is the gradient of the bins, and `target` that of the features."""

    source: Tensor
    boxes: Tensor
    found: Tensor | None
    """A maximum needs its mask, or if it is one of samples, the features."""
    target: Tensor
    binning: Binning

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if device.is_gpu and self.target.shape[3] <= _BAND_CELLS and device.local_memory > 8 * _BAND_CELLS:
            yield Candidate("gpu_teams", partial(self._teams, device))
        yield Candidate("universal", partial(self._universal, device))

    def _teams(self, device: Capabilities) -> list[Launch]:
        images, channels, height, width = self.target.shape
        group, in_flight = (_MASK_GROUP, _IN_FLIGHT) if self._is_through_mask else (_GROUP, 1)
        group = min(group, device.max_group_size)
        loading = {"IN_FLIGHT": in_flight, "PTX": device.ptx_level >= 80}
        program, first, arguments = self._parts(device, GROUP=group, BAND_CELLS=_BAND_CELLS, **loading)
        bands = ceil_div(height, _BAND_CELLS // width)
        arguments.append(ceil_div(height, bands) * width)
        grid = images * channels * group, bands
        return [*first, Launch(program, "roi_gradient_teams", arguments, grid, (group, 1))]

    def _universal(self, device: Capabilities) -> list[Launch]:
        (program, first, arguments), planes = self._parts(device), self.target.shape[0] * self.target.shape[1]
        if device.is_gpu:
            return [*first, per_element(program, "roi_gradient", arguments, planes, device)]
        # Lanes that each follow a plane of their own would only be slower.
        return [*first, Launch(program, "roi_gradient", arguments, (planes,), (1,))]

    @property
    def _is_through_mask(self) -> bool:
        return self.found is not None and self.binning.geometry is not Geometry.SINGLE_SAMPLES

    def _parts(self, device: Capabilities, **defines: Any) -> tuple[Source, list[Launch], list[Argument]]:
        """The program, the launch that fills the table of bins if one is needed, and the arguments of the next."""
        table = Table(self.binning, self.target, self.boxes, None)
        program = specialise(
            "roi_gradient.cl",
            **self.binning.defines(),
            **defines,
            IS_MAX=self.found is not None,
            PART_PER_BIN=self.binning.part_per_bin,
            MASK_TYPE=(self.found or self.source).ctype,
            BOX_TYPE="float",
            FEATURE_TYPE="float",
            FLAGGED=False,
            MASKED=False,
            WIDTH=1,
            VECTORS=1,
        )
        arguments: list[Argument] = [self.source, self.found or self.source, self.target, self.target.shape]
        arguments += [*self.source.shape[:2], self.boxes]
        if self._is_through_mask:
            return program, [], [*arguments, self.boxes, self.boxes]
        first = per_element(program, "roi_table", table.arguments, table.items, device)
        return program, [first], [*arguments, *table.tensors[1:]]
