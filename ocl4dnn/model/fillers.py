"""Caffe's fillers, which give a blob its values when no weights file does."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from ocl4dnn.errors import Error
from ocl4dnn.model.schema import Message
from ocl4dnn.model.wording import quoted, spelling

_Array: TypeAlias = NDArray[np.float32]
_Shape: TypeAlias = tuple[int, ...]
_Rng: TypeAlias = "np.random.Generator"  # Quoted, since NumPy imports its random module on first use.


def fill(filler: Message, shape: Sequence[int], rng: _Rng) -> _Array:
    """A new float32 array filled as a FillerParameter says."""
    if filler.type not in _FILLERS:
        hint = spelling(filler.type, _FILLERS) or f"; the fillers are {', '.join(_FILLERS)}"
        raise Error(f"unknown filler type {quoted(filler.type)}{hint}")
    if filler.sparse != -1 and (filler.type != "gaussian" or filler.sparse < 0):
        raise Error(f"the {filler.type} filler cannot have sparse: {filler.sparse}")
    if 0 in shape:
        return np.zeros(shape, np.float32)
    with np.errstate(all="ignore"):
        return _FILLERS[filler.type](filler, tuple(shape), rng)


def is_deterministic(filler: Message) -> bool:
    """Whether the filler gives the same values whatever the seed."""
    return filler.type in ("constant", "bilinear", "diagonal")


def _constant(filler: Message, shape: _Shape, rng: _Rng) -> _Array:
    # The pages of np.zeros cost nothing until they are written.
    return np.full(shape, filler.value, np.float32) if filler.value else np.zeros(shape, np.float32)


def _stretch(values: _Array, scale: float, shift: float) -> _Array:
    values *= scale
    values += shift
    return values


def _uniform(filler: Message, shape: _Shape, rng: _Rng) -> _Array:
    if filler.min > filler.max:
        raise Error(f"the uniform filler has min: {filler.min:g} above max: {filler.max:g}")
    return _stretch(rng.random(shape, np.float32), filler.max - filler.min, filler.min)


def _gaussian(filler: Message, shape: _Shape, rng: _Rng) -> _Array:
    if filler.std < 0:
        raise Error(f"the gaussian filler has the negative std: {filler.std:g}")
    values = _stretch(rng.standard_normal(shape, np.float32), filler.std, filler.mean)
    if filler.sparse >= 0:
        values *= rng.random(shape, np.float32) < filler.sparse / math.prod(shape[:1])
    return values


def _positive_unitball(filler: Message, shape: _Shape, rng: _Rng) -> _Array:
    values = _stretch(rng.random(shape, np.float32), -1, 1)  # Never zero, so no sum is.
    values /= values.sum(axis=tuple(range(1, len(shape))), keepdims=True)
    return values


def _fan(filler: Message, shape: _Shape) -> float:
    fan_in = math.prod(shape[1:])
    fan_out = math.prod(shape[:1] + shape[2:])
    return {filler.FAN_IN: fan_in, filler.FAN_OUT: fan_out}.get(filler.variance_norm, (fan_in + fan_out) / 2)


def _xavier(filler: Message, shape: _Shape, rng: _Rng) -> _Array:
    bound = math.sqrt(3 / _fan(filler, shape))
    return _stretch(rng.random(shape, np.float32), 2 * bound, -bound)


def _msra(filler: Message, shape: _Shape, rng: _Rng) -> _Array:
    return _stretch(rng.standard_normal(shape, np.float32), math.sqrt(2 / _fan(filler, shape)), 0)


def _bilinear(filler: Message, shape: _Shape, rng: _Rng) -> _Array:
    if len(shape) != 4 or shape[2] != shape[3]:
        raise Error(f"the bilinear filler needs four axes and a square kernel, not the shape {shape}")
    side = shape[3]
    ramp = 1 - np.abs(np.arange(side) - (side - 1) / 2) / math.ceil(side / 2)
    return np.broadcast_to(np.outer(ramp, ramp), shape).astype(np.float32, order="C")


def _diagonal(filler: Message, shape: _Shape, rng: _Rng) -> _Array:
    """FlowNet2's: output `i` is the mean of its window in input `i`, times `diag_val[i]` or 1."""
    if len(shape) < 2:
        raise Error(f"the diagonal filler needs at least two axes, not the shape {shape}")
    values = np.zeros(shape, np.float32)
    for index in range(min(shape[:2])):
        values[index, index] = (filler.diag_val[index] if index < len(filler.diag_val) else 1) / math.prod(shape[2:])
    return values


_FILLERS: dict[str, Callable[[Message, _Shape, _Rng], _Array]] = {
    "constant": _constant,
    "uniform": _uniform,
    "gaussian": _gaussian,
    "positive_unitball": _positive_unitball,
    "xavier": _xavier,
    "msra": _msra,
    "bilinear": _bilinear,
    "diagonal": _diagonal,
}
