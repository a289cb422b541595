"""`ocl4dnn record` and `ocl4dnn check` as functions."""

import math
import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocl4dnn.errors import Error
from ocl4dnn.model import TEST, quoted, suggestion
from ocl4dnn.net import Net, executor_of
from ocl4dnn.regression import recording
from ocl4dnn.regression.case import DESCRIPTION, Case
from ocl4dnn.regression.description import Description
from ocl4dnn.regression.outcome import Outcome
from ocl4dnn.regression.stepping import starting_values
from ocl4dnn.regression.verdict import check_case
from ocl4dnn.runtime.discovery import DeviceChoice

File = str | os.PathLike[str]


class Result:
    """What a check found. It is true if the case passed, and its text says why it did not."""

    def __init__(self, outcome: Outcome) -> None:
        self._outcome = outcome

    @property
    def passed(self) -> bool:
        return not self._outcome.failures

    @property
    def first_divergence(self) -> str | None:
        """The name of the first layer that differs."""
        return None if self.passed else self._outcome.failures[0].name

    def as_dict(self) -> dict[str, Any]:
        """The case's entry in `ocl4dnn check --json`."""
        return self._outcome.as_json()

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        if self.passed:
            return f"no divergence: {self._outcome.summary}"
        return "\n  ".join([f"first divergence: {self.first_divergence}", *self._outcome.explanation()])


def record(
    net: File,
    weights: File | None = None,
    *,
    inputs: Mapping[str, ArrayLike],
    out: File,
    blobs: Sequence[str] = (),
    sample: int | None = None,
    link: bool = False,
    force: bool = False,
    phase: int = TEST,
    level: int = 0,
    stages: Sequence[str] = (),
    device: DeviceChoice = None,
    precision: str = "fp32",
    python_layers: bool = False,
) -> None:
    """Run a net on `inputs` and store its values as a case in the folder `out`. It warns of NaN and infinities."""
    if not all(isinstance(file, str | os.PathLike) for file in (net, weights or net, out)):
        raise Error("a case is recorded from files into a folder, so net, weights and out must be paths")
    if sample is not None and not (isinstance(sample, int | np.integer) and sample > 0):
        raise Error(f"sample must be a whole number of 1 or more, not {sample!r:.80}")
    recording.require_free(Path(out), force=force)
    opened = Net(
        net, weights, phase, level=level, stages=stages, device=device, precision=precision, python_layers=python_layers
    )
    about = Description(
        about=f"{Path(net).name} on given inputs.",
        net=os.fspath(net),
        weights=None if weights is None else os.fspath(weights),
        phase=phase,
        level=level,
        stages=list(stages),
        blobs=[blobs] if isinstance(blobs, str) else list(blobs),
    )
    start = starting_values(opened, _checked_inputs(opened, inputs))
    most = sample and operator.index(sample)
    for warning in recording.record(opened, start, about, Path(out), link=link, most=most).warnings:
        warnings.warn(warning, RuntimeWarning, stacklevel=2)


def check(
    case: File,
    *,
    weights: File | None = None,
    isolate: bool = False,
    tolerance: float | None = None,
    device: DeviceChoice = None,
    precision: str = "fp32",
    python_layers: bool = False,
) -> Result:
    """Compare a run with the case in a folder. A case that cannot be checked raises `ocl4dnn.Error`."""
    if tolerance is not None and not 0 <= tolerance < math.inf:
        raise Error(f"the tolerance must be a number of 0 or more, not {tolerance}")
    found = Case.read(Path(case).parent if Path(case).name == DESCRIPTION else Path(case))
    file = None if weights is None else os.fspath(weights)
    net, start = found.open(file, device=device, precision=precision, python_layers=python_layers)
    outcome = check_case(
        found, net, start, found.expected(executor_of(net).graph), isolate=isolate, tolerance=tolerance, weights=file
    )
    return Result(outcome.without_arrays())


def _checked_inputs(net: Net, inputs: Mapping[str, ArrayLike]) -> dict[str, Any]:
    graph, arrays = executor_of(net).graph, {}
    for name, values in inputs.items():
        if name not in net.inputs:
            raise Error(f"{graph.file}: there is no input {quoted(str(name))}{suggestion(str(name), net.inputs)}")
        try:
            arrays[name] = np.asarray(values).astype(np.float32, casting="same_kind")
        except (TypeError, ValueError) as error:
            raise Error(f"{graph.file}: the input {quoted(name)} is not an array of real numbers: {error}") from None
    for value in graph.declared:
        if value.name not in arrays and graph.nodes[value.writer].layer.type == "Input":
            raise Error(f"{graph.file}: inputs has no values for {quoted(value.name)}")
    return arrays
