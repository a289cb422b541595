"""The arrays of a net as pycaffe shows them: activations and parameters."""

import math
import operator
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from ocl4dnn.errors import Error, OutOfMemory, reworded
from ocl4dnn.ops.constant import Array, Given
from ocl4dnn.ops.tensor import MOST_ELEMENTS, Shape, format_shape
from ocl4dnn.runtime.memory import format_bytes

MOST_AXES = 32


def require_storable(shape: Shape, what: str) -> None:
    if len(shape) > MOST_AXES:
        raise Error(f"{what} has {len(shape)} axes, and the limit is {MOST_AXES}")
    if min(shape, default=0) < 0:
        raise Error(f"{what} has a negative size: {format_shape(shape)}")
    count = math.prod(filter(None, shape))
    if count > MOST_ELEMENTS:
        raise Error(
            f"{what} of {format_shape(shape)} needs {format_bytes(4 * count)} of memory, "
            f"and the limit for one blob is {format_bytes(4 * MOST_ELEMENTS)}"
        )


class _Shaped:
    _shape: Shape

    @property
    def shape(self) -> Shape:
        return self._shape

    @property
    def count(self) -> int:
        return math.prod(self.shape)

    def _legacy_size(self, axis: int) -> int:
        if len(self.shape) > 4:
            raise Error(f"a blob of {format_shape(self.shape)} has no num, channels, height and width; use shape")
        return self.shape[axis] if axis < len(self.shape) else 1

    num = property(lambda self: self._legacy_size(0))
    channels = property(lambda self: self._legacy_size(1))
    height = property(lambda self: self._legacy_size(2))
    width = property(lambda self: self._legacy_size(3))


class Blob(_Shaped):
    """An activation. `data` is one array for as long as the blob does not grow."""

    _diff: "Blob | None" = None

    def __init__(self, shape: Shape = (), name: str = "blob") -> None:
        self._shape = shape
        self._name = name
        self._memory: Array = np.zeros(0, np.float32)

    def __repr__(self) -> str:
        return f"<Blob {format_shape(self.shape)}>"

    def reshape(self, *shape: Any) -> None:
        """It takes the sizes one by one, or as one sequence. The first values stay."""
        try:
            sizes = tuple(map(operator.index, shape[0] if len(shape) == 1 and np.ndim(shape[0]) else shape))
        except (TypeError, ValueError):
            raise Error(f"{self._name} cannot be reshaped to {shape}: sizes are whole numbers") from None
        if sizes != self.shape:
            require_storable(sizes, self._name)
            self._set_shape(sizes)

    def _set_shape(self, shape: Shape) -> None:
        self._shape = shape

    @property
    def data(self) -> Array:
        if self.count > self._memory.size:
            try:
                self._memory = np.pad(self._memory, (0, self.count - self._memory.size))
            except MemoryError as error:
                raise OutOfMemory(f"{self._name}: the host is out of memory ({error})") from error
        return np.ndarray(self.shape, np.float32, self._memory)

    @property
    def diff(self) -> Array:
        """The gradient, which is zeros until something writes it."""
        self._diff = self._diff or Blob(name=self._name)
        self._diff.reshape(self.shape)
        return self._diff.data


_editing = threading.RLock()


def _renew_lock() -> None:
    global _editing
    _editing = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)


def no_loan() -> None:
    """It stands for the weak reference to an array that was never lent."""


class ParamValues:
    """The values of a parameter, which several blobs may share."""

    def __init__(self, make: Callable[[], Array]) -> None:
        self.make = make
        self.array: Array | None = None
        self.constant: Given | None = None
        """What plans were made from. While the values are lent, it has a copy of them."""
        self.missing: Error | None = None
        self.is_lent = False
        """Whether the caller may have written the values since they were last compared with that copy."""
        self.loan: Callable[[], Array | None] = no_loan
        """It gives the array that all of the caller's views keep alive, for as long as there is one."""


class ParamBlob(_Shaped):
    """Learned values. A net sees every write to an array from `data`, by comparing it with a copy before each pass."""

    last_edit: ClassVar[int] = 0
    """It changes whenever any parameter may have, so that a forward pass need not look at each."""

    def __init__(self, shape: Shape, make: Callable[[], Array]) -> None:
        self._shape = shape
        self.values = ParamValues(make)

    def __repr__(self) -> str:
        return f"<ParamBlob {format_shape(self._shape)}>"

    @property
    def data(self) -> Array:
        values = self.values
        with _editing:
            if (loan := values.loan()) is None:
                loan = np.asarray(self.peek().data)  # through a memoryview, so that its views keep it alive
                values.loan = weakref.ref(loan)
            if values.constant and not values.is_lent:
                values.constant.array = values.constant.array.copy()
            values.is_lent = True
            ParamBlob.last_edit += 1
        return loan.reshape(self._shape)

    @property
    def diff(self) -> Array:
        raise Error(
            "weights have no diff: ocl4dnn computes the gradients of activations and inputs, and does no training"
        )

    def peek(self) -> Array:
        """The values, for reading only."""
        values = self.values
        with _editing:
            if values.array is None:
                values.array = np.require(values.make(), np.float32, "C")
        return values.array.reshape(self._shape)

    def constant(self) -> Given:
        """The present values for a plan. It is the same object for as long as they keep their bits."""
        values = self.values
        with _editing:
            if values.constant and not values.is_lent:
                return values.constant
            is_held, array = values.loan() is not None, self.peek()  # in this order, since another thread may write
            if values.missing and np.isnan(array).any():
                raise reworded(values.missing)
            if values.constant is None or not np.array_equal(_bits(values.constant.array), _bits(array)):
                values.constant, values.missing = Given(array.copy() if is_held else array), None
                ParamBlob.last_edit += values.is_lent
            elif not is_held:
                values.constant.array = array.reshape(values.constant.shape)
            values.is_lent = is_held
            return values.constant

    def assign(self, array: Array) -> None:
        """Take these values, which nobody else will change, in place of the present ones."""
        values = self.values
        with _editing:
            if values.array is not None:
                self.data[...] = array.reshape(self._shape)  # the caller may hold the array
            else:
                values.array = np.require(array, np.float32, "C")
                ParamBlob.last_edit += 1
            values.missing = None

    def withhold(self, complaint: Error) -> None:
        """Have no values until the caller writes them. NaN shows which ones are still unwritten."""
        shape, values = self._shape, self.values
        if values.array is None:
            values.make, values.missing = lambda: np.full(shape, np.nan, np.float32), complaint

    def share(self, owner: "ParamBlob") -> None:
        with _editing:
            self.values = owner.values
            ParamBlob.last_edit += 1


def _bits(array: Array) -> Array:
    return array.reshape(-1).view(np.uint32)
