"""For each op, the ops that pass the gradient of its result on to its inputs."""

import functools
import math
import re
from dataclasses import replace

import numpy as np

from ocl4dnn.gradients.tape import Tape
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived, filled
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.convolution.spec import swap_sides
from ocl4dnn.ops.functions import ADD_SCALED, DIVIDE, MULTIPLY, NEGATIVE_POWER, Function
from ocl4dnn.ops.gather import Gather, ScatterAdd
from ocl4dnn.ops.lrn import LocalResponse
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.pool.gradient import PoolGradient
from ocl4dnn.ops.reduce import Reduce
from ocl4dnn.ops.roi import ROIPooling
from ocl4dnn.ops.roi.gradient import ROIGradient
from ocl4dnn.ops.softmax import Softmax
from ocl4dnn.ops.softmax.gradient import SoftmaxGradient
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.ops.unpool import Unpool
from ocl4dnn.ops.window import Axis

_OPERANDS = "abcdefgh"
_VARIABLE = re.compile(r"(?<![\w.])[xya-h]\b")
_FEW_CHANNELS = 4
# The derivative of a p-norm by a cell is (|cell| / norm) ** (p - 1), with the cell's sign.
_OVER_NORM = Function("over_norm", "a > 0.0f ? x * pow(a, 1.0f - b) : 0.0f")
_TIMES_CELL = Function("times_cell", "a == 0.0f ? 0.0f : x * sign(a) * pow(fabs(a), b - 1.0f)")


class NoGradient(Exception):
    """The op has no rule."""


@functools.singledispatch
def differentiate(op: Op, tape: Tape) -> None:
    raise NoGradient


@differentiate.register
def _pointwise(op: Pointwise, tape: Tape) -> None:
    gradient = tape.gradient(op.target)
    if not op.steps:
        return tape.add(op.source, gradient)
    _through_step(op.steps[0], op.source, op.target, gradient, tape)


def _through_step(step: Step, x: Tensor, y: Tensor | None, gradient: Tensor, tape: Tape) -> None:
    function = step.function
    if not function.derivatives:
        raise NoGradient
    values = {"x": x, "y": y, **dict(zip(_OPERANDS, step.operands, strict=False))}
    for variable, derivative in zip((x, *step.operands), function.derivatives, strict=False):
        if not derivative or not isinstance(variable, Tensor) or variable.storage.constant:
            continue
        product, used = _times(function, derivative)
        chain = Step(product, tuple(value for name in used if (value := values[name]) is not None))
        tape.add(variable, gradient if derivative == "1.0f" else tape.ops.map(gradient, chain))


@functools.cache
def _times(function: Function, derivative: str) -> tuple[Function, list[str]]:
    """A function that multiplies its `x` by the derivative, and the forward variables that its operands stand for."""
    used = list(dict.fromkeys(_VARIABLE.findall(derivative)))
    renamed = _VARIABLE.sub(lambda name: _OPERANDS[used.index(name[0])], derivative)
    product = replace(function, name=f"{function.name}_gradient", expression=f"x * ({renamed})")
    return replace(product, derivatives=(), onnx=None, keeps_zeros=True), used


@differentiate.register
def _reduce(op: Reduce, tape: Tape) -> None:
    gradient = tape.gradient(op.target)
    gradient = gradient if op.scale == 1 else tape.ops.map(gradient, Step(MULTIPLY, (op.scale,)))
    _through_step(Step(op.term), op.source, None, gradient.broadcast(op.source.shape), tape)


@differentiate.register
def _convolution(op: Convolution, tape: Tape) -> None:
    gradient, result, weights = tape.gradient(op.target), Tensor.new(op.source.shape), swap_sides(op.weights, op.groups)
    bias = filled(result.shape[1:2], 0.0)
    back = replace(op, source=gradient, target=result, weights=weights, bias=bias, transposed=not op.transposed)
    pad = [(size - 1) * gap - own for size, gap, own in zip(op.window, op.dilation, op.pad, strict=True)]
    if back.transposed and op.stride == (1, 1) and min(pad) >= 0:  # which has faster kernels, Winograd's among them
        flipped = weights if op.window == (1, 1) else Derived(weights.shape, _flipped, (weights,))
        back = replace(back, weights=flipped, pad=(pad[0], pad[1]), transposed=False)
    elif back.transposed and result.shape[1] <= _FEW_CHANNELS and op.groups == 1 and op.dilation == (1, 1):
        return tape.add(op.source, _by_phases(back, tape))
    tape.ops.append(back)
    tape.add(op.source, result)


def _flipped(weights: Array) -> Array:
    return np.ascontiguousarray(weights[..., ::-1, ::-1])


