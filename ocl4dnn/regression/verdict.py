"""Checking a case against its recording, for the command, the Python interface and pytest alike."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Value
from ocl4dnn.files.archives import Array
from ocl4dnn.net import Net, executor_of
from ocl4dnn.regression.case import PROVENANCE, Case
from ocl4dnn.regression.checking import check, for_precision
from ocl4dnn.regression.outcome import LayerOutcome, Outcome
from ocl4dnn.regression.provenance import Provenance, setting_of
from ocl4dnn.regression.stepping import stored_names


def check_case(
    case: Case,
    net: Net,
    start: Mapping[Value, Array],
    expected: Mapping[Value, Array],
    *,
    isolate: bool = False,
    tolerance: float | None = None,
    weights: str | None = None,
) -> Outcome:
    """`weights` is the file that the net was opened with, if it is not the case's own."""
    rules = for_precision(case.description, setting_of(net)["precision"], tolerance)
    layers = check(net, start, expected, rules, isolate=isolate)
    facts = [("Case", str(case.folder)), *[("Weights", str(weights))] * bool(weights)]
    facts += sides(case.description.oracle or "the recording", net, isolate)
    outcome = Outcome(str(case.folder), facts, layers)
    return replace(outcome, changes=_changes(case, net, outcome.failures[0], weights)) if outcome.failures else outcome


def run_of(net: Net) -> str:
    return "{device}, {precision}".format_map(setting_of(net))


def sides(expected: str, net: Net, isolate: bool) -> list[tuple[str, str]]:
    return [("Expected", expected), ("Actual", run_of(net) + (", each layer in isolation" if isolate else ""))]


def _changes(case: Case, net: Net, failure: LayerOutcome, weights: str | None) -> list[str] | None:
    if not (case.folder / PROVENANCE).exists():
        return None
    try:
        recorded = Provenance.read(case.folder / PROVENANCE)
    except Error as error:  # the divergence is the news
        return [f"it is not known what, since {error}"]
    names = stored_names(executor_of(net).graph)
    kernels = {names[value]: failure.kernels for value in executor_of(net).graph.nodes[failure.position].tops}
    return recorded.changes(Provenance.of(net, case.files() | ({"weights": Path(weights)} if weights else {}), kernels))
