"""The ops of some layers, for one set of input shapes and one state of the weights."""

import copy
from collections.abc import Mapping, Sequence

from ocl4dnn.engine.compiled import CompiledOps
from ocl4dnn.engine.lowering import Lowering
from ocl4dnn.engine.stream import Options
from ocl4dnn.executor.resizer import Resizer
from ocl4dnn.executor.wiring import Node, Value
from ocl4dnn.ops.base import Origin
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.plan.layout import Homes
from ocl4dnn.plan.resizing import CannotResize, Resizing
from ocl4dnn.runtime.device import Device

_MOST_VARIANTS = 6


class Plan:
    """Its compiled forms take buffers for the sources, old states, results, new states and watched blobs, in order."""

    def __init__(
        self,
        nodes: Sequence[Node],
        sources: Mapping[str, Shape],
        homes: Mapping[str, str],
        results: Sequence[str],
        device: Device,
        options: Options,
    ) -> None:
        self._device, self._options, self.source_shapes = device, options, sources
        lowering = Lowering(sources, homes)
        self._writers: dict[str, Origin] = {}
        self.values: dict[Value, Tensor] = {}
        """The tensor of each forward value that the ops compute. A resized plan does not know them."""
        for node in nodes:
            self.values.update(node.values(lowered := node.lower(lowering)))
            if lowered.ops:
                self._writers |= {homes[top.name]: Origin(node.position, node.layer.where) for top in node.tops}
        self.top_shapes = {top.name: lowering.shapes[top.name] for node in nodes for top in node.tops}
        layers = [lowering.layers[node.position] for node in nodes]
        self._layers, self._shape_at_size = lowering.layers, Resizing({}).shape
        self.stateful = [
            (node, [tensor.shape for tensor in layer.old_states])
            for node, layer in zip(nodes, layers, strict=True)
            if layer.old_states
        ]
        self._contents = lowering.contents
        self._hold(lowering.sources)
        stores = list(map(self._store, results))
        self._ops = [*lowering.ops, *stores]
        read = [*lowering.sources.values(), *(tensor for layer in layers for tensor in layer.old_states)]
        written = [*(op.target for op in stores), *(tensor for layer in layers for tensor in layer.new_states)]
        self._read, self._written = ([tensor.storage for tensor in side] for side in (read, written))
        self._variants: dict[tuple[tuple[str, ...], bool], CompiledOps] = {}
        self._resizer = Resizer(nodes, layers, [*self.sources.values(), *self._contents.values()])
        self._resizing: Resizing | None = None
        """In a resized plan, it has yet to be applied to the unplanned ops and their tensors."""
        self.can_resize = not (self.stateful or nodes[-1].layer.ends_on_host)

    def _hold(self, sources: dict[str, Tensor]) -> None:
        self.sources = sources
        self.source_sizes = [(home, tensor.nbytes) for home, tensor in sources.items()]
        self._sizes: dict[str, int] = {}

    def size(self, home: str) -> int:
        """The bytes that a home holds at the end."""
        if home not in self._sizes:
            tensor = self._contents[home]
            self._sizes[home] = (self._resizing.tensor(tensor) if self._resizing else tensor).nbytes
        return self._sizes[home]

    def layer_tops(self, position: int) -> list[Shape]:
        return [self._shape_at_size(top.shape) for top in self._layers[position].top]

    def resized(self, sources: Mapping[str, Shape]) -> "Plan | None":
        """This plan for images of another size, if all that changes is the height and width of whole planes."""
        compiled = self._variants.get(((), False))
        if not (self.can_resize and compiled) or compiled.needs_host:
            return None
        try:
            resizing = self._resizer(self.source_shapes, sources, self._ops + compiled.ops_to_resize)
        except CannotResize:
            self.can_resize = False
            return None
        if not resizing:
            return None
        other, shapes = copy.copy(self), {shape: resizing.shape(shape) for shape in set(self.top_shapes.values())}
        other._hold({home: resizing.tensor(tensor) for home, tensor in self.sources.items()})
        other._variants = {((), False): compiled.resized(resizing)}
        other.top_shapes = {name: shapes[shape] for name, shape in self.top_shapes.items()}
        other._shape_at_size = resizing.shape
        other.source_shapes, other._resizing, other.can_resize, other.values = sources, resizing, False, {}
        return other

    def compiled(self, watched: tuple[str, ...], only_watched: bool = False) -> CompiledOps:
        """With `only_watched` it writes neither results nor states, and takes no buffers for them."""
        if (compiled := self._variants.get((watched, only_watched))) is None:
            compiled = self._variants[watched, only_watched] = self.compile(watched, only_watched)
            if len(self._variants) > _MOST_VARIANTS:
                del self._variants[list(self._variants)[1]]  # the first is what most passes run
        return compiled

    def compile(self, watched: tuple[str, ...], only_watched: bool = False, known: Homes | None = None) -> CompiledOps:
        if resizing := self._resizing:
            self._ops, self._resizing = list(map(resizing.op, self._ops)), None
            self._contents = {home: resizing.tensor(tensor) for home, tensor in self._contents.items()}
            self._read, self._written = (list(map(resizing.storage, own)) for own in (self._read, self._written))
        stores = list(map(self._store, watched))
        return CompiledOps(
            [*self._ops, *stores],
            self._read if only_watched else self._read + self._written,
            self._device,
            self._options,
            kept=self._written,
            watched=[op.target.storage for op in stores],
            only_watched=only_watched,
            known=known,
        )

    def _store(self, home: str) -> Pointwise:
        tensor = self._contents[home]
        origins = (self._writers[home],) if home in self._writers else ()
        return Pointwise(tensor, Tensor.new(tensor.shape), origins=origins)
