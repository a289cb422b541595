"""`net.predict`: pictures of bytes go through a kernel straight into a net's input."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ocl4dnn.blob import require_storable
from ocl4dnn.errors import Error
from ocl4dnn.executor.executor import Executor
from ocl4dnn.model import quoted
from ocl4dnn.ops.constant import Array, Constant, Derived
from ocl4dnn.ops.picture import MOST_CHANNELS
from ocl4dnn.ops.tensor import Shape, format_shape
from ocl4dnn.pictures.converter import Conversion, Converter, per_channel


def feed_pictures(
    executor: Executor,
    converter: Converter,
    name: str,
    pictures: Any,
    size: Any,
    mean: Any,
    scale: Any,
    swap: bool,
    crop: bool,
) -> None:
    """The caller holds the stream."""
    stacks, store = _stacks(pictures), executor.store
    declared = next(shape for value, shape in executor.graph.declared.items() if value.name == name) or ()
    channels = stacks[0].shape[3]
    if len(declared) == 4 and declared[1] != channels:
        raise Error(f"the input {quoted(name)} takes {declared[1]} channel(s), but the pictures have {channels}")
    plane = _plane(size) if size is not None else declared[2:] if len(declared) == 4 else stacks[0].shape[1:3]
    factors = _factors("mean", mean, (channels, *plane)), _factors("scale", scale, (channels,))
    conversion = Conversion((plane[0], plane[1]), bool(crop), bool(swap), *factors)
    for shape in (blob := conversion.blob_shape(stacks), *(stack.shape for stack in stacks)):
        require_storable(shape, "the pictures")
    executor.release_inputs()
    store.shapes[name] = blob
    converter.to_buffer(stacks, conversion, store.memories[name].to_write(4 * int(np.prod(blob))))


def _stacks(pictures: Any) -> list[Array]:
    """Each is N x H x W x C."""
    given = [np.asarray(item) for item in pictures] if isinstance(pictures, list | tuple) else [np.asarray(pictures)]
    for item in given:
        if item.dtype != np.uint8 or not 2 <= item.ndim <= 4 or not item.size:
            raise Error(f"a picture is H x W or H x W x C of uint8, not {item.dtype} of {format_shape(item.shape)}")
    stacks = [item if item.ndim == 4 else np.atleast_3d(item)[None] for item in given]
    if len({stack.shape[3] for stack in stacks}) != 1 or stacks[0].shape[3] > MOST_CHANNELS:
        raise Error(
            f"predict takes one or more pictures, all with the same 1 to {MOST_CHANNELS} channels, which come last"
        )
    return stacks


def _plane(size: Sequence[int]) -> Shape:
    try:
        width, height = map(operator.index, size)
    except (TypeError, ValueError):
        width = height = 0
    if min(width, height) < 1:
        raise Error(f"size must be a positive whole width and height, not {size!r:.80}")
    return height, width


def _factors(what: str, given: Any, fullest: Shape) -> Constant:
    try:
        values = np.asarray(given, np.float32)
    except (TypeError, ValueError):
        raise Error(f"{what} must be numbers, not {given!r:.80}") from None
    if values.shape in ((), (1,), fullest[:1]):
        return per_channel(np.broadcast_to(values, fullest[:1]).tolist())
    if values.shape != fullest:
        picture = f", or a picture of {format_shape(fullest)}" * (len(fullest) > 1)
        raise Error(
            f"{what} is one number or one for each of {fullest[0]} channels{picture}, not {format_shape(values.shape)}"
        )
    return Derived(fullest, np.frombuffer, (values.tobytes(), "float32"))
