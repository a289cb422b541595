"""Works out what a plan's blobs become for images of another size."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ocl4dnn.engine.lowering import Lowered
from ocl4dnn.executor.wiring import Node
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.plan.resizing import REMEMBERED_SIZES, CannotResize, Resizing


class Resized(NamedTuple):
    resizing: Resizing
    shapes: dict[str, Shape]
    layer_tops: dict[int, list[Shape]]


class Resizer:
    def __init__(self, nodes: Sequence[Node], layers: Sequence[Lowered], tensors: Sequence[Tensor]) -> None:
        """`tensors` are those that are read or written from outside."""
        self._layers, self._tensors = list(zip(nodes, layers, strict=True)), tensors
        self._tops: dict[tuple[object, ...], tuple[list[Shape], dict[str, Shape], set[tuple[Shape, Shape]]]] = {}
        self._resizing = Resizing({})

    def __call__(self, sources: Mapping[str, Shape], ops: Sequence[Op]) -> Resized | None:
        """None unless all that changes is the height and width of whole planes. `ops` are all that will be resized."""
        if len(self._tops) > REMEMBERED_SIZES * len(self._layers):
            self._tops.clear()
        shapes, pairs, layer_tops = dict(sources), set[tuple[Shape, Shape]](), {}
        for node, layer in self._layers:
            bottoms = [shapes[value.name] for value in node.bottoms]
            if (known := self._tops.get(key := (node.position, *bottoms))) is None:
                tops = node.layer.top_shapes(bottoms)[: len(node.tops)]
                both = list(zip((*layer.bottom, *layer.top), (*bottoms, *tops), strict=False))
                if any(tensor.shape[:2] != shape[:2] for tensor, shape in both):
                    return None
                named = {value.name: shape for value, shape in zip(node.tops, tops, strict=False)}
                known = self._tops[key] = tops, named, {(tensor.shape[2:], shape[2:]) for tensor, shape in both}
            layer_tops[node.position], named, old_and_new_planes = known
            shapes |= named
            pairs |= old_and_new_planes
        planes = {old: new for old, new in pairs if old != new or old in self._resizing.planes}
        if not planes or len(dict(pairs)) < len(pairs):
            return None
        if any(len(old) != 2 or len(new) != 2 or min(old) < 2 or min(new) < 1 for old, new in planes.items()):
            return None
        if planes.keys() != self._resizing.planes.keys() or len(self._resizing.made) > REMEMBERED_SIZES * len(ops):
            self._resizing = self._checked(Resizing(planes), ops)
        return Resized(self._resizing.to(planes), shapes, layer_tops)

    def _checked(self, resizing: Resizing, ops: Sequence[Op]) -> Resizing:
        for op in ops:
            resizing.op(op)
        for tensor in self._tensors:
            resizing.tensor(tensor)
        for _, layer in self._layers:
            read = {tensor.storage for op in layer.ops for tensor in op.inputs}
            if layer.ops and any(tensor.storage not in read for tensor in layer.bottom):
                raise CannotResize  # the layer only looks at a bottom's size, which its ops have built in
        return resizing
