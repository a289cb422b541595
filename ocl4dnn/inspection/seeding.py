"""Seeded inputs that the layers which read them accept: regions inside the picture, labels below the class count."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ocl4dnn.executor.wiring import Graph, Node, Value
from ocl4dnn.files.archives import Array
from ocl4dnn.layers.inputs import InputLayer
from ocl4dnn.ops.tensor import Shape

# Types that hand their first bottom's values on unchanged.
_PASSING = {"Split", "Reshape", "Flatten", "Slice", "Permute", "Tile", "Concat"}


class Use(NamedTuple):
    """A layer that reads an input, the index of that bottom, and the shape of the layer's first bottom."""

    node: Node
    bottom: int
    first: Shape


@dataclass(frozen=True)
class _Request:
    shape: Shape
    use: Use
    picture: Shape
    """The net's first input of four axes."""
    random: np.random.Generator


def _regions(request: _Request) -> Array:
    images, _, height, width = request.use.first
    scale = getattr(request.use.node.layer.param, "spatial_scale", 1.0) or 1.0
    count = int(np.prod(request.shape)) // 5
    corners = np.sort(request.random.random((count, 2, 2)), axis=1) * [width - 1, height - 1] / scale
    rows = np.column_stack([request.random.integers(max(images, 1), size=count), corners.reshape(count, 4).round()])
    return np.resize(rows, request.shape)


def _image_info(request: _Request) -> Array:
    height, width = request.picture[2:]
    if request.picture == request.use.first or request.picture[1] > 4:  # the net starts at the feature map
        height, width = (size * 16 for size in request.use.first[2:])
    count = request.shape[-1] if request.shape and request.shape[-1] >= 3 else 3
    return np.resize([height, width] + [1] * (count - 2), request.shape)


def _continuation(request: _Request) -> Array:
    values = np.ones(request.shape)
    np.atleast_1d(values)[:1] = 0
    return values


def _below(limit: Callable[[Use], int]) -> Callable[[_Request], Array]:
    return lambda request: request.random.integers(max(limit(request.use), 1), size=request.shape)


def _places(request: _Request) -> Array:
    return np.resize(np.arange(int(np.prod(request.shape[2:]))), request.shape)


_REGIONS = _regions, "seeded regions"
_LABELS = _below(lambda use: min(use.first[1:2] or (1,))), "seeded labels"
_BITS = _below(lambda use: 2), "seeded zeros and ones"
_CONTINUATION = _continuation, "one unbroken sequence"
_IMAGE_INFO = _image_info, "the picture's height, width and a scale of 1"
_ROLES: dict[tuple[str, int], tuple[Callable[[_Request], Array], str]] = {
    ("ROIPooling", 1): _REGIONS,
    ("ROIAlign", 1): _REGIONS,
    ("PSROIPooling", 1): _REGIONS,
    ("Proposal", 2): _IMAGE_INFO,
    ("Python", 2): _IMAGE_INFO,
    ("SoftmaxWithLoss", 1): _LABELS,
    ("Accuracy", 1): _LABELS,
    ("HingeLoss", 1): _LABELS,
    ("InfogainLoss", 1): _LABELS,
    ("MultinomialLogisticLoss", 1): _LABELS,
    ("ContrastiveLoss", 2): _BITS,
    ("LSTM", 1): _CONTINUATION,
    ("Lstm", 1): _CONTINUATION,
    ("RNN", 1): _CONTINUATION,
    ("CTCGreedyDecoder", 1): _CONTINUATION,
    ("Embed", 0): (_below(lambda use: use.node.layer.param.input_dim), "seeded indices"),
    ("BatchReindex", 1): (_below(lambda use: use.first[0]), "seeded indices"),
    ("Upsample", 1): (_places, "distinct places"),
}


def seeded_values(
    graph: Graph, shapes: Mapping[str, Shape | None], names: Sequence[str], seed: int
) -> dict[str, tuple[Array, str]]:
    """For each named input, its values and some words on them."""
    known = graph.shapes({value: shapes[value.name] for value in graph.declared})
    picture = next((known[value] for value in graph.declared if len(known[value]) == 4), (1, 3, 1, 1))
    results = {}
    for index, value in enumerate(graph.declared):
        if value.name not in names:
            continue
        node, shape, random = graph.nodes[value.writer], known[value], np.random.default_rng([seed, index])
        assert isinstance(node.layer, InputLayer)
        use = next(_special_uses(graph, value, known), None)
        values = node.layer.initial_values(node.tops.index(value), shape)
        if values is not None:
            words = "the values of its filler"
        elif use:
            make, words = _role(use)
            values = make(_Request(shape, use, picture, random))
        else:
            values, words = random.random(shape, np.float32), "seeded values from 0 to 1"
        results[value.name] = np.asarray(values, np.float32), words
    return results


def complete_shapes(graph: Graph, chosen: Mapping[str, Shape]) -> dict[str, Shape | None]:
    """A shape for each input. Those that were not chosen, such as labels, follow the first input's batch size."""
    shapes = {value.name: chosen.get(value.name, shape) for value, shape in graph.declared.items()}
    first = next(iter(graph.declared), None)
    if first is None or not shapes[first.name]:
        return shapes
    batch, declared_batch = ((shape or ())[:1] for shape in (shapes[first.name], graph.declared[first]))
    for value, shape in graph.declared.items():
        is_label = value.writer == first.writer and graph.nodes[value.writer].layer.type != "Input"
        if value.name in chosen:
            continue
        if shape and (shape[:1] == declared_batch or (is_label and not declared_batch)):
            shapes[value.name] = batch + shape[1:]
        elif shape is None and is_label:
            shapes[value.name] = batch
    return shapes


def _role(use: Use) -> tuple[Callable[[_Request], Array], str]:
    return _ROLES[use.node.layer.type, use.bottom]


def _special_uses(graph: Graph, value: Value, known: Mapping[Value, Shape]) -> Iterator[Use]:
    copies = {value}
    for node in graph.nodes:
        for index, bottom in enumerate(node.bottoms):
            if bottom not in copies:
                continue
            kind = node.layer.type
            if kind in _PASSING:
                copies.update(node.tops)
            elif (kind, index) in _ROLES and node.bottoms[0] in known and (kind != "Python" or "info" in value.name):
                yield Use(node, index, known[node.bottoms[0]])
