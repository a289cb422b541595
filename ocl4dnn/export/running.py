"""Runs anyone's ONNX file of a net in ONNX Runtime, and finds which of its values are the net's blobs."""

import os
from collections.abc import Mapping
from typing import Any

from ocl4dnn.errors import Error, require_extra
from ocl4dnn.executor.wiring import Graph, Value
from ocl4dnn.export.tracing import model_names
from ocl4dnn.files.archives import Array
from ocl4dnn.model import quoted
from ocl4dnn.model.wording import printable

_QUIET = 4


def onnx_values(path: str, graph: Graph, start: Mapping[Value, Array]) -> dict[Value, Array]:
    """What the file gives for each value of the net that it has a name for."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    onnx, runtime = (require_extra(module, "onnx", "--against an ONNX file") for module in ("onnx", "onnxruntime"))
    try:
        model = onnx.load(path)
        matches = _matches(graph, model.graph)
        declared = {item.name for item in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in {*matches.values()} - declared)
        options = runtime.SessionOptions()
        options.log_severity_level = _QUIET
        session = runtime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        feeds = _feeds([item.name for item in session.get_inputs()], start)
        results = session.run(list(matches.values()), feeds)
    except Error as error:
        raise Error(f"{path}: {error}") from None
    except Exception as error:  # the two libraries' errors have no common class
        raise Error(f"{path}: ONNX Runtime cannot run it: {printable(' '.join(str(error).split()))}") from error
    return {value: array.astype("float32") for value, array in zip(matches, results, strict=True)}


def _feeds(names: list[str], start: Mapping[Value, Array]) -> dict[str, Array]:
    """By name, or else in order, since converters add endings such as "_input"."""
    ours = {value.name: array for value, array in start.items()}
    if ours.keys() >= set(names):
        return {name: ours[name] for name in names}
    if len(names) != len(ours):
        raise Error(f"its inputs are {', '.join(map(quoted, names))}, but the net's are {', '.join(map(quoted, ours))}")
    return dict(zip(names, ours.values(), strict=True))


def _matches(graph: Graph, body: Any) -> dict[Value, str]:
    """Converters name a value after its blob, or after its layer, perhaps with "_Y" as caffe2onnx does."""
    present = {name for node in body.node for name in node.output}
    own = model_names(graph)
    by_blob = {value: name for value, name in own.items() if name in present and value not in graph.declared}
    layers = [(node.tops[0], node.layer.name) for node in graph.nodes if len(node.tops) == 1 and not node.is_input]
    by_layer = [{top: name + ending for top, name in layers if name + ending in present} for ending in ("", "_Y")]
    # One convention holds for a whole file: "conv1" is the layer's result in one, and that of its ReLU in another.
    matches = max(by_blob, *by_layer, key=len)
    matches |= {value: name for value, name in by_blob.items() if value.name in graph.outputs and value not in matches}
    if len(graph.outputs) == len(body.output) == 1:
        matches.setdefault(graph.final[graph.outputs[0]], body.output[0].name)
    if not matches:
        raise Error("none of its values has the name of a blob or a layer of the net")
    return matches
