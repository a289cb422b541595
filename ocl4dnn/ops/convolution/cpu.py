"""Chooses among the convolution kernels for a CPU."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from ocl4dnn.ops.base import Candidate
from ocl4dnn.runtime.capabilities import Capabilities

if TYPE_CHECKING:
    from ocl4dnn.ops.convolution.op import Convolution


def candidates(op: "Convolution", device: Capabilities) -> Iterator[Candidate]:
    yield from ()
