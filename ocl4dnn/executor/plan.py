"""The ops of some layers, for one set of input shapes and one state of the weights."""

import copy
import math
from collections.abc import Mapping, Sequence

from ocl4dnn.engine.compiled import CompiledOps
from ocl4dnn.engine.lowering import Lowering
from ocl4dnn.engine.stream import Options
from ocl4dnn.executor.wiring import Node
from ocl4dnn.ops.base import Origin
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Shape, Tensor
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
        self._device, self._options, self.source_shapes, self._nodes = device, options, sources, nodes
        lowering = Lowering(sources, homes)
        self._writers: dict[str, Origin] = {}
        for node in nodes:
            if node.lower(lowering).ops:
                self._writers |= {homes[top.name]: Origin(node.position, node.layer.where) for top in node.tops}
        self.top_shapes = {top.name: lowering.shapes[top.name] for node in nodes for top in node.tops}
        self._layers = layers = [lowering.layers[node.position] for node in nodes]
        self.layer_tops = {
            node.position: [top.shape for top in own.top] for node, own in zip(nodes, layers, strict=True)
        }
        self.stateful = [
            (node, [tensor.shape for tensor in layer.old_states])
            for node, layer in zip(nodes, layers, strict=True)
            if layer.old_states
        ]
        self._hold(lowering.sources, lowering.contents)
        stores = list(map(self._store, results))
        self._ops = [*lowering.ops, *stores]
        read = [*lowering.sources.values(), *(tensor for layer in layers for tensor in layer.old_states)]
        written = [*(op.target for op in stores), *(tensor for layer in layers for tensor in layer.new_states)]
        self._read, self._written = ([tensor.storage for tensor in side] for side in (read, written))
        self._variants: dict[tuple[tuple[str, ...], bool], CompiledOps] = {}
        self._resizing: Resizing | None = None
        """In a resized plan, it has yet to be applied to `_ops`."""
        self._checked: set[Shape] = set()
        self.can_resize = not (self.stateful or nodes[-1].layer.ends_on_host)

    def _hold(self, sources: dict[str, Tensor], contents: dict[str, Tensor]) -> None:
        self.sources, self._contents = sources, contents
        self.source_sizes = [(home, tensor.nbytes) for home, tensor in sources.items()]
        self.sizes = {home: tensor.nbytes for home, tensor in contents.items()}
        """The bytes that each home holds at the end."""

    def resized(self, sources: Mapping[str, Shape]) -> "Plan | None":
        """This plan for images of another size, if all that changes is the height and width of whole planes."""
        compiled = self._variants.get(((), False))
        if not (self.can_resize and compiled) or compiled.needs_host:
            return None
        shapes, planes, layer_tops = dict(sources), dict[Shape, Shape](), {}
        for node, layer in zip(self._nodes, self._layers, strict=True):
            bottoms = [shapes[value.name] for value in node.bottoms]
            tops = layer_tops[node.position] = node.layer.top_shapes(bottoms)[: len(node.tops)]
            shapes.update(zip((value.name for value in node.tops), tops, strict=False))
            for tensor, shape in zip((*layer.bottom, *layer.top), (*bottoms, *tops), strict=False):
                old, new = tensor.shape[2:], shape[2:]
                if tensor.shape[:2] != shape[:2] or planes.setdefault(old, new) != new:
                    return None
        planes = {old: new for old, new in planes.items() if old != new}
        if not planes or any(len(old) != 2 or min(old) < 2 or min(new) < 1 for old, new in planes.items()):
            return None
        other, resizing = copy.copy(self), Resizing(planes)
        try:
            if not self._checked.issuperset(planes):
                self._require_resizable(Resizing(planes), planes)
            other._hold(
                *({home: resizing.tensor(x) for home, x in own.items()} for own in (self.sources, self._contents))
            )
            growth = max(math.prod(new) / math.prod(old) for old, new in planes.items())
            other._variants = {((), False): compiled.resized(resizing, growth)}
        except CannotResize:
            self.can_resize = False
            return None
        other.top_shapes, other.layer_tops = {name: shapes[name] for name in self.top_shapes}, layer_tops
        other.source_shapes, other._resizing, other.can_resize = sources, resizing, False
        return other

    def _require_resizable(self, resizing: Resizing, planes: Mapping[Shape, Shape]) -> None:
        """The unplanned ops are needed later, for inner blobs. A layer that only looks at a bottom's size has none."""
        for op in self._ops:
            resizing.op(op)
        for layer in self._layers:
            read = {tensor.storage for op in layer.ops for tensor in op.inputs}
            if layer.ops and any(tensor.storage not in read for tensor in layer.bottom):
                raise CannotResize
        self._checked.update(planes)

    def compiled(self, watched: tuple[str, ...], only_watched: bool = False) -> CompiledOps:
        """With `only_watched` it writes neither results nor states, and takes no buffers for them."""
        if (compiled := self._variants.get((watched, only_watched))) is None:
            if resizing := self._resizing:
                self._ops, self._resizing = list(map(resizing.op, self._ops)), None
                self._read, self._written = (list(map(resizing.storage, own)) for own in (self._read, self._written))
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
        tensor = self._contents[home]
        origins = (self._writers[home],) if home in self._writers else ()
        return Pointwise(tensor, Tensor.new(tensor.shape), origins=origins)
