"""Local response normalisation."""

from collections.abc import Iterator
from dataclasses import field
from functools import partial

from ocl4dnn.ops.base import Argument, Candidate, Following, Launch, per_element, turnable
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source, specialise

_CPU_VALUES = 4096
"""For one work-item."""
_MOST_SHUFFLED_RADIUS = 8


class LocalResponse(Following):
    """`target = source * (base + weight * sum(source ** 2)) ** -beta`, summed over `radius` channels to each side."""

    radius: int
    base: float
    weight: float
    beta: float
    within_channel: bool = False
    """Sum over rows and columns instead."""
    form: str = field(default="NORMALISED", repr=False)
    """DENOMINATOR leaves out the power and the product, and PLAIN_SUM the squares as well."""

    @property
    def flops(self) -> int:
        return self.target.size * (2 * (2 * self.radius + 1) ** (2 if self.within_channel else 1) + 4)

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        source, target, width = self.source, self.target, device.vector_width
        in_vectors = source.has_vectors_of(width) and target.has_vectors_of(width)
        if in_vectors and (self.within_channel or self.radius <= _MOST_SHUFFLED_RADIUS):
            yield Candidate(f"{'gpu' if device.is_gpu else 'cpu'}_channels_last", partial(self._channels_last, device))
        elif source.is_dense and target.is_dense and not device.is_gpu and not self.within_channel:
            yield Candidate("cpu_planes", partial(self._planes, device))
        yield Candidate("universal", partial(self._universal, device))

    def _program(self, device: Capabilities, width: int, window_sum: str = "0.0f") -> Source:
        return specialise(
            "lrn.cl",
            generated=f"#define WINDOW_SUM(squares) {window_sum}",
            TYPE=self.source.ctype,
            WIDTH=width,
            RADIUS=self.radius,
            WITHIN=self.within_channel,
            BASE=self.base,
            WEIGHT=self.weight,
            BETA=self.beta,
            FORM=self.form,
            ON_CPU=not device.is_gpu,
        )

    def _universal(self, device: Capabilities) -> list[Launch]:
        return [per_element(self._program(device, 1), "lrn", self._arguments(), self.target.size, device)]

    def _planes(self, device: Capabilities) -> list[Launch]:
        images, channels, height, width = self.source.shape
        grid = (images * channels * ceil_div(height * width, _CPU_VALUES),)
        program = self._program(device, device.vector_width)
        return [Launch(program, "lrn_planes", [*self._arguments(), _CPU_VALUES], grid, (1,))]

    def _channels_last(self, device: Capabilities) -> list[Launch]:
        source, target, width = self.source, self.target, device.vector_width
        if device.is_gpu and source.dtype == "float16" and source.has_vectors_of(8) and target.has_vectors_of(8):
            width = 8
        program = self._program(device, width, _window_sum(0 if self.within_channel else self.radius, width))
        arguments: list[Argument] = [source, _pixel_strides(source), target, _pixel_strides(target), source.shape]
        channels = source.shape[1]
        pixels = source.size // channels
        if device.is_gpu:
            count = pixels * ceil_div(channels, width)
            return [turnable(per_element(program, "lrn_channels_last", arguments, count, device))]
        run = ceil_div(_CPU_VALUES, channels)
        return [Launch(program, "lrn_channels_last", [*arguments, run], (ceil_div(pixels, run),), (1,))]

    def _arguments(self) -> list[Argument]:
        return [self.source, self.source.strides, self.target, self.target.strides, self.source.shape]


def _pixel_strides(tensor: Tensor) -> Shape:
    """Those of a channels-last tensor, also for axes of one entry."""
    _, _, height, width = tensor.shape
    return height * width * tensor.pitch, 1, width * tensor.pitch, tensor.pitch


def _window_sum(radius: int, width: int) -> str:
    """Each shifted vector is spelled lane by lane, which compilers turn into one shuffle."""
    middle = ceil_div(radius, width) * width
    shifted = (range(start, start + width) for start in range(middle - radius, middle + radius + 1))
    vectors = (", ".join(f"squares[{lane // width}].s{lane % width:x}" for lane in lanes) for lanes in shifted)
    return " + ".join(f"(floats)({vector})" for vector in vectors)
