"""The ONNX nodes for each op. Pooling and detection have files of their own."""

import functools
import math

import numpy as np

from ocl4dnn.export import formulas
from ocl4dnn.export.draft import FLOAT, INT64, Inexpressible, Term
from ocl4dnn.export.views import Views
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived, filled, reshaped
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.convolution.spec import swap_sides
from ocl4dnn.ops.functions import AFFINE
from ocl4dnn.ops.gather import Gather
from ocl4dnn.ops.host import Check
from ocl4dnn.ops.interpolate import Interpolate
from ocl4dnn.ops.lrn import LocalResponse
from ocl4dnn.ops.normalize import Normalize
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.recurrence import Recurrence
from ocl4dnn.ops.reduce import Reduce
from ocl4dnn.ops.softmax import Softmax
from ocl4dnn.ops.steps import Step, channel_constant
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.ops.top_k import TopK


@functools.singledispatch
def translate(op: Op, views: Views) -> None:
    """Add the nodes that compute the op's outputs from its inputs."""
    raise Inexpressible("no standard operator does its work")


@translate.register
def _check(op: Check, views: Views) -> None:
    """ONNX has no way to refuse values."""


@translate.register
def _pointwise(op: Pointwise, views: Views) -> None:
    term = views.read(op.source) if len(op.inputs) > 1 else views.in_order(op.source)
    for step in op.steps:
        term = Term(_per_channel(step, term, views) or _formula(step, term, views), term.shape)
    views.write(op.target, term)


def _formula(step: Step, x: Term, views: Views) -> str:
    operands = [views.operand(item) if isinstance(item, Tensor) else float(item) for item in step.operands]
    return formulas.apply(views.draft, step.function, x.name, operands)


def _per_channel(step: Step, x: Term, views: Views) -> str | None:
    """Runtimes fold and fuse BatchNormalization better than a product and a sum."""
    if step.function != AFFINE or len(x.shape) != 4:
        return None
    scale, shift = (channel_constant(item) if isinstance(item, Tensor) else None for item in step.operands)
    if not scale or not shift:
        return None
    row = x.shape[1:2]
    values = reshaped(scale, row), reshaped(shift, row), filled(row, 0.0), filled(row, 0.5)
    return views.draft.add("BatchNormalization", x, *values, epsilon=0.5)  # some runtimes refuse an epsilon of 0


@translate.register
def _convolution(op: Convolution, views: Views) -> None:
    draft, (outputs, inputs, *window) = views.draft, op.weights.shape
    is_product = op.source.shape[2:] == op.target.shape[2:] == op.window == (1, 1) and op.pad == (0, 0)
    if is_product and op.groups == 1 and op.target.storage.shape != op.target.shape:
        rows = views.read(op.source.reshape(*op.source.shape[:2]))
        result = draft.add("Gemm", rows, reshaped(op.weights, (outputs, inputs)), op.bias, transB=1)
        return views.write(op.target, Term(result, op.target.shape[:2]))
    geometry = {"strides": op.stride, "pads": op.pad * 2, "dilations": op.dilation, "group": op.groups}
    kind, weights = ("ConvTranspose", swap_sides(op.weights, op.groups)) if op.transposed else ("Conv", op.weights)
    views.write(op.target, draft.add(kind, views.read(op.source), weights, op.bias, kernel_shape=window, **geometry))


@translate.register
def _softmax(op: Softmax, views: Views) -> None:
    scores = views.read(op.source).name
    scores = scores if op.beta == 1 else views.draft.add("Mul", scores, float(op.beta))
    views.write(op.target, views.draft.add("LogSoftmax" if op.log else "Softmax", scores, axis=op.axis))


@translate.register
def _reduce(op: Reduce, views: Views) -> None:
    draft = views.draft
    total = draft.add("ReduceSum", formulas.apply(draft, op.term, views.read(op.source).name, []), [1])
    views.write(op.target, total if op.scale == 1 else draft.add("Mul", total, float(op.scale)))


