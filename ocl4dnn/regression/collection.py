"""Case folders as pytest tests: one for each layer in isolation, and one for the whole net."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from ocl4dnn.errors import Error
from ocl4dnn.model.wording import escaped
from ocl4dnn.regression.case import DESCRIPTION, Case
from ocl4dnn.regression.checking import check
from ocl4dnn.regression.description import matches
from ocl4dnn.regression.outcome import LayerOutcome
from ocl4dnn.regression.stepping import stored_names

_WHOLE_NET = "whole net"


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    is_case = file_path.name == DESCRIPTION
    return CaseFile.from_parent(parent, path=file_path) if is_case else None


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        self._outcomes: dict[bool, list[LayerOutcome] | Error] = {}
        try:
            self._case = case = Case.read(self.path.parent)
            graph = case.graph()
            expected, names = case.expected(graph), stored_names(graph)
        except Error as error:
            raise self.CollectError(str(error)) from None
        writers = {v.writer for v in expected if not matches(case.description.skip, (v.name, names[v]))}
        layer_names = [node.layer.name for node in graph.nodes]
        for position in sorted(writers):
            name = layer_names[position]
            is_unique = name not in ("", _WHOLE_NET) and layer_names.count(name) == 1
            yield LayerTest.from_parent(
                self, name=escaped(name if is_unique else f"{name}#{position}"), position=position
            )
        yield LayerTest.from_parent(self, name=_WHOLE_NET, position=None)

    def outcomes(self, *, isolate: bool) -> list[LayerOutcome]:
        """The net runs once for all the tests that ask."""
        if isolate not in self._outcomes:
            try:
                net, start = self._case.open()
                expected = self._case.expected(net._graph)
                self._outcomes[isolate] = check(net, start, expected, self._case.description, isolate=isolate)
            except Error as error:
                self._outcomes[isolate] = error
        found = self._outcomes[isolate]
        if isinstance(found, Error):
            pytest.fail(str(found), pytrace=False)
        return found

    def teardown(self) -> None:
        self._outcomes = {}


class LayerTest(pytest.Item):
    def __init__(self, *, position: int | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._position = position

    def runtest(self) -> None:
        assert isinstance(self.parent, CaseFile)
        for layer in self.parent.outcomes(isolate=self._position is not None):
            if self._position in (None, layer.position) and layer.failed:
                heading = f"first divergence: {layer.name}" if self._position is None else f"{layer.name} differs"
                pytest.fail("\n  ".join(map(escaped, [heading, *layer.explanation()])), pytrace=False)
            if self._position == layer.position and not layer.comparisons:
                pytest.fail(f"{layer.excuse}, because of an earlier layer", pytrace=False)

    def reportinfo(self) -> tuple[Path, None, str]:
        return self.path, None, f"{self.path.parent.name}: {self.name}"
