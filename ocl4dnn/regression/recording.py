"""Writing a case: all of it or none."""

import contextlib
import math
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Value
from ocl4dnn.files.archives import Array, array_names, write_arrays
from ocl4dnn.model import TRAIN, quoted, write_weights
from ocl4dnn.net import Net, executor_of
from ocl4dnn.ops.tensor import format_shape
from ocl4dnn.regression.case import DESCRIPTION, EXPECTED, INPUTS, NET, OVERWRITTEN, PARAMS, PROVENANCE, WEIGHTS, Case
from ocl4dnn.regression.checking import for_precision
from ocl4dnn.regression.description import VERSION, Description, Sample, with_oracle
from ocl4dnn.regression.passes import forget_states, kernel_names, kernels_of_last_pass
from ocl4dnn.regression.provenance import Provenance, setting_of
from ocl4dnn.regression.selection import chosen_values, sample_of
from ocl4dnn.regression.stepping import stored_names, walk

_HINTS = """\
# These keys name blobs. A * in a name stands for any text.
# tolerances: {fc8: 1e-3, "conv5*": 1e-3}
# skip: [drop7]
# exact: [argmax]
"""


def require_free(folder: Path, *, force: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise Error(f"{folder}: is a file, and a case is a folder")
    if not force and folder.is_dir() and any(not name.startswith(".") for name in os.listdir(folder)):
        raise Error(f"{folder}: is not empty; give --force to replace the case in it")


class Recorded(NamedTuple):
    tops: int
    """How many values were stored."""
    warnings: list[str]


def record(
    net: Net,
    start: Mapping[Value, Array],
    about: Description,
    folder: Path,
    *,
    link: bool = False,
    most: int | None = None,
) -> Recorded:
    """Store a net that was made from the files and state in `about`, with at most `most` elements of each value.

    With `link`, the case refers to those files and holds no copy. Other files in the folder are left alone.
    """
    if not about.weights and (folder / WEIGHTS).exists() and Path(about.net).resolve().parent == folder.resolve():
        raise Error(f"{folder / WEIGHTS}: the fillers' values would replace it; to keep it, name it with --weights")
    run = _Run(net, start, chosen_values(executor_of(net).graph, about.blobs))
    samples = {}
    for value, array in run.values.items():
        if sample := sample_of(executor_of(net).graph, value, array.shape, most):
            run.thin_out(value, sample)
            samples[run.names[value]] = {"step": sample.step, "shape": list(sample.shape)}
    # The lowest version that holds the case, so that earlier releases can check it too.
    content: dict[str, Any] = {"version": VERSION if about.blobs else 1, "about": about.about, "oracle": oracle(net)}
    with _replacing(folder, [DESCRIPTION, NET, WEIGHTS, PARAMS, INPUTS, EXPECTED, OVERWRITTEN, PROVENANCE]) as draft:
        files = Case(draft, Description()).files()
        for key, source, name in (("net", about.net, NET), ("weights", about.weights, WEIGHTS)):
            if source and link and Path(source).resolve() != (folder / name).resolve():
                content[key] = Path(os.path.relpath(Path(source).resolve(), folder.resolve())).as_posix()
                files[key] = Path(source)
            elif source:
                shutil.copyfile(source, draft / name)
        if not about.weights and net.params:  # no two implementations draw the same values from a filler
            _write_params(net, draft / WEIGHTS)
        if (draft / WEIGHTS).exists():
            content["weights"] = WEIGHTS  # so that a lost file is an error, and not a divergence
        _write(draft / INPUTS, {value.name: array for value, array in start.items()})
        run.write(draft, files)
        state = {"phase": "TRAIN" if about.phase == TRAIN else None, "level": about.level, "stages": about.stages}
        content |= {key: value for key, value in (state | {"blobs": about.blobs}).items() if value}
        content["tolerance"] = for_precision(about, setting_of(net)["precision"]).tolerance
        text = _as_yaml(content) + _HINTS + (_as_yaml({"sample": samples}, default_flow_style=None) if samples else "")
        (draft / DESCRIPTION).write_text(text, "utf-8")
    return Recorded(len(run.values), run.warnings)


def update(case: Case, net: Net, start: Mapping[Value, Array]) -> list[str]:
    """Make a net's present values the expected ones, and return any warnings. The case's inputs and rules stay."""
    about, folder, names = case.description, case.folder, stored_names(executor_of(net).graph)
    about.require_known_blobs(set(names.values()), folder / DESCRIPTION)
    chosen = chosen_values(executor_of(net).graph, about.blobs)
    if about.version is None and (folder / EXPECTED).exists():  # it holds a selection, to stay small
        kept = set(array_names(folder / EXPECTED))
        chosen = {value for value, name in names.items() if name in kept}
    run = _Run(net, start, chosen)
    if not run.values:
        raise Error(f"{folder / EXPECTED}: the net has none of its blobs; record the case again")
    for value, array in run.values.items():
        if sample := about.sample.get(names[value]):
            if array.shape != sample.shape:
                raise Error(
                    f"{folder / DESCRIPTION}: sample: {quoted(names[value])} is now {format_shape(array.shape)}; "
                    "correct its shape first"
                )
            run.thin_out(value, sample)
    is_foreign = about.oracle and not about.oracle.startswith("ocl4dnn")
    copies = {f"replaced-{name}": name for name in (EXPECTED, OVERWRITTEN) if is_foreign and (folder / name).exists()}
    with _replacing(folder, [DESCRIPTION, EXPECTED, OVERWRITTEN, PROVENANCE, *copies]) as draft:
        for copy, name in copies.items():
            shutil.copyfile(folder / name, draft / copy)
        run.write(
            draft, case.files() | {"expected values": draft / EXPECTED, "overwritten values": draft / OVERWRITTEN}
        )
        (draft / DESCRIPTION).write_bytes(with_oracle(folder / DESCRIPTION, oracle(net)))
    if copies:
        run.warnings.append(
            f"{folder}: ocl4dnn's own values replace an independent reference ({about.oracle.strip().rstrip('.')}), "
            f"so the case no longer shows agreement with it; its values are kept in {' and '.join(copies)}"
        )
    return run.warnings


def oracle(net: Net) -> str:
    return "ocl4dnn on {device}, in {precision}: {library}, driver {driver}.".format_map(setting_of(net))


class _Run:
    """The chosen values of one run, layer by layer."""

    def __init__(self, net: Net, start: Mapping[Value, Array], chosen: Collection[Value]) -> None:
        self._net = net
        self._kernels: dict[str, list[str]] = {}
        self.names = stored_names(executor_of(net).graph)
        self.values: dict[Value, Array] = {}
        self.warnings: list[str] = []
        forget_states(net)
        for value, array in start.items():
            self._inspect(value, array)
        for value, array in walk(net, start):
            self._inspect(value, array)
            if value in chosen:
                self.values[value] = array
                self._kernels[self.names[value]] = kernel_names(kernels_of_last_pass(net), value.writer)

    def _inspect(self, value: Value, array: Array) -> None:
        if not self.warnings and (count := array.size - np.count_nonzero(np.isfinite(array))):
            self.warnings.append(
                f"{self._net.layers[value.writer].where}: {count:,} of the {array.size:,} values of "
                f"{quoted(value.name)} are NaN or infinite; the case expects the same, so it tests little from there on"
            )

    def thin_out(self, value: Value, sample: Sample) -> None:
        self.values[value] = self.values[value].ravel()[:: sample.step]

    def write(self, folder: Path, files: Mapping[str, Path]) -> None:
        """Write the values, and their provenance with digests of `files`."""
        last = {value.name: array for value, array in self.values.items() if self.names[value] == value.name}
        _write(folder / EXPECTED, last)
        if earlier := {self.names[v]: array for v, array in self.values.items() if self.names[v] != v.name}:
            _write(folder / OVERWRITTEN, earlier)
        Provenance.of(self._net, files, self._kernels).write(folder / PROVENANCE)


def _as_yaml(content: dict[str, Any], **style: Any) -> str:
    return str(yaml.safe_dump(content, allow_unicode=True, sort_keys=False, width=math.inf, **style))


def _write_params(net: Net, file: Path) -> None:
    learned = [(layer.name, layer.type, (), (), [blob.peek() for blob in layer.blobs]) for layer in net.layers]
    write_weights(file, executor_of(net).graph.name, [entry for entry in learned if entry[-1]])


def _write(path: Path, arrays: Mapping[str, Array]) -> None:
    with open(path, "wb") as file:
        write_arrays(file, arrays.items())


@contextlib.contextmanager
def _replacing(folder: Path, names: list[str]) -> Iterator[Path]:
    """Yields a draft folder whose files then take the place of the named ones. A failure leaves all as it was."""
    existed = folder.is_dir()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".ocl4dnn-", dir=folder if existed else folder.parent) as scratch:
            draft, old = Path(scratch, "new"), Path(scratch, "old")
            draft.mkdir()
            yield draft
            old.mkdir()
            # The first name is what makes a folder a case, so it leaves first and arrives last.
            leaving = [(folder / name, old / name) for name in names if os.path.lexists(folder / name)]
            arriving = [(draft / name, folder / name) for name in reversed(names) if (draft / name).exists()]
            _move_all(leaving + arriving if existed else [(draft, folder)])
    except OSError as error:
        raise Error(f"{folder}: cannot be written: {error.strerror or error}") from error


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            os.rename(source, target)
            undo.callback(os.rename, target, source)
        undo.pop_all()
