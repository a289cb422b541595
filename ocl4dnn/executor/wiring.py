"""Layers joined by the names of their blobs, with the shapes that follow. Needs no device."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import NamedTuple

import numpy as np

from ocl4dnn.blob import require_storable
from ocl4dnn.engine.lowering import Lowered, Lowering
from ocl4dnn.errors import BadValue, Error
from ocl4dnn.executor.states import States
from ocl4dnn.layers import registry
from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.inputs import InputLayer
from ocl4dnn.model import LayerSpec, NetSpec, quoted, suggestion
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.record import Record


class Value(NamedTuple):
    """One write of a blob. A layer that works in place reads one value of a name and writes the next."""

    name: str
    writer: int


class Node(Record):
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

    def lower(self, lowering: Lowering) -> Lowered:
        bottoms, tops = ([value.name for value in side] for side in (self.bottoms, self.tops))
        return lowering.add(self.layer, self.position, bottoms, tops)

    def values(self, lowered: Lowered) -> Iterable[tuple[Value, Tensor]]:
        """The forward values that its ops compute, just after it was lowered."""
        return zip(self.tops, lowered.top, strict=True)


class Graph:
    def __init__(
        self, spec: NetSpec, own_classes: Mapping[str, type[Layer]] | None = None, *, sized: bool = True
    ) -> None:
        """`own_classes` go before the registered ones. Unless it is `sized`, the shapes of Input layers are ignored."""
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
        """The shape that the prototxt gives each input, if any."""
        self.homes: dict[str, str] = {}
        """For each blob that shares the memory of an earlier one, that blob. See `share_memory`."""
        self._positions = {node.layer.name: node.position for node in reversed(self.nodes)}
        for node in self.nodes:
            if isinstance(node.layer, InputLayer):
                self.declared.update(zip(node.tops, node.layer.declared_shapes(), strict=True))
                if node.layer.type == "Input" and not sized:
                    self.declared.update(dict.fromkeys(node.tops))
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

    def share_memory(self, shapes: Mapping[Value, Shape]) -> None:
        """Find the tops that are their bottom's memory. That cannot be where a layer changes the count in place."""
        resized = {
            top.name
            for node in self.nodes
            for bottom, top in zip(node.bottoms, node.tops, strict=False)
            if bottom.name == top.name and math.prod(shapes[bottom]) != math.prod(shapes[top])
        }
        for node in self.nodes:
            if node.layer.shares_bottom and resized.isdisjoint(value.name for value in node.bottoms + node.tops):
                home = self.homes.get(node.bottoms[0].name, node.bottoms[0].name)
                self.homes.update((top.name, home) for top in node.tops if top.name != home)

    def overwritten_by(self, value: Value) -> list[Value]:
        """The earlier values of other blobs that a write in place changes too, since they share its memory."""
        home, node = self.homes.get(value.name, value.name), self.nodes[value.writer]
        if node.layer.shares_bottom or not self.homes:
            return []
        latest = {top.name: top for earlier in self.nodes[: value.writer] for top in earlier.tops}
        return [top for name, top in latest.items() if name != value.name and self.homes.get(name, name) == home]

    def position(self, layer: str | int) -> int:
        if isinstance(layer, int | np.integer) and 0 <= layer < len(self.nodes):
            return int(layer)
        if not isinstance(layer, str) or layer not in self._positions:
            name = str(layer)
            raise BadValue(f"{self.file}: there is no layer {quoted(name)}{suggestion(name, self._positions)}")
        return self._positions[layer]

    def require_blob(self, name: str) -> str:
        if name not in self.final:
            raise Error(f"{self.file}: there is no blob {quoted(str(name))}{suggestion(str(name), self.final)}")
        return name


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
