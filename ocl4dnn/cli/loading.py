"""From the shared options to a net with its inputs."""

import argparse
import os
import sys
from dataclasses import dataclass
from typing import Any

from ocl4dnn.cli.inputs import Input, gather_inputs
from ocl4dnn.cli.printing import counted
from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Graph
from ocl4dnn.model import quoted, suggestion
from ocl4dnn.net import Net, executor_of
from ocl4dnn.regression.stepping import feed

NO_WEIGHTS = "none found, so the fillers' values; give --weights"


@dataclass(frozen=True)
class Loaded:
    net: Net
    path: str
    weights: str | None
    precision: str
    inputs: dict[str, Input]

    def feed(self) -> None:
        """Fill the input blobs. Call it before every pass, since a first layer may work in place."""
        feed(self.net, {name: item.values for name, item in self.inputs.items()})

    def facts(self) -> list[tuple[str, str]]:
        """What runs, on what and where, for people."""
        facts = [("Net", f"{self.path}, {counted(len(self.net.layers), 'layer')}")]
        if self.weights or self.net.params:
            facts.append(("Weights", self.weights or NO_WEIGHTS))
        facts += [("Input", f"{name}: {item.origin}") for name, item in self.inputs.items()]
        return [*facts, ("Device", f"{self.net.device}, {self.precision}")]

    def as_json(self) -> dict[str, Any]:
        inputs = {name: {"shape": item.values.shape, "file": item.file} for name, item in self.inputs.items()}
        return {
            "net": self.path,
            "weights": self.weights,
            "inputs": inputs,
            "device": self.net.device,
            "precision": self.precision,
        }


def load(args: argparse.Namespace) -> Loaded:
    """The net that `options.add_run_options` describes, with its inputs filled."""
    net, weights = open_net(args)
    loaded = Loaded(net, args.net, weights, args.precision, gather_inputs(executor_of(net).graph, args))
    loaded.feed()
    return loaded


def open_net(args: argparse.Namespace) -> tuple[Net, str | None]:
    """The net, and the weights file that it was given."""
    load_plugins(args)
    weights = weights_file(args)
    options = {"device": args.device, "precision": args.precision, "python_layers": args.python_layers}
    return Net(args.net, weights, args.phase, level=args.level, stages=args.stage, **options), weights


def weights_file(args: argparse.Namespace) -> str | None:
    return beside(args.net, ".caffemodel") if args.weights is None else str(args.weights)


def load_plugins(args: argparse.Namespace) -> None:
    if args.python_layers or args.plugin:
        sys.path.append(os.getcwd())  # `python -m ocl4dnn` looks there, and so must `ocl4dnn`
    for plugin in args.plugin:
        from ocl4dnn import plugins

        plugins.load(plugin)


def wanted_blobs(graph: Graph, chosen: list[str]) -> tuple[str, ...]:
    """The outputs and those of --blob. The tables show layers, so people name those."""
    tops = {node.layer.name: node.tops[0].name for node in graph.nodes if node.tops}
    for name in chosen:
        if name not in graph.final:
            hint = f"; that layer's top is {quoted(tops[name])}" if name in tops else suggestion(name, graph.final)
            raise Error(f"{graph.file}: there is no blob {quoted(name)}{hint}")
    return tuple(dict.fromkeys([*graph.outputs, *chosen]))


def beside(path: str, extension: str) -> str | None:
    """The file of the same stem, if there is one."""
    other = os.path.splitext(path)[0] + extension
    return other if other != path and os.path.isfile(other) else None
