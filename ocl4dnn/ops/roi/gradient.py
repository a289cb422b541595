"""The gradient of the features that were pooled over boxes."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op, per_element
from ocl4dnn.ops.roi.bins import Binning, Geometry, Table
from ocl4dnn.ops.shares import team_to_fill
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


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
        images, channels, height, _ = self.target.shape
        if device.is_gpu and self.binning.geometry is not Geometry.SINGLE_SAMPLES:
            rows = ceil_div(height, team_to_fill(device, images * channels))
            yield Candidate("gpu_bands", partial(self._launches, device, rows))
        yield Candidate("universal", partial(self._launches, device, height))

    def _launches(self, device: Capabilities, band_rows: int) -> list[Launch]:
        (images, channels, height, _), table = self.target.shape, Table(self.binning, self.target, self.boxes, None)
        program = specialise(
            "roi_gradient.cl",
            **self.binning.defines(),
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
        arguments: list[Argument] = [self.source, self.found or self.source, self.target, self.target.shape, band_rows]
        arguments += [*self.source.shape[:2], *table.tensors]
        count = images * channels * ceil_div(height, band_rows)
        # On a CPU, lanes that each follow a plane of their own would only be slower.
        each = per_element(program, "roi_gradient", arguments, count, device)
        each = each if device.is_gpu else Launch(program, "roi_gradient", arguments, (count,), (1,))
        return [per_element(program, "roi_table", table.arguments, table.items, device), each]
