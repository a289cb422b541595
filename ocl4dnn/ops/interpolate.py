"""Bilinear resizing."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ocl4dnn.ops.base import Argument, Candidate, Following, Launch, per_element
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


class Interpolate(Following):
    """Resizes the planes of `source` to those of `target`, with the centres of their corner pixels aligned."""

    @property
    def flops(self) -> int:
        return 9 * self.target.size

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if not device.is_gpu:
            yield Candidate("cpu_rows", partial(self._launches, device, rows=True))
        yield Candidate("universal", partial(self._launches, device, rows=False))

    def _launches(self, device: Capabilities, rows: bool) -> list[Launch]:
        source, target = self.source, self.target
        images, channels, height, width = target.shape
        last = bool(source.pitch and target.pitch)
        vector = device.vector_width if rows and last else 1
        program = specialise("interpolate.cl", TYPE=source.ctype, CHANNELS_LAST=last, ROWS=rows, WIDTH=vector)
        sizes = (source.shape[2:], target.shape[2:])
        cells = Tensor.of(Derived((height + width, 2), _cells, sizes, "int32"))
        weights = Tensor.of(Derived((height + width,), _weights, sizes))
        arguments: list[Argument] = [source, source.strides, target, target.strides, target.shape, cells, weights]
        if rows:
            return [Launch(program, "interpolate", arguments, (images * height * (1 if last else channels),), (1,))]
        return [per_element(program, "interpolate", arguments, target.size, device)]


def _positions(old: Shape, new: Shape) -> Array:
    return np.concatenate([np.arange(m) * (n - 1) / max(m - 1, 1) for n, m in zip(old, new, strict=True)])


def _cells(old: Shape, new: Shape) -> Array:
    positions = _positions(old, new)
    return np.stack([np.floor(positions), np.ceil(positions)], axis=1)


def _weights(old: Shape, new: Shape) -> Array:
    return _positions(old, new) % 1
