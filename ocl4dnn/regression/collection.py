"""Case folders as pytest tests: one for each layer in isolation, and one for the whole net."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from ocl4dnn.engine.stream import PRECISIONS
from ocl4dnn.errors import Error
from ocl4dnn.model.wording import escaped
from ocl4dnn.net import executor_of
from ocl4dnn.regression.case import DESCRIPTION, Case, is_case
from ocl4dnn.regression.description import matches
from ocl4dnn.regression.outcome import Outcome
from ocl4dnn.regression.stepping import stored_names
from ocl4dnn.regression.verdict import check_case

_WHOLE_NET = "whole net"


class Setting(NamedTuple):
    """One cell of the matrix. An empty text stands for the default, and is left out of the tests' names."""

    device: str
    precision: str

    @property
    def suffix(self) -> str:
        return f"[{'-'.join(filter(None, self))}]" if any(self) else ""


def pytest_configure(config: pytest.Config) -> None:
    for precision in _listed(config, "precision"):
        if precision not in PRECISIONS:
            raise pytest.UsageError(f"ocl4dnn has no precision {precision!r}; it has {', '.join(PRECISIONS)}")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_ours = file_path.name == DESCRIPTION and is_case(file_path.parent)
    return CaseFile.from_parent(parent, path=file_path) if is_ours else None


def _listed(config: pytest.Config, kind: str) -> list[str]:
    return list(dict.fromkeys(config.getoption(f"ocl4dnn_{kind}") or config.getini(f"ocl4dnn_{kind}s")))


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        self._outcomes: dict[tuple[Setting, bool], Outcome | Error] = {}
        try:
            self._case = case = Case.read(self.path.parent)
            graph = case.graph()
            expected, names = case.expected(graph), stored_names(graph)
        except Error as error:
            raise self.CollectError(str(error)) from None
        writers = {v.writer for v in expected if not matches(case.description.skip, (v.name, names[v]))}
        layer_names = [node.layer.name for node in graph.nodes]
        tests: dict[int | None, str] = {}
        for position in sorted(writers):
            name = layer_names[position]
            is_unique = name not in ("", _WHOLE_NET) and layer_names.count(name) == 1
            tests[position] = escaped(name if is_unique else f"{name}#{position}")
        tests[None] = _WHOLE_NET
        matrix = itertools.product(*(_listed(self.config, kind) or [""] for kind in Setting._fields))
        for setting, (place, name) in itertools.product(map(Setting._make, matrix), tests.items()):
            yield LayerTest.from_parent(self, name=name + setting.suffix, position=place, setting=setting)

    def outcome(self, setting: Setting, *, isolate: bool) -> Outcome:
        """The net runs once for all the tests that ask."""
        key, case = (setting, isolate), self._case
        if key not in self._outcomes:
            try:
                net, start = case.open(device=setting.device or None, precision=setting.precision or "fp32")
                outcome = check_case(case, net, start, case.expected(executor_of(net).graph), isolate=isolate)
                self._outcomes[key] = outcome.without_arrays()
            except Error as error:
                self._outcomes[key] = error
        found = self._outcomes[key]
        if isinstance(found, Error):
            pytest.fail(str(found), pytrace=False)
        return found

    def teardown(self) -> None:
        self._outcomes = {}


class LayerTest(pytest.Item):
    def __init__(self, *, position: int | None, setting: Setting, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._position, self._setting = position, setting

    def runtest(self) -> None:
        assert isinstance(self.parent, CaseFile)
        outcome = self.parent.outcome(self._setting, isolate=self._position is not None)
        for layer in outcome.layers:
            if self._position in (None, layer.position) and layer.failed:
                heading = f"first divergence: {layer.name}" if self._position is None else f"{layer.name} differs"
                pytest.fail("\n  ".join(map(escaped, [heading, *outcome.explanation(layer)])), pytrace=False)
            if self._position == layer.position and not layer.comparisons:
                pytest.fail(f"{layer.excuse}, because of an earlier layer", pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"{self.path.parent.name}: {self.name}"
