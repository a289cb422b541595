"""Carries ops, planned or not, over to images of another size, so that a new size needs no lowering and no planning."""

from collections.abc import Mapping
from dataclasses import replace

from ocl4dnn.ops.base import Op
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.lrn import LocalResponse
from ocl4dnn.ops.normalize import Normalize
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.softmax import Softmax
from ocl4dnn.ops.tensor import Shape, Storage, Tensor


class CannotResize(Exception):
    """An op sees an image in another way than as whole planes, or has settings that follow from its size."""


class Resizing:
    """`planes` gives the new height and width for each old one that changes. No old one may have a side of 1."""

    def __init__(self, planes: Mapping[Shape, Shape]) -> None:
        self._planes = planes
        self._storages: dict[Storage, tuple[Shape, Storage]] = {}
        """Each with the plane that it holds, or () if it stays as it is."""

    def op(self, op: Op) -> Op:
        if halves := {name: self.op(value) for name, value in vars(op).items() if isinstance(value, Op)}:
            return replace(op, **halves)  # type: ignore[arg-type]
        tensors = op.inputs + op.outputs
        if not any(tensor.shape[2:] in self._planes for tensor in tensors):
            for tensor in tensors:
                self._storage(tensor.storage, ())
            return op
        resized = op.map_tensors(self.tensor, self.tensor)
        if isinstance(op, Pool) and isinstance(resized, Pool) and not (op.mask or op.is_deep or op.adaptive):
            height, width = resized.source.shape[2:]
            rows, columns = op.rows._replace(size=height), op.columns._replace(size=width)
            if op.is_global and op.window_varies:
                return replace(resized, rows=rows._replace(kernel=height), columns=columns._replace(kernel=width))
            if op.rounding:
                return replace(resized, rows=rows, columns=columns)
        if isinstance(op, Convolution | Pointwise | Softmax | Normalize):
            return resized
        if isinstance(op, LocalResponse) and op.radius < max(op.source.shape):  # a longer one was cut to fit
            return resized
        raise CannotResize

    def tensor(self, tensor: Tensor) -> Tensor:
        plane = tensor.shape[2:]
        if plane not in self._planes:
            self._storage(tensor.storage, ())
            return tensor
        (height, width), (image, channel, down, across) = self._planes[plane], tensor.strides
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
        """What has become of one that the ops so far have used."""
        return self._storages[storage][1]

    def _storage(self, storage: Storage, plane: Shape) -> Storage:
        if storage not in self._storages:
            self._storages[storage] = plane, self._grown(storage, plane) if plane else storage
        seen, result = self._storages[storage]
        if seen != plane:
            raise CannotResize
        return result

    def _grown(self, storage: Storage, plane: Shape) -> Storage:
        shape, new = storage.shape, self._planes[plane]
        if shape[2:] == plane:
            return Storage((*shape[:2], *new), storage.dtype)
        return Storage((storage.size // (plane[0] * plane[1]), *new), storage.dtype)