def _by_phases(op: Convolution, tape: Tape) -> Tensor:
    """A picture's few channels would leave most lanes idle, so each phase of the stride becomes channels of its own."""
    (images, channels, *sizes), (down, across) = op.target.shape, op.stride
    taps = [ceil_div(size, stride) for size, stride in zip(op.window, op.stride, strict=True)]
    cells = [size + count - 1 for size, count in zip(op.source.shape[2:], taps, strict=True)]
    if any(
        pad + size > count * stride for pad, size, count, stride in zip(op.pad, sizes, cells, op.stride, strict=True)
    ):
        tape.ops.append(op)  # the last cells lie beyond every window
        return op.target
    phases = Tensor.new((images, channels * down * across, *cells))
    weights = Derived((phases.shape[1], op.source.shape[1], *taps), _phase_weights, (op.weights, op.stride))
    tape.ops.append(
        Convolution(op.source, phases, weights, filled(phases.shape[1:2], 0.0), pad=(taps[0] - 1, taps[1] - 1))
    )
    padded = tape.ops.map(phases.reshape(images, channels, down, across, *cells).transpose(0, 1, 4, 2, 5, 3))
    padded = padded.reshape(images, channels, cells[0] * down, cells[1] * across)
    return padded.narrow(2, op.pad[0], sizes[0]).narrow(3, op.pad[1], sizes[1])


def _phase_weights(weights: Array, stride: tuple[int, int]) -> Array:
    outputs, inputs, height, width = weights.shape
    padded = np.pad(weights, ((0, 0), (0, 0), (0, -height % stride[0]), (0, -width % stride[1])))
    split = padded.reshape(outputs, inputs, -1, stride[0], ceil_div(width, stride[1]), stride[1])
    return _flipped(split.transpose(0, 3, 5, 1, 2, 4))


@differentiate.register
def _pool(op: Pool, tape: Tape) -> None:
    gradient, is_norm = tape.gradient(op.target), op.method in ("L2", "LP")
    power = op.power if op.method == "LP" else 2.0
    if is_norm:
        gradient = tape.ops.map(gradient, Step(_OVER_NORM, (op.target, power)))
    method = {"L2": "AVE", "LP": "SUM"}.get(op.method, op.method)
    result = _like(op.source) if not gradient.is_dense else Tensor.new(op.source.shape)
    tape.ops.append(_spreading(replace(op, method=method), gradient, result))
    tape.add(op.source, tape.ops.map(result, Step(_TIMES_CELL, (op.source, power))) if is_norm else result)


def _spreading(op: Pool, gradient: Tensor, result: Tensor) -> Op:
    """Where a mean's divisor is the same for all windows, forward ops can do the work."""
    if op.method != "MAX" and op.is_global:
        share = 1 / math.prod(op.source.shape[2:]) if op.method == "AVE" else 1.0
        return Pointwise(gradient.broadcast(result.shape), result, (Step(MULTIPLY, (share,)),))
    is_even = op.method == "SUM" or (op.method == "AVE" and op.divisor != "VALID")
    if is_even and op.stride == (1, 1) and op.has_solid_windows and not op.window_varies:
        rows, columns = (
            Axis(count, own.kernel, 1, own.kernel - 1 - own.pad, more_at_end=-own.more_at_end)
            for own, count in zip((op.rows, op.columns), gradient.shape[2:], strict=True)
        )
        return replace(op, source=gradient, target=result, rows=rows, columns=columns)
    return PoolGradient(gradient, result, op, op.mask)


def _like(images: Tensor) -> Tensor:
    """A new tensor that is channels-last if this one is."""
    if images.is_dense or not images.pitch:
        return Tensor.new(images.shape)
    return Tensor.new(images.transpose(0, 2, 3, 1).shape).transpose(0, 3, 1, 2)


@differentiate.register
def _softmax(op: Softmax, tape: Tape) -> None:
    axis = op.axis % len(op.source.shape)
    gradient, results = (tape.around(tensor, axis, axis + 1) for tensor in (tape.gradient(op.target), op.target))
    tape.ops.append(SoftmaxGradient(gradient, results, result := Tensor.new(results.shape), op.log, op.beta))
    tape.add(op.source, result.reshape(*op.source.shape))


@differentiate.register
def _roi_pooling(op: ROIPooling, tape: Tape) -> None:
    found, result = op.mask or (op.source if op.is_max else None), Tensor.new(op.source.shape)
    tape.ops.append(ROIGradient(tape.gradient(op.target), op.boxes, found, result, op.binning))
    tape.add(op.source, result)


@differentiate.register
def _local_response(op: LocalResponse, tape: Tape) -> None:
    ops, gradient, x = tape.ops, tape.gradient(op.target), op.source
    denominator, spread = Tensor.new(x.shape), Tensor.new(x.shape)
    ops.append(replace(op, target=denominator, form="DENOMINATOR"))
    shares = ops.map(gradient, Step(MULTIPLY, (op.target,)), Step(DIVIDE, (denominator,)))
    ops.append(replace(op, source=shares, target=spread, base=0.0, weight=-2 * op.beta * op.weight, form="PLAIN_SUM"))
    own = Step(NEGATIVE_POWER, (op.beta,)), Step(MULTIPLY, (gradient,))
    tape.add(x, ops.map(denominator, *own, Step(ADD_SCALED, (x, spread))))


@differentiate.register
def _gather(op: Gather, tape: Tape) -> None:
    tape.ops.append(ScatterAdd(tape.gradient(op.target), op.indices, result := Tensor.new(op.source.shape)))
    tape.add(op.source, result)


@differentiate.register
def _unpool(op: Unpool, tape: Tape) -> None:
    planes = 1 if op.in_blob else op.faults.size
    gradient = tape.shaped(tape.gradient(op.target), planes, op.target.size // planes, 1)
    picked = tape.ops.take(gradient, op.mask.reshape(planes, op.mask.size // planes, 1))
    tape.add(op.source, picked.reshape(*op.source.shape))
