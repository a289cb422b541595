"""Binds a plan's first ops once for each piece of the batch."""

import itertools
from collections.abc import Sequence, Set
from typing import NamedTuple

from ocl4dnn.engine.kernels import BoundKernel, turn_alternately
from ocl4dnn.engine.selection import BoundOp, bind_ops
from ocl4dnn.ops.tensor import Storage
from ocl4dnn.plan.pieces import for_images, pieces_of_batch, worth_cutting
from ocl4dnn.runtime.device import Device

_ORDER_FOLLOWS_BATCH = frozenset({"gpu_team", "by_axes", "separately"})
"""These candidates would add up a piece in another order than the whole batch."""


class Piece(NamedTuple):
    kernels: list[BoundKernel]
    needed_bytes: int
    """Of the source, from its beginning."""


def in_pieces(
    bound: Sequence[BoundOp], source: Storage, outside: Set[Storage], device: Device
) -> tuple[list[Piece], Sequence[BoundOp]]:
    """The pieces, and the ops that follow them. Each op keeps its candidate, and so each result its bits."""
    ops = [own.op for own in bound]
    steady = itertools.takewhile(lambda own: own.candidate not in _ORDER_FOLLOWS_BATCH, bound)
    count, pieces = worth_cutting([own.op for own in steady], source, device.capabilities), list[Piece]()
    device = device.posing_as(has_fitted_costs=False)  # to which every tile is offered
    while count and len(pieces) < len(ranges := pieces_of_batch(source)):
        images = ranges[len(pieces)]
        later = {tensor.storage for op in ops[count:] for tensor in op.inputs + op.outputs}
        cut = zip(for_images(ops[:count], images, outside | later), bound, strict=False)
        made = [bind_ops([op], device, whole.candidate)[0] for op, whole in cut]
        if others := [index for index, own in enumerate(made) if own.candidate != bound[index].candidate]:
            count, pieces = others[0], []
            continue
        kernels = [kernel for own in made for kernel in own.kernels]
        turn_alternately(kernels)
        pieces.append(Piece(kernels, source.nbytes // source.shape[0] * images.stop))
    return pieces, bound[count:]
