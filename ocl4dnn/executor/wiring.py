"""Layers joined by the names of their blobs, with the shapes that follow. Needs no device."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ocl4dnn.blob import require_storable
from ocl4dnn.errors import Error
from ocl4dnn.executor.states import States
from ocl4dnn.layers import registry
from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.inputs import InputLayer
from ocl4dnn.model import LayerSpec, NetSpec, quoted, suggestion
from ocl4dnn.ops.tensor import Shape


class Value(NamedTuple):
    """One write of a blob. A layer that works in place reads one value of a name and writes the next."""

    name: str
    writer: int


@dataclass(frozen=True)
class Node:
    position: int
    layer: Layer
    bottoms: tuple[Value, ...]
    tops: tuple[Value, ...]
    states: States = field(default_factory=States, compare=False)

    @property
    def is_input(self) -> bool:
        return isinstance(self.layer, InputLayer)

    def add_shapes(self, shapes: dict[Value, Shape]) -> None:
        """Derive the tops' shapes from the bottoms'."""
        tops = self.layer.top_shapes([shapes[value] for value in self.bottoms], seed=self.position)
        shapes.update(zip(self.tops, tops, strict=False))  # a loss need not name its top


class Graph:
    def __init__(self, spec: NetSpec, own_classes: Mapping[str, type[Layer]] | None = None) -> None:
        """`own_classes` go before the registered ones, in this graph only."""
        self._own_classes = own_classes or {}
        registry.require_supported([layer for layer in spec.layers if layer.type not in self._own_classes])
        self.name = spec.name
        self.file = spec.file
        self.nodes: list[Node] = []
        self.final: dict[str, Value] = {}
        """The last value of each blob, in the order of their first."""
        unread: set[str] = set()
        for layer_spec in spec.layers:
            self._add(layer_spec, spec)
            unread.difference_update(layer_spec.bottoms)
            unread.update(layer_spec.tops)
        self.outputs = sorted(unread)
        self.declared: dict[Value, Shape | None] = {}
        """The inputs."""
        for node in self.nodes:
            if isinstance(node.layer, InputLayer):
                self.declared.update(zip(node.tops, node.layer.declared_shapes(), strict=True))
        for value, shape in self.declared.items():
            require_storable(shape or (), f"{self.nodes[value.writer].layer.where}: the input {quoted(value.name)}")

    def _add(self, spec: LayerSpec, net: NetSpec) -> None:
        position = len(self.nodes)
        own = self._own_classes.get(spec.type)
        layer = own.from_spec(spec) if own else registry.create(spec)
        layer.require_blob_counts(len(spec.bottoms), len(spec.tops))
        for name in spec.bottoms:
            if name not in self.final:
                hint = _absent_writer(name, net) or suggestion(name, self.final)
                raise Error(f"{spec.where}: no earlier layer writes its bottom {quoted(name)}{hint}")
        bottoms = tuple(self.final[name] for name in spec.bottoms)
        for index, name in enumerate(spec.tops):
            earlier = self.final.get(name)
            if earlier and (spec.bottoms[index : index + 1] != (name,) or earlier.writer == position):
                writer = spec.name if earlier.writer == position else self.nodes[earlier.writer].layer.name
                raise Error(
                    f"{spec.where}: its top {quoted(name)} is already written by layer {quoted(writer)}; "
                    "a name is reused only by a layer that works in place"
                )
            self.final[name] = Value(name, position)
        self.nodes.append(Node(position, layer, bottoms, tuple(self.final[name] for name in spec.tops)))

    def shapes(self, inputs: Mapping[Value, Shape | None]) -> dict[Value, Shape]:
        """The shape of every value that follows from the known inputs."""
        shapes = {value: shape for value, shape in inputs.items() if shape is not None}
        for node in self.nodes:
            if not node.is_input and all(value in shapes for value in node.bottoms):
                node.add_shapes(shapes)
        return shapes


def _absent_writer(name: str, net: NetSpec) -> str:
    """What became of the layer that should have made a blob."""
    reasons = [
        (net.layers, "comes later, and layers run in the order of the file"),
        (net.dropped, "is dropped by its include or exclude rules at this phase, level and stage"),
    ]
    for layers, reason in reasons:
        for layer in layers:
            if name in layer.tops and name not in layer.bottoms:
                return f"; layer {quoted(layer.name)} {reason}"
    return ""
