"""Carries ops, planned or not, over to images of another size, so that a new size needs no lowering and no planning."""

import copy
from collections.abc import Mapping

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.convolution.joined import Joined, parts_of
from ocl4dnn.ops.lrn import LocalResponse
from ocl4dnn.ops.normalize import Normalize
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.softmax import Softmax
from ocl4dnn.ops.tensor import Shape, Storage, Tensor

REMEMBERED_SIZES = 16
"""What was derived for earlier sizes is forgotten once it is as much as for so many sizes that share nothing."""


class CannotResize(Exception):
    """An op sees an image in another way than as whole planes, or has settings that follow from its size."""


class Resizing:
    """`planes` gives the new height and width for each old one that may change. No old one may have a side of 1.

    The first ops that it is given show which storages hold planes, so they must be all that it will ever see.
    """

    def __init__(self, planes: Mapping[Shape, Shape]) -> None:
        self.planes = planes
        self._held: dict[Storage, Shape] = {}
        """The plane that each storage holds, or () if it stays as it is."""
        self._storages: dict[tuple[Storage, Shape], Storage] = {}
        self._seen: dict[int, tuple[Op, list[Shape]]] = {}
        """By its id, each op so far with the planes that it sees."""
        self.made: dict[tuple[object, ...], Op] = {}

    def to(self, planes: Mapping[Shape, Shape]) -> "Resizing":
        """The same old planes become others. Strides bring many sizes to the same small planes, and so the same ops."""
        other = copy.copy(self)
        other.planes = planes
        return other

    def op(self, op: Op) -> Op:
        if id(op) not in self._seen:
            planes = {tensor.shape[2:] for part in parts_of(op) for tensor in part.inputs + part.outputs}
            self._seen[id(op)] = op, list(planes & self.planes.keys())
        _, seen = self._seen[id(op)]
        if (made := self.made.get(key := (id(op), *map(self.planes.__getitem__, seen)))) is None:
            made = self.made[key] = self._resized(op, changes=bool(seen))
        return made

    def _resized(self, op: Op, *, changes: bool) -> Op:
        if isinstance(op, Joined):
            return op.changed(first=self.op(op.first), second=self.op(op.second))
        if not changes:
            for tensor in op.inputs + op.outputs:
                self._storage(tensor.storage, ())
            return op
        resized = op.map_tensors(self.tensor, self.tensor)
        if isinstance(op, Pool) and isinstance(resized, Pool) and not (op.mask or op.is_deep or op.adaptive):
            height, width = resized.source.shape[2:]
            rows, columns = op.rows._replace(size=height), op.columns._replace(size=width)
            if op.is_global and op.window_varies:
                return resized.changed(rows=rows._replace(kernel=height), columns=columns._replace(kernel=width))
            if op.rounding:
                return resized.changed(rows=rows, columns=columns)
        if isinstance(op, Convolution | Pointwise | Softmax | Normalize):
            return resized
        if isinstance(op, LocalResponse) and op.radius < max(op.source.shape):  # a longer one was cut to fit
            return resized
        raise CannotResize

    def shape(self, shape: Shape) -> Shape:
        return shape[:2] + self.planes.get(shape[2:], shape[2:])

    def tensor(self, tensor: Tensor) -> Tensor:
        plane = tensor.shape[2:]
        if plane not in self.planes:
            self._storage(tensor.storage, ())
            return tensor
        (height, width), (image, channel, down, across) = self.planes[plane], tensor.strides
        old, new, offset = plane[0] * plane[1], height * width, tensor.offset
        shape = (*tensor.shape[:2], height, width)
        if down == across == 0:
            return Tensor(self._storage(tensor.storage, ()), shape, tensor.strides, offset, tensor.spare)
        if down != plane[1] * across or image % old or tensor.storage.size % old or tensor.storage.constant:
            raise CannotResize
        if across == 1 and channel % old == offset % old == 0:
            channel, offset = channel // old * new, offset // old * new
        elif across < 1 or offset + max(channel, 0) * (shape[1] - 1) >= across:  # it is not channels-last either
            raise CannotResize
        strides = (image // old * new, channel, width * across, across)
        return Tensor(self._storage(tensor.storage, plane), shape, strides, offset, tensor.spare)

    def storage(self, storage: Storage) -> Storage:
        """What becomes of one that the ops so far have used."""
        if not (plane := self._held[storage]):
            return storage
        shape, new = storage.shape, self.planes[plane]
        if (grown := self._storages.get((storage, new))) is None:
            leading = shape[:2] if shape[2:] == plane else (storage.size // (plane[0] * plane[1]),)
            grown = self._storages[storage, new] = Storage((*leading, *new), storage.dtype)
        return grown

    def _storage(self, storage: Storage, plane: Shape) -> Storage:
        if self._held.setdefault(storage, plane) != plane:
            raise CannotResize
        return self.storage(storage)
