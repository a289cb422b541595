"""A value for each input of a net: from the files that --input names, or seeded."""

import argparse
import contextlib
import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from ocl4dnn.blob import require_storable
from ocl4dnn.cli.options import numbers
from ocl4dnn.errors import Error, reworded
from ocl4dnn.executor.wiring import Graph
from ocl4dnn.files.archives import Array, read_array, read_arrays
from ocl4dnn.inspection.seeding import complete_shapes, seeded_values
from ocl4dnn.model import quoted, suggestion
from ocl4dnn.ops.tensor import Shape, format_shape

if TYPE_CHECKING:
    from PIL.Image import Image

    from ocl4dnn.pictures.values import Preprocessing

Shapes = dict[str, Shape | None]


@dataclass(frozen=True)
class Input:
    values: Array
    origin: str
    """Where the values came from, in words."""
    file: str | None = None
    picture: "Image | None" = None
    """As decoded, before any resizing."""


def gather_inputs(graph: Graph, args: argparse.Namespace) -> dict[str, Input]:
    chosen = chosen_shapes(graph, args.shape)
    given = read_files(graph, {value.name: shape for value, shape in graph.declared.items()} | chosen, args)
    _require_options_used(args, chosen, given)
    wanted = chosen | {name: item.values.shape for name, item in given.items()}
    with _blaming_changed_shapes(graph, wanted, given):
        return _with_seeded(graph, complete_shapes(graph, wanted), given, args.seed)


def _require_options_used(args: argparse.Namespace, chosen: dict[str, Shape], given: dict[str, Input]) -> None:
    for name, shape in chosen.items():
        if name in given and not given[name].picture and given[name].values.shape != shape:
            raise Error(f"--shape makes {quoted(name)} {format_shape(shape)}, but it gets {given[name].origin}")
    stated = {"mean": args.mean, "scale": args.scale, "channel-order": args.channel_order}
    for flag, setting in (stated | {"keep-size": args.keep_size or None}).items():
        if setting is not None and not any(item.picture for item in given.values()):
            raise Error(f"--{flag} applies to pictures, and --input names none")


@contextlib.contextmanager
def _blaming_changed_shapes(graph: Graph, wanted: dict[str, Shape], given: dict[str, Input]) -> Iterator[None]:
    """The layer that refuses a shape knows nothing of the file that it came from."""
    try:
        yield
    except Error as error:
        changes = [
            f"; {given[name].file if name in given else '--shape'} makes {quoted(name)} {format_shape(wanted[name])}, "
            f"where the prototxt declares {format_shape(shape)}"
            for value, shape in graph.declared.items()
            if shape and wanted.get(name := value.name, shape) != shape
        ]
        raise reworded(error, after="".join(changes)) from error


def _with_seeded(graph: Graph, shapes: Shapes, given: dict[str, Input], seed: int) -> dict[str, Input]:
    for value in graph.declared:
        if shapes[value.name] is None:
            graph.nodes[value.writer].layer.fail(
                f"the prototxt gives no shape for {quoted(value.name)}; give it a file with --input, or a --shape"
            )
    seeded = seeded_values(graph, shapes, [name for name in shapes if name not in given], seed)
    given.update((name, Input(values, f"no file given, so {words}")) for name, (values, words) in seeded.items())
    return {name: given[name] for name in shapes}


def chosen_shapes(graph: Graph, arguments: list[tuple[str, Shape]]) -> dict[str, Shape]:
    """The shapes that --shape gives. One without a name is the first input's."""
    names, shapes = [value.name for value in graph.declared], {}
    for name, shape in arguments:
        name = _require_input(graph, name or next(iter(names), ""), names, "--shape")
        require_storable(shape, f"--shape: the input {quoted(name)}")
        shapes[name] = shape
    return shapes


def preprocessing(args: argparse.Namespace) -> "Preprocessing":
    from ocl4dnn.pictures.values import Preprocessing, read_mean

    mean = numbers(args.mean or "0")
    scale = np.ones(1, np.float32) if args.scale is None else args.scale
    return Preprocessing(args.channel_order or "BGR", read_mean(args.mean) if mean is None else mean, scale)


