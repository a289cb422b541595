"""Chooses each op's kernels: the best candidate that the driver builds, has room for and computes rightly."""

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ocl4dnn.engine.constants import on_device
from ocl4dnn.engine.kernels import BoundKernel, DoesNotFit, bind_shrinking, launches_of, spills, turn_alternately
from ocl4dnn.errors import Error, OutOfMemory, reworded
from ocl4dnn.ops.base import Candidate, Launch, Op
from ocl4dnn.ops.convolution.joined import parts_of
from ocl4dnn.ops.tensor import MOST_ELEMENTS, Storage, Tensor, format_shape
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.helper import Helper
from ocl4dnn.runtime.memory import format_bytes
from ocl4dnn.runtime.programs import BuildFailure
from ocl4dnn.runtime.source import Source
from ocl4dnn.runtime.threads import usable_cores
from ocl4dnn.runtime.tuning import Choice, digest

_Offer = tuple[str, list[Launch]]
_MOST_SPILLING = 3
"""After so many candidates that spill, the first of them is used."""


class BoundOp(NamedTuple):
    """An op with the kernels that compute it. Their buffers are still to be bound."""

    op: Op
    candidate: str
    kernels: list[BoundKernel]


def located(op: Op, error: Error) -> Error:
    """The error, with the name of the op's layer before its cause."""
    return reworded(error, f"{op.origins[0].where}: ") if op.origins else error


def bind_ops(ops: Sequence[Op], device: Device, forced: str | None, helper: Helper | None = None) -> list[BoundOp]:
    """Choose, build and bind. A candidate that the caller forces never gives way because of a fault."""
    if not device.is_trusted:
        from ocl4dnn.engine.proofs import require_sound  # a trusted driver never needs the module

        require_sound(ops, device)
    offers = [_offers(op, device, forced) for op in ops]
    favourites = [list(itertools.islice(own, 1)) for own in offers]
    with contextlib.suppress(BuildFailure):  # it comes up again, with the op that it belongs to
        _prepare([launch for own in favourites for _, launches in own for launch in launches], device, helper)
    bound = [
        _first_working(op, itertools.chain(favourite, others), device, forced)
        for op, favourite, others in zip(ops, favourites, offers, strict=True)
    ]
    turn_alternately(kernel for own in bound for kernel in own.kernels)
    return bound


def _prepare(launches: list[Launch], device: Device, helper: Helper | None) -> None:
    """While this thread loads programs, the helper has the driver link the loaded ones, and packs their weights."""

    def follow_up(source: Source) -> None:
        if helper and len(launches) > 1 and usable_cores() > 1:
            own = [launch for launch in launches if launch.source == source]
            helper.do(device.programs.stock_kernel, source, own[0].kernel)
            for constant in filter(None, (storage.constant for storage in _storages(own))):
                helper.do(on_device, device, constant)

    device.programs.prepare((launch.source for launch in launches), follow_up)


def _first_working(op: Op, offers: Iterator[_Offer], device: Device, forced: str | None) -> BoundOp:
    failure: BuildFailure | None = None
    misfit, spilling = "", list[BoundOp]()
    minds_spills = not (forced or device.capabilities.has_fitted_costs or device.tuning)
    for name, offered in offers:
        if spilling and (name == "universal" or len(spilling) == _MOST_SPILLING):
            break
        try:
            launches, kernels = bind_shrinking(op, name, offered, device)
            if not (device.is_trusted or name == "universal" or _is_proven(op, name, launches, device)):
                continue
        except DoesNotFit as error:
            misfit = f": {error}"
            continue
        except BuildFailure as error:
            failure = failure or error
            if name == forced:
                break
            continue
        if failure:
            device.warn_once(failure.summary, f"{failure.summary}, so a slower kernel is used")
        if not (minds_spills and spills(kernels, device)):
            return BoundOp(op, name, kernels)
        spilling.append(BoundOp(op, name, kernels))
    if spilling:
        return spilling[0]
    if failure:
        # The code may be a plugin's, fused into another layer's kernel, so every layer in that kernel is named.
        raise Error(": ".join([*(origin.where for origin in op.origins), str(failure)])) from failure.__cause__
    raise located(op, Error(f"no kernel fits the limits of {device.name}{misfit}"))


def _is_proven(op: Op, name: str, launches: list[Launch], device: Device) -> bool:
    from ocl4dnn.engine.proofs import is_proven

    if not (verdict := is_proven(op, name, launches, device)):
        subject = f"{device.name} computes wrong numbers in some kernels"
        device.warn_once(subject, f"{subject}, first in {launches[-1].source.file}, so slower ones are used")
    return verdict


def _offers(op: Op, device: Device, forced: str | None) -> Iterator[_Offer]:
    """The ranked candidates, without those whose scratch space or packed weights are too large."""
    most_bytes, too_heavy, is_offered = device.handle.max_mem_alloc_size, [], False
    try:
        for tensor in (tensor for part in parts_of(op) for tensor in part.inputs + part.outputs):
            _require_indexable(tensor)
        for candidate in ranked_candidates(op, device, forced):
            launches = launches_of(candidate)
            storages = _storages(launches)
            if heavy := [storage.nbytes for storage in storages if storage.nbytes > most_bytes and storage.constant]:
                too_heavy.append(max(heavy))
            elif all(storage.size <= MOST_ELEMENTS for storage in storages):
                is_offered = True
                yield candidate.name, launches
        if too_heavy and not is_offered:
            raise OutOfMemory(
                f"its weights need {format_bytes(min(too_heavy))} in one piece, and {device.name} allows "
                f"{format_bytes(most_bytes)}; use a device with more memory"
            )
    except Error as error:
        raise located(op, error) from None


def _storages(launches: list[Launch]) -> list[Storage]:
    return [item.storage for launch in launches for item in launch.arguments if isinstance(item, Tensor)]


def _require_indexable(tensor: Tensor) -> None:
    if tensor.storage.size > MOST_ELEMENTS:
        raise Error(
            f"a blob of {format_shape(tensor.shape)} needs {tensor.storage.size:,} values in memory, "
            f"and the limit is {MOST_ELEMENTS:,}; try a smaller batch or input"
        )


def ranked_candidates(op: Op, device: Device, forced: str | None) -> Iterator[Candidate]:
    """First comes the one that the caller forces, then the tuned one, then the op's own order."""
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
