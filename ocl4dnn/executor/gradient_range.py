"""A run of layers backwards, as one layer whose bottoms are data and diffs, and whose tops are diffs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import cast

from ocl4dnn.engine.lowering import Lowered, Lowering
from ocl4dnn.executor.wiring import Node, Value
from ocl4dnn.gradients.derivation import Derivation, GradientLayer
from ocl4dnn.gradients.tape import everywhere
from ocl4dnn.model import quoted
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


def tops_of(node: Node) -> tuple[Value, ...]:
    """A loss that does not name its top has one all the same."""
    return node.tops or ((Value("", node.position),) if node.layer.type.endswith("Loss") else ())


def loss_weights(node: Node) -> dict[Value, float]:
    weights = list(node.layer.message.loss_weight) or [float(node.layer.type.endswith("Loss"))]
    return {value: weight for value, weight in zip(tops_of(node), weights, strict=False) if weight}


class GradientRange(GradientLayer):
    """Its ops compute the forward values again, unless they are compiled with `Activations`."""

    def __init__(
        self,
        earlier: Sequence[Node],
        nodes: Sequence[Node],
        sources: Sequence[Value],
        seeds: Sequence[Value],
        weights: Mapping[Value, float],
        results: Sequence[Value],
    ) -> None:
        """It reads the data of `sources` and the diffs of `seeds`. The `earlier` layers only run forwards."""
        self._earlier, self._nodes, self._sources = earlier, nodes, sources
        self._seeds, self._weights, self._results = seeds, weights, results
        self.where = nodes[-1].layer.where
        self.blobs = [blob for node in (*earlier, *nodes) for blob in node.layer.blobs]
        self.reached: set[Value] = set()
        """The results that any gradient arrives at. It is known once the layer has been lowered."""
        self.forward_values: dict[Value, Tensor] = {}

    def top_shapes(self, bottom: Sequence[Shape], seed: int = 0) -> list[Shape]:
        shapes = dict(zip(self._sources, bottom, strict=False))
        for node in (*self._earlier, *self._nodes):
            node.add_shapes(shapes)
        return [shapes[value] for value in self._results]

    def ops(self, bottom: Sequence[Tensor], top: Sequence[Tensor], position: int = 0) -> list[Op]:
        lowering, derivation = Lowering({}, {}), Derivation()
        self.forward_values = {}
        for value, tensor in zip(self._sources, bottom, strict=False):
            lowering.replace(str(value), tensor)
        for node in (*self._earlier, *self._nodes):
            names = (list(map(str, side)) for side in (node.bottoms, tops_of(node)))
            lowered = lowering.add(node.layer, node.position, *names)
            self.forward_values.update(zip(node.tops, lowered.top, strict=False))
            derivation.add(node.layer, lowered, passes_back=node.position >= self._nodes[0].position)
        tensors, tape = lowering.contents, derivation.tape
        for value, gradient in zip(self._seeds, bottom[len(self._sources) :], strict=True):
            if (tensor := tensors[str(value)]).size != gradient.size:
                shapes = f"{format_shape(gradient.shape)}, but the layers give {format_shape(tensor.shape)}"
                self.fail(f"the diff of {quoted(value.name)} is {shapes}; call forward first")
            tape.add(tensor, gradient.reshape(*tensor.shape))
        for value, weight in self._weights.items():
            tape.add(tensors[str(value)], tape.ops.map(everywhere(weight, tensors[str(value)].shape)))
        derivation.differentiate()
        self.reached = {value for value in self._results if tape.reaches(tensors[str(value)])}
        return derivation.ops([(tensors[str(value)], into) for value, into in zip(self._results, top, strict=True)])


class GradientNode(Node):
    def values(self, lowered: Lowered) -> Iterable[tuple[Value, Tensor]]:
        return cast(GradientRange, self.layer).forward_values.items()
