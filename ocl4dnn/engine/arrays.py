"""The caller's arrays: what kind they are, and where their elements lie."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ocl4dnn.ops.tensor import Shape, Storage, Tensor, dense_strides
from ocl4dnn.runtime.memory import Array
from ocl4dnn.runtime.recycling import recycled_empty

Fail = Callable[[str], NoReturn]

_FLOAT32, _FLOAT16 = np.dtype(np.float32), np.dtype(np.float16)
DTYPE_NAMES: dict[Any, str] = {_FLOAT32: "float32", _FLOAT16: "float16", np.dtype(np.int32): "int32"}
"""The types that kernels read, in the host's byte order."""


class View(NamedTuple):
    """Where an array lies in its buffer, in elements."""

    shape: Shape
    dtype: str
    strides: Shape
    offset: int

    @staticmethod
    def dense(shape: Shape, dtype: str, offset: int = 0) -> "View":
        return View(shape, dtype, dense_strides(shape), offset)

    def tensor(self) -> Tensor:
        reach = sum(max(stride, 0) * (size - 1) for size, stride in zip(self.shape, self.strides, strict=True))
        storage = Storage((0 if 0 in self.shape else self.offset + reach + 1,), self.dtype)
        return Tensor(storage, self.shape, self.strides, self.offset)


def is_device_array(array: Any) -> bool:
    module = sys.modules.get("pyopencl.array")  # slow to import, and whoever has such an array did so
    return module is not None and isinstance(array, module.Array)


def as_floats(values: Any, fail: Fail) -> Array:
    """Real numbers of any kind as a contiguous array of float32, or of float16 if they are that."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError) as error:
        fail(f"the input is not an array: {error}")
    if array.dtype.kind not in "biuf":
        fail(f"the input must hold real numbers, not {array.dtype}")
    return as_dense(array, _FLOAT16 if array.dtype.char == "e" else _FLOAT32)


def as_dense(array: Array, dtype: np.dtype[Any] = _FLOAT32) -> Array:
    """The array itself if kernels can read it as that type, otherwise a copy that they can."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    converted = recycled_empty(array.shape, dtype)
    converted[...] = array
    return converted
