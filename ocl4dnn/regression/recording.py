"""Writing a case: all of it or none."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import yaml

from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Value
from ocl4dnn.files.archives import Array, array_names, write_arrays
from ocl4dnn.model import TRAIN, quoted, write_weights
from ocl4dnn.net import Net
from ocl4dnn.ops.tensor import format_shape
from ocl4dnn.regression.case import DESCRIPTION, EXPECTED, INPUTS, NET, OVERWRITTEN, PARAMS, WEIGHTS, Case
from ocl4dnn.regression.description import VERSION, Description, with_oracle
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


def record(net: Net, start: Mapping[Value, Array], about: Description, folder: Path, *, link: bool = False) -> int:
    """Store a net that was made from the files and state in `about`. Returns the number of values stored.

    With `link`, the case refers to those files and holds no copy. Other files in the folder are left alone.
    """
    values = dict(walk(net, start))
    content: dict[str, object] = {"version": VERSION, "about": about.about, "oracle": oracle(net)}
    with _replacing(folder, [DESCRIPTION, NET, WEIGHTS, PARAMS, INPUTS, EXPECTED, OVERWRITTEN]) as draft:
        for key, source, name in (("net", about.net, NET), ("weights", about.weights, WEIGHTS)):
            if source and link and Path(source).resolve() != (folder / name).resolve():
                content[key] = Path(os.path.relpath(Path(source).resolve(), folder.resolve())).as_posix()
            elif source:
                shutil.copyfile(source, draft / name)
        if not about.weights and net.params:  # no two implementations draw the same values from a filler
            _write_params(net, draft / WEIGHTS)
        if (draft / WEIGHTS).exists():
            content["weights"] = WEIGHTS  # so that a lost file is an error, and not a divergence
        _write(draft / INPUTS, {value.name: array for value, array in start.items()})
        _write_values(net, values, draft)
        state = {"phase": "TRAIN" if about.phase == TRAIN else None, "level": about.level, "stages": about.stages}
        content |= {key: value for key, value in state.items() if value} | {"tolerance": about.tolerance}
        text = yaml.safe_dump(content, allow_unicode=True, sort_keys=False, width=120)
        (draft / DESCRIPTION).write_text(text + _HINTS, "utf-8")
    return len(values)


def update(case: Case, net: Net, start: Mapping[Value, Array]) -> None:
    """Make a net's present values the expected ones. The case's inputs and rules stay."""
    values = dict(walk(net, start))
    names = stored_names(net._graph)
    case.description.require_known_blobs(set(names.values()), case.folder / DESCRIPTION)
    if case.description.version is None and (case.folder / EXPECTED).exists():  # it holds a selection, to stay small
        kept = set(array_names(case.folder / EXPECTED))
        values = {value: array for value, array in values.items() if names[value] in kept}
        if not values:
            raise Error(f"{case.folder / EXPECTED}: the net has none of its blobs; record the case again")
    for value, array in values.items():
        if sample := case.description.sample.get(names[value]):
            if array.shape != sample.shape:
                raise Error(
                    f"{case.folder / DESCRIPTION}: sample: {quoted(names[value])} is now {format_shape(array.shape)}; "
                    "correct its shape first"
                )
            values[value] = array.ravel()[:: sample.step]
    with _replacing(case.folder, [DESCRIPTION, EXPECTED, OVERWRITTEN]) as draft:
        _write_values(net, values, draft)
        (draft / DESCRIPTION).write_bytes(with_oracle(case.folder / DESCRIPTION, oracle(net)))


def oracle(net: Net) -> str:
    return f"ocl4dnn on {net.device}, in {net._options.precision}."


def _write_params(net: Net, file: Path) -> None:
    learned = [(layer.name, layer.type, (), (), [blob._peek() for blob in layer.blobs]) for layer in net.layers]
    write_weights(file, net._graph.name, [entry for entry in learned if entry[-1]])


def _write_values(net: Net, values: Mapping[Value, Array], folder: Path) -> None:
    names = stored_names(net._graph)
    _write(folder / EXPECTED, {value.name: array for value, array in values.items() if names[value] == value.name})
    if earlier := {names[value]: array for value, array in values.items() if names[value] != value.name}:
        _write(folder / OVERWRITTEN, earlier)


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
