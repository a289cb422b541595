"""Chooses the kernel candidate for an op."""

from collections.abc import Iterator

from ocl4dnn.ops.base import Candidate, Op
from ocl4dnn.runtime.device import Device


def ranked_candidates(op: Op, device: Device, forced: str | None) -> Iterator[Candidate]:
    """The one that the caller forces, then the op's own order. A later one is used if the device refuses the first."""
    if forced:
        yield from (candidate for candidate in op.candidates(device.capabilities) if candidate.name == forced)
    yield from op.candidates(device.capabilities)
