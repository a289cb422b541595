"""Running a net one layer at a time, so that values which a later layer overwrites can be seen."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from ocl4dnn.executor.wiring import Graph, Node, Value
from ocl4dnn.files.archives import Array
from ocl4dnn.net import Net, executor_of


def stored_names(graph: Graph) -> dict[Value, str]:
    """A blob's last value goes by the blob's name, and the nth that a layer computed before that by `name@n`."""
    writes: Counter[str] = Counter()
    names = {value: value.name for value in graph.final.values()}
    for node in graph.nodes:
        for value in () if node.is_input else node.tops:
            writes[value.name] += 1
            names.setdefault(value, f"{value.name}@{writes[value.name]}")
    return names


def feed(net: Net, arrays: Mapping[str, Array]) -> None:
    for name, array in arrays.items():
        net.blobs[name].reshape(array.shape)
        net.blobs[name].data[...] = array


def starting_values(net: Net, inputs: Mapping[str, Array]) -> dict[Value, Array]:
    """Feed a net that has not run yet. Inputs that are not given keep the values that it starts with."""
    feed(net, inputs)
    executor_of(net).require_shapes()
    return {value: net.blobs[value.name].data.copy() for value in executor_of(net).graph.declared}


def run_layer(net: Net, node: Node, bottoms: Sequence[Array]) -> list[Array]:
    if not node.tops:
        return []
    feed(net, {value.name: array for value, array in zip(node.bottoms, bottoms, strict=True)})
    tops = net.forward(start=node.position, end=node.position)
    return [tops[value.name].copy() for value in node.tops]


def spread(graph: Graph, value: Value, values: dict[Value, Array]) -> None:
    """Work in place on the top of a Reshape, say, also changes what later layers find in its bottom."""
    for other in graph.overwritten_by(value):
        if other in values:
            values[other] = values[value].reshape(values[other].shape)


def walk(net: Net, start: Mapping[Value, Array]) -> Iterator[tuple[Value, Array]]:
    """Every value that the layers compute, in order."""
    values = dict(start)
    last_reader = {value: node.position for node in executor_of(net).graph.nodes for value in node.bottoms}
    for node in executor_of(net).graph.nodes:
        if not node.is_input:
            tops = dict(zip(node.tops, run_layer(net, node, [values[value] for value in node.bottoms]), strict=True))
            yield from tops.items()
            values |= tops
            for value in tops:
                spread(executor_of(net).graph, value, values)
            values = {value: array for value, array in values.items() if last_reader.get(value, 0) > node.position}
