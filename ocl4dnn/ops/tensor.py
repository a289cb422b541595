"""Tensors as ops see them: strided views of storage that has no memory yet."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from ocl4dnn.ops.constant import Constant

Shape = tuple[int, ...]

MOST_ELEMENTS = 2**31 - 2**16
"""Kernels index with `int`, and may look a little past the end."""

_C_TYPES = {"float32": "float", "float16": "half", "int32": "int", "int64": "long", "uint8": "uchar", "int8": "char"}
ITEM_SIZES = {"float32": 4, "float16": 2, "int32": 4, "int64": 8, "uint8": 1, "int8": 1}


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def format_shape(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "a scalar"


@functools.lru_cache(256)
def dense_strides(shape: Shape) -> Shape:
    strides: Shape = ()
    step = 1
    for size in reversed(shape):
        strides, step = (step, *strides), step * size
    return strides


class Storage:
    """Elements that will lie in one buffer. Each is written at most once in a forward pass."""

    __slots__ = ("constant", "dtype", "nbytes", "shape", "size")

    def __init__(self, shape: Shape, dtype: str, constant: Constant | None = None) -> None:
        self.shape, self.dtype, self.constant = shape, dtype, constant
        self.size = math.prod(shape)
        self.nbytes = self.size * ITEM_SIZES[dtype]


@dataclass(unsafe_hash=True, slots=True)
class Tensor:
    """It is never changed. A frozen class would take three times as long to make, and each new size makes many."""

    storage: Storage
    shape: Shape
    strides: Shape
    """In elements, like `offset`."""
    offset: int = 0
    spare: int = 0
    """Channels after the last of each pixel that hold nothing, so that whole vectors may be read and written."""

    @staticmethod
    def new(shape: Sequence[int], dtype: str = "float32") -> "Tensor":
        shape = tuple(shape)
        return Tensor(Storage(shape, dtype), shape, dense_strides(shape))

    @staticmethod
    def of(constant: Constant) -> "Tensor":
        shape = constant.shape
        return Tensor(Storage(shape, constant.dtype, constant), shape, dense_strides(shape))

    @staticmethod
    def new_channels_last(shape: Shape, lanes: int, dtype: str = "float32") -> "Tensor":
        """N x C x ... in name, N x ... x C in memory, with room for C rounded up to a multiple of `lanes`."""
        pitch = round_up(shape[1], lanes)
        physical = (shape[0], *shape[2:], pitch)
        steps = dense_strides(physical)
        return Tensor(Storage(physical, dtype), shape, (steps[0], 1, *steps[1:-1]), 0, pitch - shape[1])

    @property
    def dtype(self) -> str:
        return self.storage.dtype

    @property
    def ctype(self) -> str:
        return _C_TYPES[self.storage.dtype]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * ITEM_SIZES[self.storage.dtype]

    @property
    def is_dense(self) -> bool:
        """Row-major without gaps, from any offset."""
        step = 1
        for size, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if size != 1 and stride != step:
                return 0 in self.shape
            step *= size
        return True

    @property
    def is_whole(self) -> bool:
        """All of its storage, in order."""
        return self.offset == 0 and self.size == self.storage.size and self.is_dense

    @property
    def pitch(self) -> int:
        """Elements from one pixel to the next if channels (axis 1) lie last and pixels evenly, otherwise 0."""
        return _pitch(self.shape, self.strides, self.spare)

    def has_vectors_of(self, width: int) -> bool:
        """Whether channels lie last, and each pixel is a whole number of aligned vectors."""
        pitch = self.pitch
        return pitch > 0 and pitch % width == 0 and self.offset % width == 0 and -self.shape[1] % width <= self.spare

    def reshape(self, *shape: int) -> "Tensor":
        view = self.try_reshape(shape)
        if view is None:
            raise ValueError(f"{self} has no view of shape {shape}")
        return view

    def try_reshape(self, shape: Shape) -> "Tensor | None":
        if shape == self.shape:
            return self
        if math.prod(shape) != self.size:
            return None
        if self.is_dense:
            return Tensor(self.storage, shape, dense_strides(shape), self.offset)
        merged, strides = runs(self.shape, self.strides), []
        left, stride = 1, 1
        for size in reversed(shape):
            if size > 1 and left == 1:
                left, stride = merged.pop()
            if left % size:
                return None
            strides.append(stride)
            left, stride = left // size, stride * size
        return Tensor(self.storage, shape, tuple(reversed(strides)), self.offset)

    def transpose(self, *order: int) -> "Tensor":
        shape, strides = (tuple(values[axis] for axis in order) for values in (self.shape, self.strides))
        return Tensor(self.storage, shape, strides, self.offset)

    def narrow(self, axis: int, start: int, length: int, step: int = 1) -> "Tensor":
        """`length` entries of one axis. A negative step runs backwards from `start`."""
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = length, strides[axis] * step
        return Tensor(self.storage, tuple(shape), tuple(strides), self.offset + start * self.strides[axis])

    def broadcast(self, shape: Shape, axis: int = 0) -> "Tensor":
        """Repeated to fill `shape`, with its own axes lined up from `axis` on."""
        strides = [0] * len(shape)
        for index, (size, stride) in enumerate(zip(self.shape, self.strides, strict=True), axis):
            if size != 1:
                if size != shape[index]:
                    raise ValueError(f"{self.shape} does not fit {shape} at axis {axis}")
                strides[index] = stride
        return Tensor(self.storage, shape, tuple(strides), self.offset)

    def through(self, home: "Tensor") -> "Tensor | None":
        """This view once the elements of its storage, in order, have moved to `home`. None if strides cannot say it."""
        if home.is_dense and not home.spare:
            return Tensor(home.storage, self.shape, self.strides, home.offset + self.offset)
        if self.shape == home.shape and self.is_whole:
            return home
        merged = runs(home.shape, home.strides)
        old_steps = dense_strides(tuple(size for size, _ in merged))
        first = [self.offset // step % size for (size, _), step in zip(merged, old_steps, strict=True)]
        lowest, highest, strides = list(first), list(first), []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size <= 1 or stride == 0:
                strides.append(0)
                continue
            run = next(index for index, step in enumerate(old_steps) if step <= abs(stride))
            step, rest = divmod(stride, old_steps[run])
            (highest if step > 0 else lowest)[run] += step * (size - 1)
            if rest or lowest[run] < 0 or highest[run] >= merged[run][0]:
                return None
            strides.append(step * merged[run][1])
        start = sum(index * stride for index, (_, stride) in zip(first, merged, strict=True))
        view = Tensor(home.storage, self.shape, tuple(strides), home.offset + start)
        if home.spare and view.pitch and start % home.pitch + self.shape[1] == home.shape[1]:
            return Tensor(view.storage, view.shape, view.strides, view.offset, home.spare)
        return view


@functools.lru_cache(256)
def _pitch(shape: Shape, strides: Shape, spare: int) -> int:
    if len(shape) < 2 or (shape[1] > 1 and strides[1] != 1):
        return 0
    merged = runs(shape[:1] + shape[2:], strides[:1] + strides[2:])
    if not merged:
        return shape[1] + spare
    return merged[0][1] if len(merged) == 1 and merged[0][1] >= shape[1] else 0


def runs(shape: Shape, strides: Shape) -> list[tuple[int, int]]:
    """Sizes and strides once axes of one entry are dropped and evenly spaced neighbours are merged."""
    merged: list[tuple[int, int]] = []
    for size, stride in zip(shape, strides, strict=True):
        if size == 1:
            continue
        if merged and merged[-1][1] == size * stride:
            merged[-1] = (merged[-1][0] * size, stride)
        else:
            merged.append((size, stride))
    return merged
