"""Works out what a plan's planes become for images of another size."""

from collections.abc import Mapping, Sequence

from ocl4dnn.engine.lowering import Lowered
from ocl4dnn.executor.wiring import Node
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.plan.resizing import REMEMBERED_SIZES, CannotResize, Resizing

_Pairs = list[tuple[Shape, Shape]]
"""Old shapes, each with its new one."""


class Resizer:
    def __init__(self, nodes: Sequence[Node], layers: Sequence[Lowered], tensors: Sequence[Tensor]) -> None:
        """`tensors` are those that are read or written from outside."""
        self._layers, self._tensors = layers, tensors
        self._shaping = [(node, layer) for node, layer in zip(nodes, layers, strict=True) if not _is_arithmetic(layer)]
        self._tops: dict[tuple[object, ...], _Pairs] = {}
        self._resizing = Resizing({})

    def __call__(self, old: Mapping[str, Shape], new: Mapping[str, Shape], ops: Sequence[Op]) -> Resizing | None:
        """None unless all that changes is the height and width of whole planes. `ops` are all that will be resized."""
        if len(self._tops) > REMEMBERED_SIZES * len(self._shaping):
            self._tops.clear()
        known: dict[Shape, Shape] = {}
        if not _note_planes(known, [(old[name], new[name]) for name in old]):
            return None
        for node, layer in self._shaping:
            bottoms = [tensor.shape[:2] + known[tensor.shape[2:]] for tensor in layer.bottom]
            if (tops := self._tops.get(key := (node.position, *bottoms))) is None:
                shapes = node.layer.top_shapes(bottoms)
                tops = self._tops[key] = [(top.shape, shape) for top, shape in zip(layer.top, shapes, strict=False)]
            if not _note_planes(known, tops):
                return None
        planes = {old: new for old, new in known.items() if old != new or old in self._resizing.planes}
        if not planes:
            return None
        if any(len(old) != 2 or len(new) != 2 or min(old) < 2 or min(new) < 1 for old, new in planes.items()):
            return None
        if planes.keys() != self._resizing.planes.keys() or len(self._resizing.made) > REMEMBERED_SIZES * len(ops):
            self._resizing = self._checked(Resizing(planes), ops)
        return self._resizing.to(planes)

    def _checked(self, resizing: Resizing, ops: Sequence[Op]) -> Resizing:
        for op in ops:
            resizing.op(op)
        for tensor in self._tensors:
            resizing.tensor(tensor)
        for layer in self._layers:
            read = {tensor.storage for op in layer.ops for tensor in op.inputs}
            if layer.ops and any(tensor.storage not in read for tensor in layer.bottom):
                raise CannotResize  # the layer only looks at a bottom's size, which its ops have built in
        return resizing


def _is_arithmetic(layer: Lowered) -> bool:
    """Such a layer keeps its shape at every size, whereas one that copies may do so only by chance."""
    has_one_shape = len({tensor.shape for tensor in (*layer.bottom, *layer.top)}) == 1
    return has_one_shape and bool(layer.bottom and layer.ops) and all(_has_steps(op) for op in layer.ops)


def _has_steps(op: Op) -> bool:
    return isinstance(op, Pointwise) and bool(op.steps)


def _note_planes(known: dict[Shape, Shape], pairs: _Pairs) -> bool:
    """False if more than a plane changes, or if one old plane would become two different ones."""
    return all(old[:2] + known.setdefault(old[2:], new[2:]) == new for old, new in pairs)
