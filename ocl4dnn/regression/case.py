"""Finding and reading case folders."""

import csv
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Graph, Value
from ocl4dnn.files.archives import Array, read_arrays
from ocl4dnn.model import quoted, read_net, suggestion
from ocl4dnn.net import Net, executor_of
from ocl4dnn.ops.tensor import format_shape
from ocl4dnn.regression.description import Description, Uniform, number, read_description, shape_of, whole
from ocl4dnn.regression.stepping import starting_values, stored_names

DESCRIPTION = "case.yaml"
NET = "net.prototxt"
WEIGHTS = "weights.caffemodel"
PARAMS = "params.tsv"
INPUTS = "inputs.npz"
EXPECTED = "expected.npz"
OVERWRITTEN = "overwritten.npz"
PROVENANCE = "provenance.json"


def is_case(folder: Path) -> bool:
    """Whether a folder's case.yaml is ours, even if it is damaged. Other tools use that name too."""
    if (folder / NET).exists():
        return True
    try:
        if re.search(rb"(?m)^net:.*prototxt", (folder / DESCRIPTION).read_bytes()):
            return True
        read_description(folder / DESCRIPTION)
    except (Error, OSError):
        return False
    return (folder / EXPECTED).exists()


def find_cases(path: Path) -> list[Path]:
    """The case at a path, or those below it."""
    if path.name == DESCRIPTION and path.is_file():
        return [path.parent]
    if not path.is_dir():
        raise Error(f"{path}: no such folder")
    cases, seen = [], set()
    for folder, children, files in os.walk(path, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen
        seen.add(real)
        children[:] = sorted(name for name in children if is_new and not name.startswith("."))
        if is_new and DESCRIPTION in files:
            cases.append(Path(folder))
    if not cases:
        raise Error(f"{path}: holds no case: there is no {DESCRIPTION} in it or below it")
    return cases


@dataclass(frozen=True)
class Case:
    folder: Path
    description: Description

    @classmethod
    def read(cls, folder: Path) -> "Case":
        return cls(folder, read_description(folder / DESCRIPTION))

    def files(self) -> dict[str, Path]:
        """Every file that the results depend on, by its role. Some need not exist."""
        about = self.description
        names = {"net": about.net, "weights": about.weights or WEIGHTS, "seeded weights": PARAMS, "inputs": INPUTS}
        names |= {"expected values": EXPECTED, "overwritten values": OVERWRITTEN}
        return {role: self.folder / name for role, name in names.items()}

    def graph(self) -> Graph:
        """The wired layers, for which no device is needed."""
        about = self.description
        return Graph(read_net(self.folder / about.net, about.phase, about.level, about.stages))

    def open(self, weights: str | None = None, **options: Any) -> tuple[Net, dict[Value, Array]]:
        """The net and its inputs. `weights` take the place of the case's own, and the options are `Net`'s."""
        about = self.description
        own = self.folder / (about.weights or WEIGHTS)
        file = weights if weights is not None else own if about.weights or own.exists() else None
        net = Net(self.folder / about.net, file, about.phase, level=about.level, stages=about.stages, **options)
        random = np.random.RandomState(about.seed)
        params = [(place, layer, index, row.draw(random)) for place, layer, index, row in self._param_rows()]
        start = starting_values(net, self._inputs(net, random))
        for param in params if weights is None else ():
            _set_param(net, *param)
        return net, start

    def expected(self, graph: Graph) -> dict[Value, Array]:
        names = stored_names(graph)
        self.description.require_known_blobs(set(names.values()), self.folder / DESCRIPTION)
        expected = self._read_values(EXPECTED, graph.final)
        if (self.folder / OVERWRITTEN).exists():
            earlier = {name: value for value, name in names.items() if name != value.name}
            expected |= self._read_values(OVERWRITTEN, earlier)
        return expected

    def _read_values(self, file: str, values: dict[str, Value]) -> dict[Value, Array]:
        arrays = read_arrays(self.folder / file)
        for name, array in arrays.items():
            if name not in values:
                raise Error(f"{self.folder / file}: the net has no blob {quoted(name)}{suggestion(name, values)}")
            sample = self.description.sample.get(name)
            if sample and array.shape != (len(range(0, int(np.prod(sample.shape)), sample.step)),):
                raise Error(f"{self.folder / file}: {quoted(name)} does not have the size that its sample states")
        return {values[name]: array for name, array in arrays.items()}

    def _inputs(self, net: Net, random: np.random.RandomState) -> dict[str, Array]:
        file = self.folder / INPUTS
        if file.exists():
            inputs = read_arrays(file)
        else:
            file, stated = self.folder / DESCRIPTION, sorted(self.description.inputs.items())
            inputs = {name: item.draw(random) if isinstance(item, Uniform) else item for name, item in stated}
        for name in inputs.keys() - set(net.inputs):
            raise Error(f"{file}: the net has no input {quoted(name)}{suggestion(name, net.inputs)}")
        for value in executor_of(net).graph.declared:
            if value.name not in inputs and net.layers[value.writer].type == "Input":
                raise Error(f"{self.folder}: neither {INPUTS} nor {DESCRIPTION} gives the input {quoted(value.name)}")
        return inputs

    def _param_rows(self) -> Iterator[tuple[str, str, int, Uniform]]:
        file = self.folder / PARAMS
        if not file.exists():
            return
        with open(file, encoding="utf-8-sig", errors="backslashreplace", newline="") as lines:
            rows = csv.DictReader(lines, delimiter="\t", restval="")
            try:
                for row in rows:
                    values = Uniform(shape_of(row["shape"].split("x")), number(row["low"]), number(row["high"]))
                    yield f"{file}:{rows.line_num}", row["layer"], whole(row["index"]), values
            except KeyError as error:
                raise Error(f"{file}: has no column {error}; the columns are separated by tabs") from None
            except (ValueError, csv.Error, Error) as error:
                raise Error(f"{file}:{rows.line_num}: {error}") from None


def _set_param(net: Net, place: str, layer: str, index: int, values: Array) -> None:
    blobs = net.params.get(layer, [])
    if index >= len(blobs) or blobs[index].count != values.size:
        raise Error(f"{place}: the net has no layer {quoted(layer)} whose blob {index} is {format_shape(values.shape)}")
    blobs[index].assign(values)
