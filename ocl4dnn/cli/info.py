"""Describe a net without running it: layers, shapes, parameters, FLOPs and memory. It needs no device."""

import argparse
import math
from dataclasses import asdict
from typing import Any

from ocl4dnn.cli import FAILED, printing
from ocl4dnn.cli.inputs import chosen_shapes
from ocl4dnn.cli.loading import load_plugins
from ocl4dnn.cli.options import add_code_options, add_json_option, add_net_options
from ocl4dnn.errors import for_command
from ocl4dnn.inspection.survey import LayerFacts, Survey, survey
from ocl4dnn.layers.python import import_modules
from ocl4dnn.model import read_net, read_weights
from ocl4dnn.ops.tensor import Shape, format_shape
from ocl4dnn.runtime.memory import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("net", metavar="NET", help="a prototxt")
    add_net_options(parser)
    add_code_options(parser)
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    load_plugins(args)
    spec = read_net(args.net, args.phase, args.level, args.stage)
    if args.python_layers:
        import_modules(spec.layers)
    weights = None if args.weights is None else read_weights(args.weights)
    found = survey(spec, lambda graph: chosen_shapes(graph, args.shape), weights)
    params, flops = sum(layer.params for layer in found.layers), sum(layer.flops for layer in found.layers)
    if args.json:
        totals = {"params": params, "flops": flops, "weight_bytes": 4 * params, "complete": found.is_complete}
        printing.print_json({"net": args.net, "name": spec.name, **_as_json(found), **totals})
        return FAILED if found.faults else 0
    printing.facts([("Net", f"{args.net}, {printing.counted(len(found.layers), 'layer')}"), *_ends(found)])
    print()
    printing.table(["Layer", "Type", "Output", ">Params", ">FLOPs", ">Memory"], map(_row, found.layers))
    print()
    least = "" if found.is_complete else "at least "
    memory = f"{least}{format_bytes(4 * params)} of weights, {format_bytes(found.activation_bytes)} of activations"
    printing.facts([("Parameters", f"{least}{params:,}"), ("FLOPs", least + _scaled(flops)), ("Memory", memory)])
    if found.faults:
        print()
        printing.line(printing.Styled("This net cannot run as it is:", "bold red"))
        for fault in found.faults:
            printing.line(f"  {for_command(fault)}")
    return FAILED if found.faults else 0


def _as_json(found: Survey) -> dict[str, Any]:
    layers = [asdict(layer) | {"fault": layer.fault and for_command(layer.fault)} for layer in found.layers]
    return asdict(found) | {"layers": layers, "faults": list(map(for_command, found.faults))}


def _ends(found: Survey) -> list[tuple[str, str]]:
    shapes = {name: shape for layer in found.layers for name, shape in layer.tops.items()}
    inputs = [
        ("Input", f"{name}: {'no shape is declared; give --shape' if shape is None else format_shape(shape)}")
        for name, shape in found.inputs.items()
    ]
    return inputs + [("Output", f"{name}: {_shape(shapes[name])}") for name in found.outputs]


def _row(layer: LayerFacts) -> list[printing.Cell]:
    nbytes = sum(4 * math.prod(shape) for shape in layer.tops.values() if shape is not None)
    output = ", ".join(dict.fromkeys(map(_shape, layer.tops.values())))
    return [
        layer.name,
        layer.type,
        printing.Styled("cannot run", "bold red") if layer.fault else output,
        _scaled(layer.params) if layer.params else "",
        _scaled(layer.flops) if layer.flops else "",
        format_bytes(nbytes).replace("bytes", "B") if nbytes else "",
    ]


def _shape(shape: Shape | None) -> str:
    return "?" if shape is None else format_shape(shape)


def _scaled(count: float) -> str:
    for prefix in ("", " k", " M", " G"):
        if count < 999.5:
            return f"{count:.3g}{prefix}"
        count /= 1000
    return f"{count:,.2f} T"