@translate.register
def _local_response(op: LocalResponse, views: Views) -> None:
    draft, x, side = views.draft, views.read(op.source), 2 * op.radius + 1
    if not op.within_channel and op.weight > 0 and op.beta > 0:
        settings = {"alpha": op.weight * side, "beta": float(op.beta), "bias": float(op.base)}
        return views.write(op.target, draft.add("LRN", x, size=side, **settings))
    images, channels, *plane = x.shape
    x = x if op.within_channel else draft.reshape(x, images, 1, channels, math.prod(plane))
    window = (side, side if op.within_channel else 1)
    pads = [size // 2 for size in window] * 2
    mean = draft.add("AveragePool", draft.add("Mul", x, x), kernel_shape=window, pads=pads, count_include_pad=1)
    norm = draft.add("Add", draft.add("Mul", mean, float(op.weight * math.prod(window))), float(op.base))
    views.write(op.target, Term(draft.add("Mul", x, draft.add("Pow", norm, -float(op.beta))), x.shape))


@translate.register
def _normalize(op: Normalize, views: Views) -> None:
    draft, x = views.draft, views.read(op.source)
    terms = draft.add("Mul", x, x) if op.order == 2 else draft.add("Abs", x)
    norm = draft.add("Add", draft.add("ReduceSum", terms, [1]), float(op.eps))
    unit = draft.add("Div", x, draft.add("Sqrt", norm) if op.order == 2 else norm)
    scale = views.operand(op.scale.reshape(op.scale.size).broadcast(x.shape, 1))
    views.write(op.target, draft.add("Mul", unit, scale))


@translate.register
def _interpolate(op: Interpolate, views: Views) -> None:
    draft, x = views.draft, views.read(op.source)
    settings = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    views.write(op.target, draft.add("Resize", x, "", "", draft.following(op.target.shape, x), **settings))


@translate.register
def _gather(op: Gather, views: Views) -> None:
    draft, source, indices = views.draft, views.read(op.source), views.operand(op.indices)
    rows, indices_name = draft.following(source.shape[1:2], source), draft.add("Cast", indices, to=INT64)
    inside = draft.add("And", draft.add("GreaterOrEqual", indices_name, [0]), draft.add("Less", indices_name, rows))
    chosen = Term(draft.add("Where", inside, indices_name, rows), indices.shape)
    padded = draft.add("Pad", source, [0, 0, 0, 0, 1, 0])  # an index out of range picks this row of zeros
    if indices.shape[0] == indices.shape[2] == 1:
        result = draft.add("Gather", padded, draft.reshape(chosen, indices.shape[1]), axis=1)
        return views.write(
            op.target, draft.expand(Term(result, (source.shape[0], indices.shape[1], source.shape[2])), op.target.shape)
        )
    views.write(op.target, draft.add("GatherElements", padded, draft.expand(chosen, op.target.shape), axis=1))


@translate.register
def _top_k(op: TopK, views: Views) -> None:
    """Among equals ONNX puts the lowest index first, and Caffe the highest, so the axis is reversed."""
    draft, x = views.draft, views.read(op.source)
    backwards = draft.add("Slice", x, [-1], [-(2**62)], [1], [-1])
    _, found = draft.add_several(2, "TopK", backwards, [op.target.shape[1]], axis=1)
    last = draft.following([x.shape[1] - 1], x)
    views.write(op.target, draft.add("Cast", draft.add("Sub", last, found), to=FLOAT))


@translate.register
def _recurrence(op: Recurrence, views: Views) -> None:
    """ONNX's LSTM cannot restart a sequence at any step, as `cont` does, so the steps are written out."""
    add, (steps, sequences, units) = views.draft.add, op.states[0].shape
    drive, cont = views.read(op.drive), views.read(op.cont.reshape(steps, sequences, 1))
    weights = views.draft.name_of(Derived(op.weights.shape[::-1], _transposed, (op.weights,)))
    history = [[views.read(tensor).name for tensor in op.initial]]
    for step in range(steps):
        keep, given = (views.draft.part(term, 0, step, step + 1) for term in (cont, drive))
        gates = add("Add", given, add("Mul", keep, add("MatMul", history[-1][0], weights)))
        if len(op.states) == 1:
            history.append([add("Tanh", gates)])
            continue
        admit, forget, show, new = views.draft.add_several(4, "Split", gates, [units] * 4, axis=2)
        kept = add("Mul", add("Mul", keep, add("Sigmoid", forget)), history[-1][1])
        cell = add("Add", kept, add("Mul", add("Sigmoid", admit), add("Tanh", new)))
        history.append([add("Mul", add("Sigmoid", show), add("Tanh", cell)), cell])
    for index, state in enumerate(op.states):
        views.write(state, add("Concat", *(states[index] for states in history[1:]), axis=0))


def _transposed(matrix: Array) -> Array:
    return np.ascontiguousarray(matrix.T)