def picture_input(graph: Graph, shapes: Shapes, file: str) -> str:
    """The first of these inputs that a picture can fill."""
    from ocl4dnn.pictures.values import MODES

    for name, shape in shapes.items():
        if shape is None or (len(shape) == 4 and shape[1] in MODES and all(shape)):
            return name
    found = ", ".join(f"{quoted(name)} is {format_shape(shape or ())}" for name, shape in shapes.items())
    raise Error(f"{file}: a picture needs an input of N x C x H x W with 1, 3 or 4 channels; in {graph.file} {found}")


def require_stated_preprocessing(graph: Graph, name: str, args: argparse.Namespace) -> None:
    """A data layer applies no `transform_param` here, and a net that was trained with one would get raw pixels."""
    for layer in (graph.nodes[value.writer].layer for value in graph.declared if value.name == name):
        stated = layer.message.transform_param
        mean = stated.mean_file or ",".join(f"{value:g}" for value in stated.mean_value)
        flags = [f"--mean {mean}"] * bool(mean and args.mean is None)
        flags += [f"--scale {stated.scale:.7g}"] * (stated.scale != 1 and args.scale is None)
        if flags and layer.type != "Input":
            layer.fail(f"its transform_param is not applied to pictures; give {' '.join(flags)}")


def read_files(graph: Graph, shapes: Shapes, args: argparse.Namespace) -> dict[str, Input]:
    given: dict[str, Input] = {}
    files = [_split(graph, argument, shapes) for argument in args.input]
    for name, file in sorted(files, key=lambda pair: pair[0] is None):
        free = {key: shape for key, shape in shapes.items() if key not in given and name in (None, key)}
        if not file:
            raise Error("--input: the name of a file is empty")
        if not free:
            cause = f"{quoted(name)} has a file already" if name else f"no input of {graph.file} is left for it"
            raise Error(f"{file}: {cause}; to run many pictures, give --output DIR")
        if file.lower().endswith((".npy", ".npz")):
            given.update(_read_numpy(graph, file, free, named=name is not None))
        else:
            name = picture_input(graph, free, file)
            require_stated_preprocessing(graph, name, args)
            given[name] = _read_picture(file, shapes[name], args)
    return given


def _split(graph: Graph, argument: str, shapes: Shapes) -> tuple[str | None, str]:
    name, equals, file = argument.partition("=")
    if not equals or os.path.exists(argument):
        return None, argument
    return _require_input(graph, name, shapes, "--input"), os.path.expanduser(file)


def _require_input(graph: Graph, name: str, names: Collection[str], where: str) -> str:
    if name not in names:
        hint = suggestion(name, names) or f"; it takes {', '.join(map(quoted, names)) or 'none'}"
        raise Error(f"{where}: {graph.file} has no input {quoted(name)}{hint}")
    return name


def _read_numpy(graph: Graph, file: str, free: Shapes, *, named: bool) -> dict[str, Input]:
    first = next(iter(free))
    arrays = {first: read_array(file)} if file.lower().endswith(".npy") else read_arrays(file)
    if len(arrays) == 1 and not arrays.keys() & free.keys() and (named or len(free) == 1):
        arrays = {first: arrays.popitem()[1]}
    if not arrays or (named and first not in arrays):
        raise Error(f"{file}: holds no array {quoted(first)}")
    inputs = {}
    for name in [first] if named else arrays:
        declared, array = free[_require_input(graph, name, free, file)], arrays[name]
        if declared and array.ndim == len(declared) - 1 and array.shape[:1] == declared[1:2]:
            array = array[None]
        inputs[name] = Input(array, f"{file}, {format_shape(array.shape)}", file)
    return inputs


def _read_picture(file: str, shape: Shape | None, args: argparse.Namespace) -> Input:
    from ocl4dnn.pictures.decoding import open_picture, to_pixels

    image = open_picture(file, shape[1] if shape else 3)
    size = None if args.keep_size or shape is None else (shape[2], shape[3])
    steps = preprocessing(args)
    values = steps.apply(to_pixels(image, size))
    channels, height, width = values.shape
    words = [file, f"{image.width}x{image.height}", "grey" if channels == 1 else steps.order]
    if image.size != (width, height):
        words[1] += f" resized to {width}x{height}"
    words += [f"minus {args.mean}"] if args.mean else []
    words += ["times " + ",".join(f"{factor:g}" for factor in steps.scale)] if args.scale is not None else []
    # A declared batch is only a default. One that the caller chose is filled with copies.
    copies = shape[0] if shape and any(chosen == shape for _, chosen in args.shape) else 1
    return Input(np.repeat(values[None], copies, axis=0), ", ".join(words), file, image)
