"""The gradient of the features that were pooled over boxes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op, per_element
from ocl4dnn.ops.roi.bins import Binning, Table
from ocl4dnn.ops.shares import group_size
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

_BAND_CELLS = 3072


@dataclass(frozen=True)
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
        (images, channels, height, width), group = self.target.shape, group_size(device, 512)
        first, arguments = self._table(device, GROUP=group, BAND_CELLS=_BAND_CELLS)
        bands = ceil_div(height, _BAND_CELLS // width)
        arguments.append(ceil_div(height, bands) * width)
        grid = images * channels * group, bands
        return [first, Launch(first.source, "roi_gradient_teams", arguments, grid, (group, 1))]

    def _universal(self, device: Capabilities) -> list[Launch]:
        (first, arguments), planes = self._table(device), self.target.shape[0] * self.target.shape[1]
        if device.is_gpu:
            return [first, per_element(first.source, "roi_gradient", arguments, planes, device)]
        # Lanes that each follow a plane of their own would only be slower.
        return [first, Launch(first.source, "roi_gradient", arguments, (planes,), (1,))]

    def _table(self, device: Capabilities, **defines: Any) -> tuple[Launch, list[Argument]]:
        """The launch that fills the table of bins, and the arguments of the one that follows."""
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
        arguments += [*self.source.shape[:2], *table.tensors]
        return per_element(program, "roi_table", table.arguments, table.items, device), arguments
