"""Finds the fastest correct candidate of an op on a device, and stores the choice."""

import contextlib
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from ocl4dnn.engine.selection import choice_of, located
from ocl4dnn.engine.trial import Entrant, Trial, for_one_image, require_close, tolerance_of
from ocl4dnn.errors import Error
from ocl4dnn.ops.base import Launch, Op
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.convolution.joined import Joined
from ocl4dnn.ops.tensor import Storage
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.internals import cl

CLEARLY_FASTER = 0.93
"""A rival must take less than this share of the default's time, in three rounds of four."""
_HOPELESS = 2.0
_FINALISTS = 3
_MOST_REFERENCE_FLOPS = 500_000_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 8, 200


@dataclass
class Verdict:
    default: str = ""
    """The first in the op's own order that works."""
    winner: str = ""
    seconds: dict[str, float] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    """Why each of these candidates was not timed."""


def tunable(ops: Iterable[Op], device: Device) -> list[list[Op]]:
    """The ops that have a choice of kernels, with those that are the same work together."""
    alike: dict[str, list[Op]] = {}
    for op in ops:
        alike.setdefault(op.signature(), []).append(op)
    return [same for same in alike.values() if len(list(same[0].candidates(device.capabilities))) > 1]


def tune(op: Op, device: Device, known: Mapping[Storage, cl.Buffer], seconds: float = 0.1) -> Verdict:
    """`seconds` is roughly how long the best candidates race each other."""
    verdict = Verdict()
    try:
        with device.explained():
            trial = Trial(op, device, known)
            finalists = _qualify(trial, device, verdict)
            _race(trial, finalists, verdict, seconds)
    except Error as error:
        raise located(op, error) from error
    candidates = {candidate.name: candidate for candidate in op.candidates(device.capabilities)}
    choice = choice_of(candidates[verdict.winner], next(iter(candidates.values())))
    device.tuning.put(op.signature(), choice, {name: round(time * 1e3, 6) for name, time in verdict.seconds.items()})
    return verdict


def _qualify(trial: Trial, device: Device, verdict: Verdict) -> dict[str, Entrant]:
    """Check and roughly time every candidate. Only the default and its best rivals keep their memory."""
    launches: dict[str, list[Launch]] = {
        candidate.name: [launch for launch in candidate.launches() if all(launch.grid)]
        for candidate in trial.op.candidates(device.capabilities)
    }
    with contextlib.suppress(Error):  # it comes up again, with the candidate that it belongs to
        device.programs.prepare(launch.source for own in launches.values() for launch in own)
    reference = list(launches)[-1]
    expected, reference_seconds = _reference(trial, list(launches.values()), device)
    finalists: dict[str, Entrant] = {}
    for name, own in launches.items():
        best = min(verdict.seconds.values(), default=np.inf)
        if name == reference and reference_seconds > max(10 * best, 0.01):  # too slow to be worth a second run
            verdict.seconds[name] = reference_seconds
            continue
        try:
            entrant = trial.enter(own)
            require_close(trial.results(entrant)[0], expected, tolerance_of(trial.op))
        except (Error, cl.Error) as error:
            verdict.rejected[name] = str(error)
            continue
        verdict.default = verdict.default or name
        verdict.seconds[name] = min(trial.seconds(entrant) for _ in range(3))
        finalists[name] = entrant
        if len(finalists) > _FINALISTS:
            del finalists[max(finalists.keys() - {verdict.default}, key=verdict.seconds.__getitem__)]
    if not finalists:
        raise Error(f"no kernel gives the same result twice ({verdict.rejected[reference]})")
    limit = _HOPELESS * verdict.seconds[verdict.default]
    return {name: entrant for name, entrant in finalists.items() if verdict.seconds[name] <= limit}


def _reference(trial: Trial, launches: list[list[Launch]], device: Device) -> tuple[list[Array], float]:
    """The universal kernel's results and time.

    On a large batch of convolutions it could take minutes. There it does the last image, and the default the others.
    """
    op = trial.op
    is_long = isinstance(op, Convolution | Joined) and op.flops > _MOST_REFERENCE_FLOPS
    images = op.outputs[0].shape[0] if is_long else 1
    if images > 1:
        with contextlib.suppress(Error):  # a default that fails or is wrong cannot stand in
            by_default, _ = trial.results(trial.enter(launches[0]))
            universal = list(for_one_image(op, images - 1).candidates(device.capabilities))[-1]
            seconds = trial.seconds(trial.enter(universal.launches()))
            require_close(by_default, trial.outputs(), tolerance_of(op))
            return trial.outputs(), seconds * images
    return trial.results(trial.enter(launches[-1]))


def _race(trial: Trial, finalists: dict[str, Entrant], verdict: Verdict, seconds: float) -> None:
    """They take turns, so that a change in the machine's speed hits all alike."""
    times: dict[str, list[float]] = {name: [] for name in finalists}
    spent = 0.0
    for done in range(_MOST_ROUNDS):
        if done >= _FEWEST_ROUNDS and (spent >= seconds or len(finalists) == 1):
            break
        for name in list(finalists)[:: 1 if done % 2 else -1]:
            times[name].append(trial.seconds(finalists[name]))
            spent += times[name][-1]
    verdict.seconds.update((name, statistics.median(own)) for name, own in times.items())
    verdict.winner = pick_winner(times, verdict.default)


def pick_winner(times: Mapping[str, list[float]], default: str) -> str:
    bar = CLEARLY_FASTER * np.array(times[default])
    clear = [name for name, own in times.items() if np.mean(np.array(own) < bar) >= 0.75]
    return min(clear, key=lambda name: statistics.median(times[name]), default=default)
