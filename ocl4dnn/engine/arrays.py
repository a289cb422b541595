"""The caller's arrays: what kind they are, and where their elements lie."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from ocl4dnn.ops.tensor import Shape, Storage, Tensor, dense_strides
from ocl4dnn.runtime.memory import Array
from ocl4dnn.runtime.recycling import recycled_empty

if TYPE_CHECKING:
    import pyopencl.array

    OnDevice = pyopencl.array.Array

Fail = Callable[[str], NoReturn]

_FLOAT32, _FLOAT16 = np.dtype(np.float32), np.dtype(np.float16)
_DLPACK_ON_HOST = (1, 3, 11)  # plain, and pinned by CUDA or ROCm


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


def as_real(values: Any, fail: Fail) -> Array:
    """Real numbers of any kind as an array, which is over their own memory if they have any."""
    try:
        only_dlpack = hasattr(values, "__dlpack__") and not hasattr(values, "__array__")
        array = np.from_dlpack(values) if only_dlpack else np.asarray(values)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        _require_on_host(values, "the input", fail)
        fail(f"the input is not an array: {error}")
    if array.dtype.kind not in "biuf":
        fail(f"the input must hold real numbers, not {array.dtype}")
    return array


def as_floats(values: Any, fail: Fail) -> Array:
    """Real numbers of any kind as a contiguous array of float32, or of float16 if they are that."""
    array = as_real(values, fail)
    return as_dense(array, _FLOAT16 if array.dtype.char == "e" else _FLOAT32)


def as_writable(out: Any, fail: Fail) -> Array:
    """An array over the memory of anything that speaks DLPack or the buffer protocol."""
    _require_on_host(out, "out", fail)
    try:
        array = np.asarray(memoryview(out)) if not hasattr(out, "__dlpack__") else out
        array = array if isinstance(array, np.ndarray) else np.from_dlpack(array)
    except (ValueError, TypeError, RuntimeError, BufferError):
        fail(f"out must be a NumPy array or another array on the host, like the input, not {type(out).__name__}")
    return array


def _require_on_host(values: Any, what: str, fail: Fail) -> None:
    if hasattr(values, "__dlpack_device__") and values.__dlpack_device__()[0] not in _DLPACK_ON_HOST:
        fail(
            f"{what} is in the memory of CUDA or another device, which OpenCL cannot reach; "
            "copy it to the host, as with .cpu(), or use a pyopencl array"
        )


def as_dense(array: Array, dtype: np.dtype[Any] = _FLOAT32) -> Array:
    """The array itself if kernels can read it as that type, otherwise a copy that they can."""
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    converted = recycled_empty(array.shape, dtype)
    converted[...] = array
    return converted
