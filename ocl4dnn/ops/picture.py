"""Turns pictures of bytes into a net's input."""

from collections.abc import Iterator
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Launch, Layout, Op
from ocl4dnn.ops.constant import Constant
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

MOST_CHANNELS = 4
_LEAST_ITEM_OUTPUTS = 8192


class Picture(Op):
    """`target = (resampled(source) - mean) * scale`, from dense N x H x W x C bytes to dense N x C x h x w floats."""

    source: Tensor
    target: Tensor
    rows: Constant
    """For each row of the target, as 4 x h: the two rows of the source around it, and their weights out of 2048."""
    columns: Constant
    mean: Constant
    """A value for each channel of the target, or C x h x w."""
    scale: Constant
    """A value for each channel of the target."""
    swap: bool = False
    """Whether the first and third channels change places."""

    layout: ClassVar[Layout] = Layout.STRIDED

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        batch, channels, height, width = self.target.shape
        lines = batch * height
        if not device.is_gpu and width >= device.vector_width and self.source.shape[2] * channels >= 4:
            items = max(1, min(4 * device.compute_units, self.target.size // _LEAST_ITEM_OUTPUTS))
            yield self._candidate("cpu", device.vector_width, (width, ceil_div(lines, items)), 1)
        yield self._candidate("universal", 1, (1, ceil_div(lines, 65535)), min(64, device.max_group_size))

    def _candidate(self, name: str, lanes: int, share: tuple[int, int], group: int) -> Candidate:
        batch, channels, height, width = self.target.shape
        program = specialise("picture.cl", WIDTH=lanes, CHANNELS=channels, MEAN_PICTURE=len(self.mean.shape) > 1)
        arguments: list[Argument] = [self.source, self.source.shape[1:3], self.target, self.target.shape]
        arguments += [*map(Tensor.of, (self.rows, self.columns, self.mean, self.scale)), int(self.swap), share]
        grid = round_up(ceil_div(width, share[0]), group), ceil_div(batch * height, share[1])
        return Candidate(name, lambda: [Launch(program, "picture", arguments, grid, (group, 1))])
