"""Which values a case stores, and which of them only as a sample."""

import itertools
import math
from collections.abc import Sequence

from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Graph, Value
from ocl4dnn.model import quoted, suggestion
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.regression import ties
from ocl4dnn.regression.description import Sample, matches
from ocl4dnn.regression.stepping import stored_names


def chosen_values(graph: Graph, patterns: Sequence[str]) -> set[Value]:
    """The outputs and whatever the patterns match. Without patterns, every value."""
    names = stored_names(graph)
    for pattern in patterns:
        if not matches([pattern], names.values()):
            raise Error(f"{graph.file}: there is no blob {quoted(pattern)}{suggestion(pattern, names.values())}")
    outputs = {graph.final[name] for name in graph.outputs}
    return outputs | {value for value, name in names.items() if not patterns or matches(patterns, (value.name, name))}


def sample_of(graph: Graph, value: Value, shape: Shape, most: int | None) -> Sample | None:
    """How to store at most `most` elements, or None if the value is stored whole.

    Indices, detections and regions stay whole, since ties and another order can be judged only then.
    """
    node, size = graph.nodes[value.writer], math.prod(shape)
    if most is None or size <= most or node.layer.ends_on_host or ties.holds_indices(node, node.tops.index(value)):
        return None
    # A step that shares a factor with an axis would never meet some of its rows or channels.
    return Sample(next(step for step in itertools.count(-(-size // most)) if math.gcd(step, size) == 1), shape)
