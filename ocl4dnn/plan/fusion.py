"""The two fusion rules: fold an affine step into the weights before it, and append other steps to their producer."""

from collections.abc import Sequence, Set
from dataclasses import replace

import numpy as np

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Constant, Derived
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.functions import ADD, AFFINE, MULTIPLY, RELU
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.steps import MOST_OPERANDS, Step, channel_constant, operand_tensors
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.plan.views import reads_by_storage

_MOST_STEPS = 32


def fuse(ops: Sequence[Op], external: Set[Storage]) -> list[Op]:
    reads = reads_by_storage(ops)
    fused: dict[int, Op] = {}
    producers: dict[Storage, int] = {}  # of results that one op reads and nobody else sees
    for position, op in enumerate(ops):
        if isinstance(op, Pointwise) and op.steps:
            for consumer in _orders(op):
                earlier = producers.get(consumer.source.storage)
                merged = None if earlier is None else _merge(fused[earlier], consumer)
                if earlier is not None and merged:
                    del fused[earlier]  # it moves to here, where the other operands are ready
                    op = merged
                    break
        fused[position] = op
        if isinstance(op, Pointwise | Convolution | Pool) and op.target.is_whole:
            storage = op.target.storage
            if storage not in external and len(reads[storage]) == 1:
                producers[storage] = position
    return list(fused.values())


def _orders(op: Pointwise) -> list[Pointwise]:
    """The op, and the same with its source and first operand swapped where their order does not matter."""
    first = op.steps[0]
    if first.function in (ADD, MULTIPLY) and isinstance(first.operands[0], Tensor):
        swapped = replace(op, source=first.operands[0], steps=(Step(first.function, (op.source,)), *op.steps[1:]))
        return [swapped, op]  # a residual net names its shortcut first, and the branch is the later work
    return [op]


def _merge(producer: Op, consumer: Pointwise) -> Op | None:
    assert isinstance(producer, Pointwise | Convolution | Pool)
    shape = producer.target.shape
    if not consumer.source.is_whole or consumer.target.dtype != producer.target.dtype:
        return None
    origins = producer.origins + consumer.origins
    if isinstance(producer, Pool):  # whose kernels have no epilogue, but some nets pool before their ReLU
        if producer.mask or consumer.steps != (Step(RELU),) or not consumer.target.is_whole:
            return None
        return replace(producer, target=consumer.target.reshape(*shape), rectifies=True, origins=origins)
    operands = operand_tensors(consumer.steps)
    # Folded steps count through their origins, since each nests the bias one level deeper.
    too_long = max(len(producer.steps), len(producer.origins)) + len(consumer.steps) > _MOST_STEPS
    if too_long or len(operands) + len(producer.inputs) > MOST_OPERANDS:
        return None
    if not all(tensor.try_reshape(shape) for tensor in (consumer.target, *operands)):
        return None
    steps = [step.map_tensors(lambda operand: operand.reshape(*shape)) for step in consumer.steps]
    if isinstance(producer, Convolution):
        if not all(channel_constant(operand) or operand.is_dense for operand in operand_tensors(steps)):
            return None
        producer, steps = with_folded(producer, steps)
    return replace(producer, target=consumer.target.reshape(*shape), steps=(*producer.steps, *steps), origins=origins)


def with_folded(op: Convolution, steps: list[Step]) -> tuple[Convolution, list[Step]]:
    """The convolution with the leading affine steps in its weights and bias, and the other steps."""
    while steps and not op.steps and (folded := _fold(op, steps[0])):
        op, steps = folded, steps[1:]
    return op, steps


def _fold(op: Convolution, step: Step) -> Convolution | None:
    """The convolution with the step in its weights and bias, if the step is affine in each channel."""
    operands = [channel_constant(operand) if isinstance(operand, Tensor) else operand for operand in step.operands]
    forms = {AFFINE: operands, MULTIPLY: [*operands, 0.0], ADD: [1.0, *operands]}
    if step.function not in forms or None in operands:
        return None
    scale, shift = forms[step.function]
    assert scale is not None
    bias = Derived(op.bias.shape, _affine, (op.bias, scale, shift))
    return replace(op, weights=op.weights if scale == 1.0 else _scaled(op.weights, scale), bias=bias)


def _scaled(weights: Constant, scale: Constant | float) -> Constant:
    if isinstance(weights, Derived) and weights.function is _scale_outputs:  # one pass over the weights, not two
        return replace(weights, arguments=(*weights.arguments, scale))
    return Derived(weights.shape, _scale_outputs, (weights, scale))


def _affine(values: Array, scale: Array | float, shift: Array | float) -> Array:
    result: Array = values * np.ravel(scale) + np.ravel(shift)
    return result


def _scale_outputs(weights: Array, *scales: Array | float) -> Array:
    factor = np.ones(len(weights))
    for scale in scales:
        factor *= np.ravel(scale)
    result: Array = weights * factor.astype(np.float32).reshape(-1, 1, 1, 1)
    return result
