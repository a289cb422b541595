"""Arrays that are known before a forward pass: weights, and whatever is prepared from them."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


class Constant:
    """A recipe for an array. Equal recipes share one device buffer, across plans and across nets."""

    shape: tuple[int, ...]
    dtype: str

    def compute(self) -> Array:
        raise NotImplementedError

    def is_fresh(self, array: Array) -> bool:
        """Whether a result of `compute` shares no memory with an array from outside."""
        raise NotImplementedError


class Given(Constant):
    """An array from outside. It is equal only to itself, so new values need a new object."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self.shape = array.shape
        self.dtype = array.dtype.name

    def compute(self) -> Array:
        return self.array

    def is_fresh(self, array: Array) -> bool:
        return not np.may_share_memory(array, self.array)


@dataclass
class Derived(Constant):
    """`function(*arguments)`, with arrays in place of the constants among them.

    The function is defined at module level, since a closure would never equal an earlier one. It changes no argument.
    """

    shape: tuple[int, ...]
    function: Callable[..., Any]
    arguments: tuple[Hashable, ...]
    dtype: str = "float32"
    _hash: int = field(default=0, init=False, repr=False, compare=False)

    def __hash__(self) -> int:
        """Folded weights nest deeply, and each new size of a net looks them all up."""
        self._hash = self._hash or hash((self.shape, self.function, self.arguments, self.dtype))
        return self._hash

    def compute(self) -> Array:
        arguments = (item.compute() if isinstance(item, Constant) else item for item in self.arguments)
        with np.errstate(all="ignore"):  # infinities and NaN pass through, as they would in a kernel
            return np.asarray(self.function(*arguments), self.dtype).reshape(self.shape)

    def is_fresh(self, array: Array) -> bool:
        return all(item.is_fresh(array) for item in self.arguments if isinstance(item, Constant))


def filled(shape: tuple[int, ...], value: float) -> Constant:
    return Derived(shape, np.full, (shape, value))


def reshaped(constant: Constant, shape: tuple[int, ...]) -> Constant:
    return constant if constant.shape == shape else Derived(shape, np.asarray, (constant,), constant.dtype)


def zero_padded(vector: Constant, multiple: int) -> Constant:
    """The values in one row, with zeros after them up to a multiple."""
    length = -(-math.prod(vector.shape) // multiple) * multiple
    return Derived((length,), _pad_row, (vector, length))


def _pad_row(values: Array, length: int) -> Array:
    row = np.zeros(length, np.float32)
    row[: values.size] = values.ravel()
    return row
