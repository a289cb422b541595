"""Chooses the kernel candidate for an op."""

import functools
from collections.abc import Iterator

from ocl4dnn.ops.base import Candidate, Op
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.source import Source
from ocl4dnn.runtime.tuning import Choice, digest


def ranked_candidates(op: Op, device: Device, forced: str | None) -> Iterator[Candidate]:
    """The one that the caller forces, the tuned one, then the op's own order.

    A later one is used if the device refuses those before it.
    """
    if forced:
        yield from (candidate for candidate in op.candidates(device.capabilities) if candidate.name == forced)
    if device.tuning and (stored := device.tuning.get(op.signature())):
        yield from _still_valid(stored, op.candidates(device.capabilities))
    yield from op.candidates(device.capabilities)


def choice_of(winner: Candidate, default: Candidate) -> Choice:
    """A choice holds for as long as neither the winner's kernels change, nor those that it beat."""
    launches = [*winner.launches(), *default.launches()]
    described = (f"{_source_digest(launch.source)} {launch.kernel} {launch.grid} {launch.group}" for launch in launches)
    return Choice(winner.name, digest("\n".join(described)))


def _still_valid(stored: Choice, candidates: Iterator[Candidate]) -> Iterator[Candidate]:
    default = next(candidates)
    if default.name != stored.candidate:
        yield from (item for item in candidates if item.name == stored.candidate and choice_of(item, default) == stored)


@functools.lru_cache(256)
def _source_digest(source: Source) -> str:
    return digest("\n".join([*source.options, source.text()]))
