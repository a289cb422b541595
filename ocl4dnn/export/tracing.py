"""Drafts the graph of a net for one set of input shapes."""

from collections.abc import Mapping
from typing import NamedTuple

from ocl4dnn.engine.lowering import Lowered, Lowering
from ocl4dnn.executor.wiring import Graph, Node, Value
from ocl4dnn.export import detection, pooling  # noqa: F401, since they add to `translate`
from ocl4dnn.export.draft import Draft, Inexpressible, Term
from ocl4dnn.export.operators import translate
from ocl4dnn.export.views import Views
from ocl4dnn.ops.host import Host
from ocl4dnn.ops.suppress import ListBest, Suppress
from ocl4dnn.ops.tensor import Shape, Tensor
from ocl4dnn.regression.stepping import stored_names


class Trace(NamedTuple):
    draft: Draft
    inputs: list[Term]
    blobs: dict[str, Term]
    """Each value that a layer computes, by its name in the model."""


def model_names(graph: Graph) -> dict[Value, str]:
    """A value has the name that a regression case gives it. An input keeps its name, so no later value can take it."""
    inputs = {value.name for value in graph.declared}
    names = stored_names(graph).items()
    return {value: f"{name}@last" if name in inputs and value not in graph.declared else name for value, name in names}


def trace(graph: Graph, shapes: Mapping[str, Shape], unknown_rows: int) -> Trace:
    draft, lowering, names = Draft(unknown_rows), Lowering(shapes, graph.homes), model_names(graph)
    views, inputs, blobs = Views(draft), [Term(name, shape) for name, shape in shapes.items()], {}
    for term in inputs:
        views.write(lowering.sources[term.name], term)
    for node in graph.nodes:
        if node.is_input:
            continue
        lowered = node.lower(lowering)
        draft.layer, draft.bottoms = node.layer.name, ()
        try:
            if any(not tensor.size for tensor in lowered.top):
                raise Inexpressible("its top is empty")
            draft.bottoms = tuple(views.read(tensor) for tensor in lowered.bottom if tensor.size)
            tops = _translate(node, lowered, lowering, views)
        except Inexpressible as cause:
            node.layer.fail(f"it cannot be exported to ONNX: {cause}")
        for value, tensor in zip(node.tops, tops, strict=True):
            term = views.read(tensor)
            blobs[names[value]] = Term(draft.add("Identity", term), term.shape)
            if lowered.ops:
                views.write(tensor, term)
    return Trace(draft, inputs, blobs)


def _translate(node: Node, lowered: Lowered, lowering: Lowering, views: Views) -> list[Tensor]:
    """It returns the layer's tops."""
    for state in lowered.old_states:  # a model has no memory, so each run starts from zeros
        views.write(state, views.draft.add("ConstantOfShape", views.draft.following(state.shape)))
    ops, tops = [op for op in lowered.ops if not isinstance(op, ListBest)], list(lowered.top)  # `listed` does that
    ending = ops[-2:] if node.layer.ends_on_host else []
    host = ending[-1] if ending else None
    if isinstance(host, Host) and not host.listing:
        raise Inexpressible("its work is done by Python code")
    for op in ops[: len(ops) - len(ending)]:
        if all(tensor.size for tensor in op.outputs):
            translate(op, views)
    if isinstance(host, Host) and host.listing and isinstance(ending[0], Suppress):
        terms = detection.listed(ending[0], host.listing, views)
        for index, (value, term) in enumerate(zip(node.tops, terms, strict=False)):
            tops[index] = Tensor.new(term.shape + (1,) * (len(tops[index].shape) - len(term.shape)))
            lowering.replace(value.name, tops[index])
            views.write(tops[index], term)
    return tops
