"""Rewrites forward ops into those that have a rule for their gradient, and makes maxima leave a mask."""

from dataclasses import replace

import numpy as np

from ocl4dnn.layers.lowering import Ops, around
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.functions import ABS, ADD, DIVIDE, MULTIPLY, POWER, RSQRT_OF_SUM, SQUARE
from ocl4dnn.ops.interpolate import Interpolate
from ocl4dnn.ops.normalize import Normalize
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.roi import Geometry, ROIPooling
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Tensor

_FLT_MIN = 2.0**-126


def expanded(op: Op, channels_last: bool) -> list[Op]:
    """`channels_last` is a guess at how the op's images will lie, which only decides the speed."""
    ops = Ops()
    if isinstance(op, Pointwise) and len(op.steps) > 1:
        source = op.source
        for step in op.steps[:-1]:
            source = ops.map(source, step)
        ops.append(Pointwise(source, op.target, op.steps[-1:]))
    elif isinstance(op, Pool) and op.method == "MAX":
        ops += _masked(op, channels_last)
    elif isinstance(op, Pool) and op.method == "STOCHASTIC":
        squares, values = (_pooled(ops, op, x) for x in (ops.map(op.source, Step(SQUARE)), op.source))
        ops.append(Pointwise(squares, op.target, (Step(DIVIDE, (ops.map(values, Step(ADD, (_FLT_MIN,))),)),)))
    elif isinstance(op, ROIPooling) and op.is_max and op.binning.geometry is not Geometry.SINGLE_SAMPLES:
        ops.append(replace(op, mask=op.mask or Tensor.new(op.target.shape, "int32")))
    elif isinstance(op, Normalize):
        _normalize(ops, op)
    elif isinstance(op, Interpolate):
        result = op.source
        for axis in (2, 3):
            sizes = op.source.shape[axis], op.target.shape[axis]
            cells, weights = Derived((2, sizes[1]), _cells, sizes, "int32"), Derived((2, sizes[1]), _weights, sizes)
            result = ops.blend(result, axis, cells, weights)
        ops.map(result, into=op.target)
    return [replace(part, origins=op.origins) for part in ops] or [op]


def _masked(op: Pool, channels_last: bool) -> list[Op]:
    if op.mask and op.mask.dtype == "int32" and op.mask_index == "PLANE":
        return [op]
    images, channels, *plane = op.target.shape
    last = op.mask_last or channels_last
    mask = Tensor.new((images, *plane, channels) if last else op.target.shape, "int32")
    own = replace(op, mask=mask, mask_last=last, mask_index="PLANE")
    return [replace(op, target=Tensor.new(op.target.shape)), own] if op.mask else [own]


def _pooled(ops: Ops, op: Pool, source: Tensor) -> Tensor:
    ops.append(replace(op, source=source, target=Tensor.new(op.target.shape), method="SUM"))
    return ops[-1].outputs[0]


def _normalize(ops: Ops, op: Normalize) -> None:
    x = around(op.source, 1)
    total = ops.sum(x, SQUARE if op.order == 2 else ABS)
    if op.order == 2:
        factor = ops.map(total, Step(RSQRT_OF_SUM, (op.eps,)))
    else:
        factor = ops.map(ops.map(total, Step(ADD, (op.eps,))), Step(POWER, (-1.0,)))
    unit = ops.map(x, Step(MULTIPLY, (factor.broadcast(x.shape),)))
    ops.map(unit, Step(MULTIPLY, (op.scale.reshape(op.scale.size).broadcast(x.shape, 1),)), into=op.target)


def _positions(old: int, new: int) -> Array:
    return np.arange(new) * (old - 1) / max(new - 1, 1)


def _cells(old: int, new: int) -> Array:
    return np.stack([np.floor(_positions(old, new)), np.ceil(_positions(old, new))])


def _weights(old: int, new: int) -> Array:
    return np.stack([1 - _positions(old, new) % 1, _positions(old, new) % 1])
