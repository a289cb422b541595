"""Run a Caffe net, and show its layers and its outputs."""

import argparse
import os

import numpy as np

from ocl4dnn.cli import many, printing, results
from ocl4dnn.cli.loading import Loaded, beside, load, wanted_blobs
from ocl4dnn.cli.options import add_run_options, not_negative, output_file, positive
from ocl4dnn.cli.results import THRESHOLD, TOP
from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Node
from ocl4dnn.files.archives import Array, write_arrays
from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.inspection.labels import Labels, read_labels
from ocl4dnn.inspection.profile import LayerTime, layer_times
from ocl4dnn.inspection.results import Result
from ocl4dnn.net import Net, executor_of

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
    group.add_argument("--saliency", type=output_file, metavar="FILE.png", help="picture what the top class rests on")
    group.add_argument("--labels", metavar="FILE", help="class names, one a line (default: NET's .labels file)")
    group.add_argument("--top", type=positive, default=TOP, metavar="K", help=f"classes to show (default: {TOP})")
    group.add_argument(
        "--threshold", type=not_negative, default=THRESHOLD, metavar="T", help=f"least score (default: {THRESHOLD})"
    )
    many.add_arguments(parser)


def main(args: argparse.Namespace) -> int:
    if many.is_wanted(args):
        return many.main(args)
    if args.output and os.path.splitext(output_file(args.output))[1].lower() not in ("", ".npy", ".npz"):
        raise Error(f"{args.output}: --output writes .npz or .npy; for other forms there are --json and --draw")
    loaded = load(args)
    _refuse_to_replace_inputs(loaded, args)
    found = _forward(loaded.net, args)
    arrays = _arrays_to_save(args.output or "", found, args.blob)
    if args.draw:
        from ocl4dnn.cli.draw import draw

        draw(args.draw, found, loaded, args)
    if args.saliency:
        from ocl4dnn.cli.draw import draw_saliency

        draw_saliency(args.saliency, found, loaded, args)
    if args.output:
        _save(args.output, arrays)
    loaded.feed()
    rows = layer_times(
        loaded.net, [executor_of(loaded.net).profile()]
    )  # a second pass, with nothing left to build or allocate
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
    if saved := [("Saved", path) for path in (args.output, args.draw, args.saliency) if path]:
        print()
        printing.facts(saved)
    return 0


def _refuse_to_replace_inputs(loaded: Loaded, args: argparse.Namespace) -> None:
    for path in filter(None, (args.output, args.draw, args.saliency)):
        if os.path.exists(path) and any(os.path.samefile(path, x.file) for x in loaded.inputs.values() if x.file):
            raise Error(f"{path}: is an input, and would be lost; write to another file")


def _forward(net: Net, args: argparse.Namespace) -> list[Result]:
    names = wanted_blobs(executor_of(net).graph, args.blob)
    labels_file = args.labels or beside(args.net, ".labels")
    labels = read_labels(labels_file) if labels_file else Labels()
    net.forward()
    writers = {name: executor_of(net).graph.nodes[executor_of(net).graph.final[name].writer] for name in names}
    found = [
        Result(name, net.blobs[name].data.copy(), node.layer.type, labels, _index_count(net, node))
        for name, node in writers.items()
    ]
    detectors = {result.name: result.index_count for result in found if result.holds_detections}
    counts = detectors or {result.name: result.class_count for result in found}
    labels.require_one_of({name: count for name, count in counts.items() if count})
    return found


def _index_count(net: Net, node: Node) -> int:
    layer = node.layer
    if layer.type == "ArgMax":
        return net.blobs[node.bottoms[0].name].shape[layer.param.axis] if layer.param.HasField("axis") else 0
    if layer.type in ("YoloDetectionOutput", "Yolov3DetectionOutput"):
        return int(layer.param.num_classes) + 1  # they count from 1
    return int(layer.param.num_classes) if layer.type == "DetectionOutput" else 0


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
