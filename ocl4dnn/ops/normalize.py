"""Gives the channels of each pixel a norm of one."""

import math
from collections.abc import Iterator
from functools import partial

from ocl4dnn.ops.base import Argument, Candidate, Following, Launch
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

_MOST_ITEMS = 256
_FEW_CHANNELS = 2048


class Normalize(Following):
    """`scale * x / sqrt(sum(x * x) + eps)` over axis 1, or with `order` 1, `scale * x / (sum(abs(x)) + eps)`."""

    scale: Tensor
    """One value for each channel, or one for all."""
    eps: float
    order: int = 2

    @property
    def flops(self) -> int:
        return 4 * self.target.size

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        group = min(_MOST_ITEMS, device.max_group_size)
        if not device.is_gpu:
            yield Candidate("cpu_vector", partial(self._launches, device.vector_width, 1, 1))
        elif self._is_channels_last:
            lanes = math.gcd(32, group) if self.source.shape[1] <= _FEW_CHANNELS else group
            yield Candidate("gpu_group", partial(self._launches, 1, lanes, group))
        yield Candidate("universal", partial(self._launches, 1, 1, min(64, group)))

    @property
    def _is_channels_last(self) -> bool:
        return bool(self.source.pitch and self.target.pitch)

    def _launches(self, width: int, lanes: int, group: int) -> list[Launch]:
        source = specialise(
            "normalize.cl",
            TYPE=self.source.ctype,
            WIDTH=width,
            LANES=lanes,
            GROUP=group,
            EPS=float(self.eps),
            ORDER=self.order,
            SCALE_STEP=self.scale.size > 1,
        )
        images, channels, *sizes = self.source.shape
        plane = math.prod(sizes)
        arguments: list[Argument]
        if self._is_channels_last:
            kernel, items = "normalize_pixels", images * plane * lanes
            arguments = [images * plane, channels, self.source, self.source.pitch, self.target, self.target.pitch]
        else:
            kernel, items = "normalize_planes", images * ceil_div(plane, width)
            arguments = [items, channels, plane, self.source, self.target]
        return [Launch(source, kernel, [*arguments, self.scale], (round_up(items, group),), (group,))]
