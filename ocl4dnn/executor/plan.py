"""The ops of some layers, for one set of input shapes and one state of the weights."""

from collections.abc import Mapping, Sequence

from ocl4dnn.engine.compiled import CompiledOps
from ocl4dnn.engine.lowering import Lowering
from ocl4dnn.engine.stream import Options
from ocl4dnn.executor.wiring import Node
from ocl4dnn.ops.base import Origin
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Shape, Tensor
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
        self.lowering = lowering = Lowering(sources, homes)
        self._writers: dict[str, Origin] = {}
        for node in nodes:
            if node.lower(lowering).ops:
                self._writers |= {homes[top.name]: Origin(node.position, node.layer.where) for top in node.tops}
        self.top_shapes = {top.name: lowering.shapes[top.name] for node in nodes for top in node.tops}
        self.source_sizes = [(home, tensor.nbytes) for home, tensor in lowering.sources.items()]
        self.sizes = {home: tensor.nbytes for home, tensor in lowering.contents.items()}
        """The bytes that each home holds at the end."""
        layers = [lowering.layers[node.position] for node in nodes]
        self.stateful = [
            (node, [tensor.shape for tensor in layer.old_states])
            for node, layer in zip(nodes, layers, strict=True)
            if layer.old_states
        ]
        stores = list(map(self._store, results))
        self._ops = [*lowering.ops, *stores]
        read = [*lowering.sources.values(), *(tensor for layer in layers for tensor in layer.old_states)]
        written = [*(op.target for op in stores), *(tensor for layer in layers for tensor in layer.new_states)]
        self._read, self._written = ([tensor.storage for tensor in side] for side in (read, written))
        self._variants: dict[tuple[tuple[str, ...], bool], CompiledOps] = {}

    def compiled(self, watched: tuple[str, ...], only_watched: bool = False) -> CompiledOps:
        """With `only_watched` it writes neither results nor states, and takes no buffers for them."""
        if (compiled := self._variants.get((watched, only_watched))) is None:
            stores = list(map(self._store, watched))
            compiled = self._variants[watched, only_watched] = CompiledOps(
                [*self._ops, *stores],
                self._read if only_watched else self._read + self._written,
                self._device,
                self._options,
                kept=self._written,
                watched=[op.target.storage for op in stores],
                only_watched=only_watched,
            )
            if len(self._variants) > _MOST_VARIANTS:
                del self._variants[list(self._variants)[1]]  # the first is what most passes run
        return compiled

    def _store(self, home: str) -> Pointwise:
        tensor = self.lowering.contents[home]
        origins = (self._writers[home],) if home in self._writers else ()
        return Pointwise(tensor, Tensor.new(tensor.shape), origins=origins)
