"""Write a net and its weights as an ONNX file of standard operators. It needs no device."""

import argparse
from typing import Any

from ocl4dnn.cli import printing
from ocl4dnn.cli.inputs import chosen_shapes
from ocl4dnn.cli.loading import NO_WEIGHTS, load_plugins, wanted_blobs, weights_file
from ocl4dnn.cli.options import add_code_options, add_json_option, add_net_options, output_file
from ocl4dnn.errors import Error
from ocl4dnn.executor.parameters import Parameters
from ocl4dnn.executor.wiring import Graph
from ocl4dnn.export.model import OPSET, to_onnx
from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.inspection.seeding import complete_shapes
from ocl4dnn.layers.python import import_modules
from ocl4dnn.model import quoted, read_net, read_weights
from ocl4dnn.runtime.memory import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help="a prototxt")
    group = parser.add_argument_group("model")
    group.add_argument("--output", type=output_file, required=True, metavar="FILE.onnx", help="the file to write")
    group.add_argument("--blob", action="append", default=[], metavar="NAME", help="make this blob an output too")
    group.add_argument("--fixed", action="store_true", help="leave neither the batch nor the size open")
    add_net_options(parser)
    add_code_options(parser)
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    load_plugins(args)
    spec = read_net(args.net, args.phase, args.level, args.stage)
    if args.python_layers:
        import_modules(spec.layers)
    graph, weights, shapes = Graph(spec), weights_file(args), {}
    for name, shape in complete_shapes(graph, chosen_shapes(graph, args.shape)).items():
        if shape is None:
            raise Error(f"{graph.file}: the prototxt gives no shape for {quoted(name)}; give --shape")
        shapes[name] = shape
    parameters, derived = Parameters(graph.nodes, True), graph.shapes({v: shapes[v.name] for v in graph.declared})
    parameters.settle(derived)
    graph.share_memory(derived)
    if weights:
        parameters.load(read_weights(weights))
    model = to_onnx(graph, shapes, wanted_blobs(graph, args.blob), fixed=args.fixed)
    with atomic_write(args.output) as file:
        size = file.write(model.SerializeToString())
    inputs, outputs = _shapes(model.graph.input), _shapes(model.graph.output)
    if args.json:
        sides = {"inputs": inputs, "outputs": outputs}
        printing.print_json({"net": args.net, "weights": weights, "output": args.output, "opset": OPSET, **sides})
        return 0
    facts = [("Net", args.net)] + [("Weights", weights or NO_WEIGHTS)] * bool(parameters.by_layer)
    for side, found in (("Input", inputs), ("Output", outputs)):
        facts += [(side, f"{name}: {' x '.join(map(str, sizes)) or 'a scalar'}") for name, sizes in found.items()]
    printing.facts([*facts, ("Saved", f"{args.output}, opset {OPSET}, {format_bytes(size)}")])
    return 0


def _shapes(values: Any) -> dict[str, list[int | str]]:
    return {
        item.name: [axis.dim_param or axis.dim_value for axis in item.type.tensor_type.shape.dim] for item in values
    }
