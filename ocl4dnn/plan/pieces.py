"""Cuts a plan's first ops along the batch, so that the device starts on the first images while the others are sent."""

import itertools
from collections.abc import Sequence, Set
from dataclasses import replace

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.convolution.gpu_costs import stream_time
from ocl4dnn.ops.convolution.joined import Joined
from ocl4dnn.ops.lrn import LocalResponse
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.tensor import Storage, Tensor
from ocl4dnn.runtime.capabilities import Capabilities

_EIGHTHS = (0, 1, 2, 4, 6, 8)
"""Where pieces begin and end. The device is idle until the first has come."""
_LEAST_IMAGES = 4
_SENT_BYTES = 14e3
"""In a microsecond, from the caller's array to the device, on a middling host that has other work too.

Cutting more ops for a host that measures slower gains little, since pieces run a fifth slower than the whole batch.
"""
_UNIT_FLOPS = {"fp32": 0.6e6, "tf32": 2e6, "fp16": 4e6}


def pieces_of_batch(source: Storage) -> list[range]:
    bounds = dict.fromkeys(source.shape[0] * eighths // 8 for eighths in _EIGHTHS)
    return list(itertools.starmap(range, itertools.pairwise(bounds)))


def worth_cutting(ops: Sequence[Op], source: Storage, device: Capabilities) -> int:
    """How many of the first ops take each image by itself, and are needed to fill the time that the source takes."""
    count, left = 0, source.nbytes / _SENT_BYTES
    for op in ops if source.shape and source.shape[0] >= _LEAST_IMAGES else ():
        if left <= 0 or not _takes_images_apart(op, source.shape[0]):
            break
        moved = sum(tensor.nbytes for tensor in op.inputs + op.outputs if not tensor.storage.constant)
        rate = _UNIT_FLOPS[getattr(op, "precision", "fp32")] * device.compute_units
        left -= stream_time(moved, device) + op.flops / rate
        count += 1
    return count


def _takes_images_apart(op: Op, batch: int) -> bool:
    is_pool = isinstance(op, Pool) and not op.mask and op.images_last == 1
    is_known = is_pool or isinstance(op, Convolution | Joined | Pointwise | LocalResponse)
    return is_known and all(_lies_by_image(tensor, batch) for tensor in op.inputs + op.outputs)


def _lies_by_image(tensor: Tensor, batch: int) -> bool:
    if tensor.shape[:1] != (batch,) or min(tensor.strides) < 0:
        return False
    if tensor.storage.constant:
        return tensor.strides[0] == 0
    axes = zip(tensor.shape[1:], tensor.strides[1:], strict=True)
    last = tensor.offset + sum((size - 1) * step for size, step in axes)
    return last < tensor.strides[0] and batch * tensor.strides[0] == tensor.storage.size


def for_images(ops: Sequence[Op], images: range, seen_outside: Set[Storage]) -> list[Op]:
    """The ops on these images alone. What only they use gets storages of that size."""
    own: dict[Storage, Storage] = {}

    def cut(tensor: Tensor) -> Tensor:
        storage, step = tensor.storage, tensor.strides[0]
        tensor = replace(tensor, shape=(len(images), *tensor.shape[1:]))
        if storage.constant or storage in seen_outside:
            return replace(tensor, offset=tensor.offset + images.start * step)
        return replace(tensor, storage=own.setdefault(storage, Storage((len(images), step), storage.dtype)))

    return [op.map_tensors(cut, cut) for op in ops]
