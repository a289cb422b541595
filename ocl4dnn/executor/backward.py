"""Backward passes over a net. The diffs are further blobs of its store, and segments compute them."""

import weakref
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

from ocl4dnn.executor.activations import Activations
from ocl4dnn.executor.blobs import BlobMemory, Watch
from ocl4dnn.executor.executor import Executor
from ocl4dnn.executor.gradient_range import GradientNode, GradientRange, loss_weights, tops_of
from ocl4dnn.executor.segment import Detour, Segment
from ocl4dnn.executor.wiring import Node, Value
from ocl4dnn.gradients.derivation import NO_GRADIENT
from ocl4dnn.layers.base import Layer
from ocl4dnn.layers.python import Python
from ocl4dnn.model import quoted
from ocl4dnn.runtime.memory import Array

_MOST_SEGMENTS = 16


class Backward:
    """Whoever calls it holds the net's stream."""

    def __init__(self, executor: Executor) -> None:
        self._executor: Executor = weakref.proxy(executor)
        self._graph, self._store = executor.graph, executor.store
        self._watch = Watch()
        self._segments: OrderedDict[object, tuple[Segment, GradientRange]] = OrderedDict()
        self._activations: weakref.WeakKeyDictionary[Segment, Activations] = weakref.WeakKeyDictionary()
        nodes = self._graph.nodes
        self._readers: dict[Value, list[int]] = {value: [] for node in nodes for value in tops_of(node)}
        for node in nodes:
            for value in node.bottoms:
                self._readers[value].append(node.position)
        self._overwriters = {old: new for node in nodes for new in node.tops for old in self._graph.overwritten_by(new)}
        self._weights = {value: weight for node in nodes for value, weight in loss_weights(node).items()}
        for value in [value for value in self._weights if value.name and not self._readers[value]]:
            self.diff(value.name)[...] = self._weights.pop(value)  # as in Caffe, where the caller may change it

    def diff(self, name: str) -> Array:
        memory = self._memory(name)
        self._watch.note(memory)
        return memory.lend(self._store.shapes[name])

    def _memory(self, name: str) -> BlobMemory:
        key = f"{name}\0diff"  # no prototxt has this character in a name
        if key not in self._store.memories:
            self._store.memories[key] = BlobMemory(key, self._store.stream, pinned=name in self._executor.inputs)
        self._store.shapes[key] = self._store.shapes[name]
        return self._store.memories[key]

    def _has_gradient(self, name: str) -> bool:
        return f"{name}\0diff" in self._store.memories and bool(self._memory(name).lend(self._store.shapes[name]).any())

    def run(self, first: int, last: int, names: Sequence[str]) -> None:
        """Go back from layer `last` to layer `first`, and fetch the named diffs."""
        self._executor.require_shapes()
        nodes = [node for node in self._graph.nodes[first : last + 1] if not node.is_input]
        # A value that no layer of the range reads starts with what its blob's diff holds.
        ends = [top for node in nodes for top in node.tops if not any(at <= last for at in self._readers[top])]
        owed = {value for value in ends if self._has_gradient(value.name)}
        held, watched = self._watch.begin_pass()
        wanted, stream = set(map(self._memory, names)), self._store.stream
        pieces = self._pieces(nodes)
        try:
            for index, piece in enumerate(pieces):
                if _stands_alone(piece[0]):
                    self._on_host(piece[0], owed)
                else:
                    self._on_device(piece, owed, wanted, watched, goes_on=index + 1 < len(pieces))
            for memory in wanted | held:
                if memory.pending:
                    memory.pending(memory)
                memory.start_download()
        finally:
            stream.wait()

    def _pieces(self, nodes: Sequence[Node]) -> list[list[Node]]:
        """The last comes first. Where the last forward pass began, a blob may hold what no earlier layer gave it."""
        began = {segment.nodes[0].position for segment in self._executor.last_pass}
        pieces: list[list[Node]] = []
        for node in nodes:
            if not pieces or _stands_alone(node) or _stands_alone(pieces[-1][0]) or node.position in began:
                pieces.append([])
            pieces[-1].append(node)
        return pieces[::-1]

    def _on_host(self, node: Node, owed: set[Value]) -> None:
        layer, weights = node.layer, [self._weights.get(top, 0.0) for top in node.tops]
        gradients: Sequence[Any] = [None] * len(node.bottoms)
        if node.bottoms and (owed.intersection(node.tops) or any(weights)):
            if not isinstance(layer, Python):
                layer.fail(NO_GRADIENT)
            pairs = zip(node.tops, weights, strict=True)
            gradients = layer.gradients([self.diff(top.name) * (top in owed) + weight for top, weight in pairs])
        for bottom, gradient in zip(node.bottoms, gradients, strict=True):
            if bottom not in owed:
                self.diff(bottom.name)[...] = 0
            if gradient is not None and gradient.any():
                self.diff(bottom.name)[...] += gradient
                owed.add(bottom)

    def _on_device(
        self, nodes: list[Node], owed: set[Value], wanted: set[BlobMemory], watched: set[BlobMemory], goes_on: bool
    ) -> None:
        values = list(dict.fromkeys(value for node in nodes for value in (*node.bottoms, *node.tops)))
        seeds, entering = (
            [value for value in values if value in owed],
            [v for v in values if v.writer < nodes[0].position],
        )
        earlier, sources = self._forward_values(nodes, entering)
        for value in seeds:
            self._memory(value.name)
        wanted = wanted | {self._memory(value.name) for value in entering if goes_on}
        options = self._executor.options
        key = nodes[0].position, nodes[-1].position, tuple(seeds), tuple(sources.items()), frozenset(wanted), options
        if key not in self._segments:
            read = {value for node in nodes for value in node.bottoms}
            # A blob's diff ends up as that of its earliest value in the range.
            results = list({value.name: value for value in reversed(values) if value in read}.values())
            weights = {top: self._weights[top] for node in nodes for top in tops_of(node) if top in self._weights}
            layer = GradientRange(earlier, nodes, list(sources), seeds, weights, results)
            bottoms = [
                value.name if memory is self._store.memories[value.name] else memory.name
                for value, memory in sources.items()
            ]
            bottoms += [self._memory(value.name).name for value in seeds]
            tops = [self._memory(value.name).name for value in results]
            reads, writes = (tuple(Value(name, 0) for name in side) for side in (bottoms, tops))
            node = GradientNode(nodes[-1].position, cast(Layer, layer), reads, writes)
            # Gradients are often too small for half precision.
            options = replace(options, precision="fp32" if options.precision == "fp16" else options.precision)
            self._segments[key] = Segment([node], wanted, self._store, options, keeps_inner=True, patient=True), layer
            if len(self._segments) > _MOST_SEGMENTS:
                self._segments.popitem(last=False)
        self._segments.move_to_end(key)
        segment, layer = self._segments[key]
        for memory in segment.sources:  # while the last pass can still compute them
            if memory.pending:
                memory.pending(memory)
        segment.forget_last_pass()
        segment.detour = self._detour(nodes[0])
        try:
            segment.run(watched, waits=True)
        finally:
            segment.detour = segment.last_detour = None  # so that the values go when their forward segment does
        owed |= layer.reached

    def _detour(self, first: Node) -> Detour | None:
        """Asks the forward segment that begins there to leave its values next time. If it did so, they are read."""
        last_pass, options = self._executor.last_pass, self._executor.options
        for segment in set(self._activations).difference(last_pass):
            segment.detour = segment.last_detour = None
            del self._activations[segment]
        forward = next((segment for segment in last_pass if segment.nodes[0] is first), None)
        if forward is None or options.precision == "fp16":
            return None
        own = self._activations.setdefault(forward, Activations(self._store.stream))
        forward.detour = own.leave
        return own.read if forward.last_detour == own.leave and forward.is_up_to_date else None

    def _forward_values(self, nodes: list[Node], entering: list[Value]) -> tuple[list[Node], dict[Value, BlobMemory]]:
        """Where the forward values are that enter a range, and the layers that make those again which are gone."""
        earlier: dict[int, Node] = {}
        sources: dict[Value, BlobMemory] = {}
        for node in nodes if self._overwriters else ():
            for value in node.bottoms:
                if value in self._overwriters and self._overwriters[value].writer < node.position:
                    node.layer.fail(f"its bottom {quoted(value.name)} was changed in place under another name")
        waiting = list(entering)
        while waiting:
            value = waiting.pop()
            writer = self._graph.nodes[value.writer]
            if memory := self._stored(value):
                sources[value] = memory
            elif writer.is_input or _stands_alone(writer):
                writer.layer.fail(f"its top {quoted(value.name)} was overwritten in place; call forward first")
            elif value.writer not in earlier:
                earlier[value.writer] = writer
                waiting += writer.bottoms
        return [earlier[position] for position in sorted(earlier)], sources

    def _stored(self, value: Value) -> BlobMemory | None:
        """The last forward pass may have a copy of what it started from. If not, the blob may still hold it."""
        store, memory = self._store, self._store.memories[value.name]
        for segment in self._executor.last_pass:
            if value in segment.entering and (plan := segment.recompute.plan):
                memory.to_read(plan.sources[memory.name].nbytes)  # which makes the copy, if the blob changed
                if value.name == memory.name and (copy := segment.recompute.kept(memory)):
                    store.memories[copy.name], store.shapes[copy.name] = copy, plan.source_shapes[value.name]
                    return copy
        return memory if self._graph.final[value.name] == value and value not in self._overwriters else None


def _stands_alone(node: Node) -> bool:
    """Such a layer cannot simply be run again."""
    return node.layer.ends_on_host or node.states.are_kept
