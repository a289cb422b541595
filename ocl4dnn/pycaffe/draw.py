"""pycaffe's `caffe.draw`: a NetParameter as a graph, which Graphviz lays out."""

import importlib
import os
import subprocess
from typing import Any

from ocl4dnn.errors import BadValue, Error
from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.model import Message, quoted
from ocl4dnn.model.window import setting
from ocl4dnn.model.wording import escaped

_COLOURS = {"Convolution": "#f4a6a0", "Deconvolution": "#f4a6a0", "Pooling": "#f9d28c", "InnerProduct": "#d5b3f0"}
_OTHER_COLOUR, _IN_PLACE_COLOUR, _BLOB_COLOUR = "#a9c7f2", "#b5e3b0", "#eeeeee"


def draw_net_to_file(
    caffe_net: Message, filename: str | os.PathLike[str], rankdir: str = "LR", phase: int | None = None
) -> None:
    """The file's ending chooses the format. `.raw` is Graphviz's own text, and needs no Graphviz."""
    content = draw_net(caffe_net, rankdir, os.fspath(filename).rpartition(".")[2], phase)
    with atomic_write(filename) as file:
        file.write(content)


def draw_net(caffe_net: Message, rankdir: str, ext: str = "png", phase: int | None = None) -> bytes:
    source = _source(caffe_net, rankdir, True, phase).encode()
    if ext == "raw":
        return source
    try:
        done = subprocess.run(["dot", f"-T{ext}"], input=source, capture_output=True, check=False)
    except OSError as error:
        raise Error(f"drawing a net needs the program dot, of Graphviz, which cannot be started: {error}") from error
    if done.returncode:
        raise Error(f"Graphviz cannot draw the net as {quoted(ext)}: {done.stderr.decode(errors='replace').strip()}")
    return done.stdout


def get_pydot_graph(caffe_net: Message, rankdir: str, label_edges: bool = True, phase: int | None = None) -> Any:
    try:
        pydot = importlib.import_module("pydot")
    except ImportError as error:
        raise Error("get_pydot_graph needs the package pydot; install the extra `draw`") from error
    return pydot.graph_from_dot_data(_source(caffe_net, rankdir, label_edges, phase))[0]


def _source(net: Message, rankdir: str, label_edges: bool, phase: int | None) -> str:
    if not hasattr(net, "layer"):
        raise Error(f"a net is drawn from its caffe_pb2.NetParameter, not from a {type(net).__name__}")
    if net.layers:
        raise Error("the net has legacy `layers`, which cannot be drawn; write them as `layer`")
    nodes: dict[str, str] = {}
    edges = []
    for layer in (layer for layer in net.layer if phase is None or _is_in_phase(layer, phase)):
        node = _text(*_label(layer), separator=" " if rankdir in ("TB", "BT") else "\\n")
        in_place = len(layer.top) == 1 and layer.top == layer.bottom
        colour = _IN_PLACE_COLOUR if in_place else _COLOURS.get(layer.type, _OTHER_COLOUR)
        nodes[node] = f'shape=box, style=filled, fillcolor="{colour}"'
        for blob in *layer.bottom, *layer.top:
            nodes[_text(blob)] = f'shape=octagon, style=filled, fillcolor="{_BLOB_COLOUR}"'
        outputs = layer.convolution_param.num_output or layer.inner_product_param.num_output
        note = f"Batch {layer.data_param.batch_size}" if layer.type == "Data" else str(outputs or "")
        edges += [f"{_text(blob)} -> {node}" for blob in layer.bottom]
        edges += [f"{node} -> {_text(blob)} [label={_text(note * label_edges)}]" for blob in layer.top]
    lines = [f"rankdir={_text(rankdir)}", *(f"{node} [{style}]" for node, style in nodes.items()), *edges]
    return f"digraph {_text(net.name or 'Net')} {{\n" + "".join(f"  {line};\n" for line in lines) + "}\n"


def _is_in_phase(layer: Message, phase: int) -> bool:
    if layer.include and layer.exclude:
        raise BadValue(f"layer {quoted(layer.name)} has both include and exclude rules")
    named = any(rule.phase == phase for rule in layer.include or layer.exclude)
    return named if layer.include else not named


def _label(layer: Message) -> list[str]:
    if layer.type == "Pooling":
        param = layer.pooling_param
        kind = f"{param.PoolMethod.Name(param.pool)} Pooling"
    elif layer.type in ("Convolution", "Deconvolution"):
        kind, param = layer.type, layer.convolution_param
    else:
        return [layer.name, f"({layer.type})"]
    window = [("kernel size", "kernel_size", int(layer.type != "Pooling")), ("stride", "stride", 1), ("pad", "pad", 0)]
    return [layer.name, f"({kind})", *(f"{words}: {_sizes(param, field, usual)}" for words, field, usual in window)]


def _sizes(param: Message, field: str, usual: int) -> str:
    return "x".join(map(str, setting(param, field, usual)))


def _text(*parts: str, separator: str = "") -> str:
    """Quotes text for Graphviz, so that a name in a model cannot add to the graph."""
    return '"' + separator.join(escaped(part).replace("\\", "\\\\").replace('"', '\\"') for part in parts) + '"'
