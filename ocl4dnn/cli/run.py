"""Run a Caffe net, and show its layers and its outputs."""

import argparse
import os

import numpy as np

from ocl4dnn.archives import Array, write_arrays
from ocl4dnn.cli import many, printing, results
from ocl4dnn.cli.labels import Labels, read_labels
from ocl4dnn.cli.loading import Loaded, beside, load
from ocl4dnn.cli.options import add_run_options, not_negative, output_file, positive
from ocl4dnn.cli.profile import LayerTime, layer_times
from ocl4dnn.cli.results import Result
from ocl4dnn.errors import Error
from ocl4dnn.files import atomic_write
from ocl4dnn.model import quoted

_LONGEST_REPEATED_NAME = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    group = parser.add_argument_group("results")
    group.add_argument(
        "--blob", nargs="+", action="extend", default=[], metavar="NAME", help="also show and save these inner blobs"
    )
    group.add_argument("--output", metavar="FILE", help="save the blobs as .npz, or a single one as .npy")
    group.add_argument(
        "--draw", type=output_file, metavar="FILE.png", help="picture the result, or the channels of each --blob"
    )
    group.add_argument("--labels", metavar="FILE", help="class names, one a line (default: NET's .labels file)")
    group.add_argument("--top", type=positive, default=5, metavar="K", help="classes to show (default: 5)")
    group.add_argument(
        "--threshold", type=not_negative, default=0.5, metavar="T", help="least detection score (default: 0.5)"
    )
    many.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    if many.is_wanted(args):
        return many.main(args)
    if args.output and os.path.splitext(output_file(args.output))[1].lower() not in ("", ".npy", ".npz"):
        raise Error(f"{args.output}: --output writes .npz or .npy; for other forms there are --json and --draw")
    loaded = load(args)
    found = _forward(loaded, args)
    arrays = _arrays_to_save(args.output or "", found, args.blob)
    if args.draw:
        from ocl4dnn.cli.draw import draw

        draw(args.draw, found, loaded, args)
    if args.output:
        _save(args.output, arrays)
    loaded.feed()
    rows = layer_times(loaded.net, [loaded.net._profile()])  # a second pass, with nothing left to build or allocate
    if args.json:
        layers = [row.as_json() for row in rows]
        outputs = {result.name: result.as_json(args.top, args.threshold) for result in found}
        printing.print_json({**loaded.as_json(), "layers": layers, "outputs": outputs})
        return 0
    printing.facts(loaded.facts())
    print()
    _show_layers(rows)
    for result in found:
        print()
        results.show(result, args.top, args.threshold)
    if saved := [("Saved", path) for path in (args.output, args.draw) if path]:
        print()
        printing.facts(saved)
    return 0


def _forward(loaded: Loaded, args: argparse.Namespace) -> list[Result]:
    net, graph = loaded.net, loaded.net._graph
    blobs = {name: net._blob(name) for name in [*net.outputs, *args.blob]}
    labels_file = args.labels or beside(args.net, ".labels")
    labels = read_labels(labels_file) if labels_file else Labels()
    net.forward()
    found = [
        Result(name, blob.data.copy(), net.layers[graph.final[name].writer].type, labels)
        for name, blob in blobs.items()
    ]
    _require_fitting_labels(labels, found)
    return found


def _require_fitting_labels(labels: Labels, found: list[Result]) -> None:
    """A list that is one line short or long would give every class its neighbour's name."""
    counts = {result.class_count: result.name for result in found if result.class_count}
    if labels.names and counts and len(labels.names) not in counts and not any(r.holds_detections for r in found):
        scores = ", ".join(f"{quoted(name)} has {count}" for count, name in counts.items())
        raise Error(f"{labels.file}: names {printing.counted(len(labels.names), 'class')}, but {scores}")


def _arrays_to_save(path: str, found: list[Result], chosen: list[str]) -> dict[str, Array]:
    if path.lower().endswith(".npy"):
        found = [result for result in found if result.name in chosen] or found
        if len(found) != 1:
            raise Error(f"{path}: an .npy file holds one blob, not {len(found)}; use .npz, or name one with --blob")
    return {result.name: result.values for result in found}


def _save(path: str, arrays: dict[str, Array]) -> None:
    with atomic_write(path) as file:
        if path.lower().endswith(".npy"):
            np.save(file, next(iter(arrays.values())))
        else:
            write_arrays(file, arrays.items())


def _show_layers(rows: list[LayerTime]) -> None:
    cramped = printing.is_terminal() and any(len(row.fused_into or "") > _LONGEST_REPEATED_NAME for row in rows)
    cells: list[list[printing.Cell]] = [
        [
            row.node.layer.name,
            row.node.layer.type,
            row.output,
            row.how if row.kernels else printing.dim("fused" if cramped and row.fused_into else row.how),
            printing.milliseconds(row.seconds) if row.has_kernels else "",
        ]
        for row in rows
    ]
    total = printing.milliseconds(sum(row.seconds for row in rows))
    cells.append([printing.bold("Total"), "", "", "", printing.bold(total)])
    printing.table(["Layer", "Type", "Output", "Kernel", ">ms"], cells)
