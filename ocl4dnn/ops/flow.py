"""The two ops of optical flow: comparing displaced patches, and warping an image."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op, per_element
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


class Correlate(Op):
    """The mean product of square patches of two images, for a square of displacements. Both have zeros around them."""

    first: Tensor
    """Images x rows x columns x channels, like `second`."""
    second: Tensor
    target: Tensor
    """Images x displacements (by y, then x) x rows x columns."""
    side: int
    start: int
    """The first patch begins at this row and column, and the others follow by `stride`."""
    stride: int
    reach: int
    """Along each axis there are this many displacements to either side, `step` pixels apart."""
    step: int

    @property
    def flops(self) -> int:
        return 2 * self.target.size * self.side**2 * self.first.shape[3]

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if not device.is_gpu:
            yield Candidate("cpu_vector", partial(self._launches, device, device.vector_width, whole_pixels=True))
        yield Candidate("universal", partial(self._launches, device, 4))

    def _launches(self, device: Capabilities, width: int, whole_pixels: bool = False) -> list[Launch]:
        source = specialise("correlate.cl", WIDTH=width, SIDE=self.side, WHOLE_PIXELS=whole_pixels)
        geometry = (self.start, self.stride, self.reach, self.step)
        arguments: list[Argument] = [
            self.first,
            self.second,
            self.first.shape,
            self.target,
            self.target.shape,
            geometry,
        ]
        if whole_pixels:
            return [Launch(source, "correlate", arguments, (self.target.size // self.target.shape[1],), (1,))]
        return [per_element(source, "correlate", arguments, self.target.size, device)]


class Warp(Op):
    """Each pixel of `target` is `source`, sampled bilinearly at its own place plus its flow."""

    source: Tensor
    flow: Tensor
    """Images x (along x, along y) x rows x columns."""
    target: Tensor
    outside: float
    """The value of a pixel whose flow leaves the image."""

    positions: ClassVar[tuple[str, ...]] = ("flow",)

    @property
    def flops(self) -> int:
        return 9 * self.target.size

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        arguments: list[Argument] = [self.source, self.flow, self.target, self.target.shape, self.outside]
        pixels = self.flow.size // 2
        yield Candidate("universal", lambda: [per_element(specialise("warp.cl"), "warp", arguments, pixels, device)])
