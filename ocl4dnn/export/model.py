"""Makes the ONNX model of a net."""

from collections.abc import Mapping, Sequence
from typing import Any

from ocl4dnn import __version__
from ocl4dnn.errors import Error, require_extra
from ocl4dnn.executor.wiring import Graph
from ocl4dnn.export.draft import FLOAT, Node
from ocl4dnn.export.opening import open_traces
from ocl4dnn.export.tracing import Trace, model_names
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.runtime.memory import format_bytes

OPSET, _IR_VERSION = 19, 9
_MOST_BYTES = 2**31 - 2**24
_INPUT_AXES = ("batch", "channels", "height", "width")


def to_onnx(graph: Graph, shapes: Mapping[str, Shape], blobs: Sequence[str] = (), *, fixed: bool = False) -> Any:
    """The model of a net whose layers have their weights. Unless it is `fixed`, it may take other shapes too."""
    onnx = require_extra("onnx", "onnx", "the export")
    # A net that ends in Silence has no outputs, and people have come for what it hides.
    hidden = [bottom.name for node in graph.nodes if not node.tops for bottom in node.bottoms]
    names = model_names(graph)
    wanted = [graph.final[name] for name in dict.fromkeys([*(graph.outputs or hidden), *blobs])]
    outputs = [names[value] for value in wanted if value not in graph.declared]
    if not outputs:
        raise Error(f"{graph.file}: there is nothing to export, since no layer computes a blob")
    traces = open_traces(graph, shapes, fixed=fixed)
    nodes = _needed(_named(traces[0]), outputs)
    read = {name for node in nodes for name in node.inputs}
    constants = {name: constant.compute() for name, constant in traces[0].draft.constants.items() if name in read}
    if (size := sum(array.nbytes for array in constants.values())) > _MOST_BYTES:
        raise Error(f"{graph.file}: its weights take {format_bytes(size)}, and an ONNX file holds less than 2 GiB")
    make, axes = onnx.helper, _Axes()
    body = make.make_graph(
        [make.make_node(node.kind, node.inputs, node.outputs, node.outputs[0], **node.attributes) for node in nodes],
        graph.name or "net",
        [
            make.make_tensor_value_info(name, FLOAT, axes.of([own.inputs[at].shape for own in traces], name, True))
            for at, name in enumerate(shapes)
        ],
        [
            make.make_tensor_value_info(name, FLOAT, axes.of([own.blobs[name].shape for own in traces], name, False))
            for name in outputs
        ],
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    maker = {"producer_name": "ocl4dnn", "producer_version": __version__}
    return make.make_model(body, opset_imports=[make.make_opsetid("", OPSET)], ir_version=_IR_VERSION, **maker)


class _Axes:
    """Gives open axes their names. Those that had the same size in every draft get the same one."""

    def __init__(self) -> None:
        self._names: dict[Shape, str] = {}

    def of(self, seen: Sequence[Shape], blob: str, is_input: bool) -> list[int | str]:
        return [
            sizes[0]
            if len(set(sizes)) == 1
            else self._names.setdefault(sizes, _INPUT_AXES[axis] if is_input else f"{blob}_{axis}")
            for axis, sizes in enumerate(zip(*seen, strict=True))
        ]


def _named(trace: Trace) -> list[Node]:
    """The nodes with the blobs' names. A blob's Identity stays only if its value has a name already."""
    names = {term.name: blob for blob, term in trace.blobs.items()}
    computed, nodes = set[str](), []
    for node in trace.draft.nodes:
        if node.outputs[0] in names and node.inputs[0] in computed and node.inputs[0] not in names:
            names[node.inputs[0]] = names[node.outputs[0]]
        else:
            nodes.append(node)
            computed.update(node.outputs)

    def renamed(values: Sequence[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in values)

    return [node._replace(inputs=renamed(node.inputs), outputs=renamed(node.outputs)) for node in nodes]


def _needed(nodes: Sequence[Node], outputs: Sequence[str]) -> list[Node]:
    needed, kept = set(outputs), []
    for node in reversed(nodes):
        if needed.intersection(node.outputs):
            needed.update(node.inputs)
            kept.append(node)
    return kept[::-1]
