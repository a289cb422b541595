"""Joins a convolution on a GPU with pointwise steps before it, a pooling after it, or another small one."""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import replace

import numpy as np

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array, Derived, filled
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.steps import operand_tensors
from ocl4dnn.ops.tensor import ITEM_SIZES, Storage
from ocl4dnn.plan.fusion import with_folded
from ocl4dnn.plan.views import reads_by_storage
from ocl4dnn.runtime.capabilities import Capabilities

_TWO_LAUNCHES = 16
"""The microseconds that the host needs for them."""


Decisions = dict[tuple[int, int], tuple[Op | None, Op, Op]]
"""By the ids of two neighbours, what they become. The two are held too, so that their ids stay their own."""


def join_launches(
    ops: Sequence[Op], external: Set[Storage], device: Capabilities, decided: Decisions | None = None
) -> list[Op]:
    """For ops that are laid out. The results stay the same, but for rounding.

    Weighing a join takes milliseconds. The sizes of one plan have many ops in common, and so share what is `decided`.
    """
    reads, decided = reads_by_storage(ops), {} if decided is None else decided
    joined: list[Op] = []
    for op in ops:
        if joined and isinstance(before := joined[-1], Convolution | Pointwise):
            if (key := (id(before), id(op))) not in decided:
                private = before.target.storage not in external and len(reads[before.target.storage]) == 1
                if both := _joined(before, op, device, private=private):
                    both = replace(both, origins=before.origins + op.origins, apart=(*unjoined([before]), op))
                decided[key] = both, before, op
            if both := decided[key][0]:
                joined[-1] = both
                continue
        joined.append(op)
    return joined


def unjoined(ops: Iterable[Op]) -> list[Op]:
    """What `join_launches` was given. Another size starts from these, so that its plan equals a new one."""
    return [part for op in ops for part in op.apart or (op,)]


def _joined(before: Convolution | Pointwise, op: Op, device: Capabilities, *, private: bool) -> Op | None:
    """`private` says that only one op reads the result of `before`."""
    if isinstance(op, Pool) and isinstance(before, Convolution):
        return _pooled(before, op, device) if private else None
    if not (isinstance(op, Convolution) and op.source.size):
        return None
    first = before if isinstance(before, Convolution) else _as_depthwise(before, op)
    return first and ((private and _separable(first, op, device)) or _side_by_side(first, op, device))


def _pooled(first: Convolution, second: Pool, device: Capabilities) -> Op | None:
    from ocl4dnn.ops.convolution.gpu_picture import PooledPicture

    both = PooledPicture(first, second)
    return both if second.source == first.target and both.fits(device) else None


def _saves_launches(device: Capabilities) -> bool:
    """In a chain, two small convolutions are as quick apart, and their kernels are quicker to build."""
    return not device.chain_groups


def _as_depthwise(op: Pointwise, reader: Convolution) -> Convolution | None:
    """Such as a BatchNorm and a ReLU, if they lie like the source of the convolution that reads them."""
    source, lanes = op.source, 16 // ITEM_SIZES[op.source.dtype]
    lies_alike = source.dtype == op.target.dtype and source.has_vectors_of(lanes)
    if not (op.steps and op.target == reader.source and lies_alike):
        return None
    channels = source.shape[1]
    identity = filled((channels, 1, 1, 1), 1.0), filled((channels,), 0.0)
    bare = Convolution(source, op.target, *identity, groups=channels, precision=reader.precision, origins=op.origins)
    folded, steps = with_folded(bare, list(op.steps))
    return replace(folded, steps=tuple(steps))


def _separable(first: Convolution, second: Convolution, device: Capabilities) -> Op | None:
    from ocl4dnn.ops.convolution import gpu
    from ocl4dnn.ops.convolution.gpu_separable import Separable

    if not Separable.fits(first, second):
        return None
    both = Separable(first, second)
    if not (both.is_prologue or _saves_launches(device)):
        return None
    cost = min((offer.cost for offer in both.offers(device)), default=math.inf)
    if both.is_prologue:
        apart = sum(min(offer.cost for offer in gpu.all_offers(op, device)) for op in (first, second))
        return both if cost <= apart else None
    return both if cost <= _TWO_LAUNCHES else None


def _side_by_side(first: Convolution, second: Convolution, device: Capabilities) -> Op | None:
    """One convolution for two that read the same source and write neighbouring channels, as in SqueezeNet."""
    from ocl4dnn.ops.convolution import gpu

    if not _saves_launches(device):
        return None
    left, right = first.target, second.target
    adjacent = replace(left, shape=right.shape, offset=left.offset + left.shape[1], spare=right.spare) == right
    same_plane = left.shape[2:] == right.shape[2:] and left.shape[0] == right.shape[0]
    if not (adjacent and same_plane and left.shape[1] + right.shape[1] <= left.pitch and _read_alike(first, second)):
        return None
    wider = max(first, second, key=lambda op: op.window)
    outputs = left.shape[1] + right.shape[1]
    both = replace(
        wider,
        target=replace(left, shape=(left.shape[0], outputs, *left.shape[2:]), spare=right.spare),
        weights=Derived((outputs, *wider.weights.shape[1:]), _stack, (first.weights, second.weights, wider.window)),
        bias=Derived((outputs,), np.append, (first.bias, second.bias)),
    )
    return both if any(offer.cost <= _TWO_LAUNCHES for offer in gpu.all_offers(both, device)) else None


def _read_alike(first: Convolution, second: Convolution) -> bool:
    """Whether the two differ only in their weights, once the smaller window has a border of zeros."""
    pair = first, second
    if any(op.groups > 1 or op.transposed or op.dilation != (1, 1) or operand_tensors(op.steps) for op in pair):
        return False
    borders = {pad - other for pad, other in zip(first.pad, second.pad, strict=True)}
    growths = {(size - other) / 2 for size, other in zip(first.window, second.window, strict=True)}
    same = (first.source, first.stride, first.steps) == (second.source, second.stride, second.steps)
    return same and len(borders) == 1 and borders == growths


def _stack(first: Array, second: Array, window: tuple[int, int]) -> Array:
    def centred(weights: Array) -> Array:
        border = (window[0] - weights.shape[2]) // 2
        return np.pad(weights, ((0, 0), (0, 0), (border, border), (border, border)))

    return np.concatenate([centred(first), centred(second)])
