"""Device memory that a recurrent layer keeps from one forward pass to the next."""

import math
from collections.abc import Sequence

import numpy as np

from ocl4dnn.engine.stream import Stream
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.runtime.memory import Buffer, allocate, upload


class States:
    """Two sets of buffers take turns, so that a recomputed blob still finds what the last pass read."""

    _shapes: Sequence[Shape] = ()
    _old: list[Buffer]
    _new: list[Buffer]

    @property
    def are_kept(self) -> bool:
        return bool(self._shapes)

    def forget(self) -> None:
        """Start the next pass from zeros."""
        self._shapes, self._old, self._new = [], [], []

    def advance(self, shapes: Sequence[Shape], stream: Stream) -> tuple[list[Buffer], list[Buffer]]:
        """The buffers that the next pass reads and writes. States of new shapes start from zeros."""
        if shapes != self._shapes:
            self.forget()
            self._old, self._new = ([_zeros(shape, stream) for shape in shapes] for _ in range(2))
            self._shapes = shapes
        self._old, self._new = self._new, self._old
        return self._old, self._new


def _zeros(shape: Shape, stream: Stream) -> Buffer:
    buffer = allocate(stream.device, 4 * math.prod(shape))
    upload(stream.queue, buffer, np.zeros(shape, np.float32))
    return buffer
