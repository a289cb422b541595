"""What can be known of a net without a device, also when some of its layers are unsupported or wrong."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from ocl4dnn.engine.lowering import Lowering
from ocl4dnn.errors import Error
from ocl4dnn.executor.parameters import Parameters
from ocl4dnn.executor.wiring import Graph, Node, Value
from ocl4dnn.inspection.seeding import complete_shapes
from ocl4dnn.layers import registry
from ocl4dnn.model import NetSpec, Weights
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import Shape, Storage, Tensor
from ocl4dnn.plan import plan
from ocl4dnn.plan.buffers import share_buffers
from ocl4dnn.plan.layout import Memory

_TYPICAL_MEMORY = Memory(8, "fp32")


@dataclass
class LayerFacts:
    name: str
    type: str
    bottoms: Sequence[str]
    tops: dict[str, Shape | None]
    params: int = 0
    """Values that it shares with an earlier layer are not counted."""
    flops: int = 0
    fault: Error | None = None


@dataclass
class Survey:
    layers: list[LayerFacts]
    inputs: dict[str, Shape | None] = field(default_factory=dict)
    outputs: list[str] = field(default_factory=list)
    faults: list[Error] = field(default_factory=list)
    activation_bytes: int = 0
    """It is counted with layers fused and buffers reused, but without kernels' scratch space."""

    @property
    def is_complete(self) -> bool:
        return not any(layer.fault or None in layer.tops.values() for layer in self.layers)


def survey(spec: NetSpec, choose_shapes: Callable[[Graph], Mapping[str, Shape]], weights: Weights | None) -> Survey:
    """`choose_shapes` sees the graph of the usable layers, and gives the inputs that differ from their declaration."""
    result = Survey([LayerFacts(item.name, item.type, item.bottoms, dict.fromkeys(item.tops)) for item in spec.layers])
    usable = _usable_layers(spec, result.layers)
    graph = Graph(replace(spec, layers=[spec.layers[index] for index in usable]))
    rows = [result.layers[index] for index in usable]
    result.inputs = complete_shapes(graph, choose_shapes(graph))
    shapes = _derive_shapes(graph, result.inputs, rows)
    known = [node for node in graph.nodes if all(value in shapes for value in node.bottoms + node.tops)]
    weight_faults = _count_params(known, shapes, rows, weights)
    result.outputs = graph.outputs if len(usable) == len(spec.layers) else []
    result.activation_bytes = _count_work(graph, known, shapes, rows)
    result.faults = [fault for fault in (*(row.fault for row in result.layers), *weight_faults) if fault]
    return result


def _usable_layers(spec: NetSpec, rows: list[LayerFacts]) -> list[int]:
    """The layers that can be made and follow only such layers. One that works in place is taken to keep the shape."""
    usable = []
    lost: set[str] = set()
    for index, (layer, row) in enumerate(zip(spec.layers, rows, strict=True)):
        try:
            registry.create(layer).require_blob_counts(len(layer.bottoms), len(layer.tops))
        except Error as error:
            row.fault = error
        if row.fault or lost.intersection(layer.bottoms):
            lost.update(set(layer.tops) - set(layer.bottoms))
        else:
            usable.append(index)
    return usable


def _derive_shapes(graph: Graph, inputs: dict[str, Shape | None], rows: list[LayerFacts]) -> dict[Value, Shape]:
    shapes = {value: shape for value in graph.declared if (shape := inputs[value.name]) is not None}
    for node, row in zip(graph.nodes, rows, strict=True):
        if not node.is_input and all(value in shapes for value in node.bottoms):
            try:
                node.add_shapes(shapes)
            except Error as error:
                row.fault = error
        row.tops = {value.name: shapes.get(value) for value in node.tops}
    return shapes


def _count_params(
    nodes: list[Node], shapes: dict[Value, Shape], rows: list[LayerFacts], weights: Weights | None
) -> list[Error]:
    """Returns what is wrong with the weights."""
    faults = []
    try:
        parameters = Parameters(nodes, strict=True)
        parameters.settle(shapes)
        if weights:
            parameters.load(weights)
    except Error as error:
        faults.append(error)
    seen = set()
    for node in nodes:
        faults += [blob.values.missing for blob in node.layer.blobs if blob.values.missing][:1]
        for blob in node.layer.blobs:
            if blob.values not in seen:
                seen.add(blob.values)
                rows[node.position].params += blob.count
                if blob.values.array is None:
                    blob.assign(np.zeros(blob.shape, np.float32))  # costs nothing, unlike a filler
    return faults


def _count_work(graph: Graph, nodes: list[Node], shapes: dict[Value, Shape], rows: list[LayerFacts]) -> int:
    """Notes each layer's FLOPs, and returns the bytes that all activations need."""
    sources = {value.name: shapes[value] for value in graph.declared if value in shapes}
    lowering = Lowering(sources, homes={})
    external = {tensor.storage for tensor in lowering.sources.values()}
    for node in nodes:
        if node.is_input:
            continue
        try:
            own = node.lower(lowering)
        except Error as error:
            rows[node.position].fault = error
            for value in node.tops:
                lowering.shapes[value.name], lowering.contents[value.name] = shapes[value], Tensor.new(shapes[value])
                external.add(lowering.contents[value.name].storage)
            continue
        rows[node.position].flops = sum(op.flops for op in own.ops)
        external.update(tensor.storage for op in own.ops if not op.outputs for tensor in op.inputs)
        external.update(tensor.storage for tensor in own.top if node.layer.ends_on_host)
    external.update(lowering.contents[name].storage for name in graph.outputs if name in lowering.contents)
    ops = [op for op in lowering.ops if op.outputs]
    return sum(storage.nbytes for storage in external) + _workspace_bytes(ops, external)


def _workspace_bytes(ops: list[Op], external: set[Storage]) -> int:
    uses = [
        [item.storage for item in op.inputs + op.outputs if not item.storage.constant and item.storage not in external]
        for op in plan(ops, external, _TYPICAL_MEMORY, optimize=True)
    ]
    return sum(group[0].nbytes for group in share_buffers(uses))
