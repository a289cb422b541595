"""Layers written for `cv2.dnn_registerLayer`, which run on the host."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.model import Message, Weights, schema
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.host import Host
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape

_registered: dict[str, list[Any]] = {}


def registerLayer(layer_type: str, layer_class: Any) -> None:
    """Nets read from now on run this type, built in or not, through `layer_class(params, blobs)`.

    The instance has `getMemoryShapes(input_shapes)` and `forward(inputs)`, which both return a list.
    """
    if not callable(layer_class):
        raise Error(f"registerLayer takes the name of a type and a class, not {layer_class!r:.80}")
    _registered.setdefault(layer_type, []).append(layer_class)


def unregisterLayer(layer_type: str) -> None:
    """Undoes the last `registerLayer` of this type."""
    if _registered.get(layer_type):
        _registered[layer_type].pop()


def custom_classes(weights: Weights | None) -> dict[str, type[Layer]]:
    """A layer class for each registered type, for one net."""
    return {
        name: type(name, (_Custom,), {"factory": staticmethod(stack[-1]), "stored": weights})
        for name, stack in _registered.items()
        if stack
    }


def as_matrix(array: Array) -> Array:
    """A copy with at least two axes, as OpenCV 4's arrays have."""
    return np.array(array.reshape(-1, 1) if array.ndim < 2 else array)


class _Custom(Layer):
    bottoms = tops = Count()
    ends_on_host = True
    factory: ClassVar[Any]
    stored: ClassVar[Weights | None]

    def setup(self) -> None:
        blobs = self.stored.layers.get(self.name, []) if self.stored else []
        with _explained(f"{self.where}: its constructor"):
            self._instance = self.factory(_params(self.message), tuple(as_matrix(blob.array) for blob in blobs))

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        with _explained(f"{self.where}: getMemoryShapes"):
            shapes = [tuple(map(int, shape)) for shape in self._instance.getMemoryShapes(list(bottom))]
        if len(shapes) < len(self.message.top):
            self.fail(f"getMemoryShapes gave {len(shapes)} shape(s) for {len(self.message.top)} top(s)")
        return shapes

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        def forward(*arrays: Array) -> list[Array]:
            with _explained("forward"):
                # Layers keep sizes from this call, and the net may have planned for other shapes since.
                self._instance.getMemoryShapes([array.shape for array in arrays])
                results = [np.asarray(result, np.float32) for result in self._instance.forward(arrays)][: len(top)]
            if [result.size for result in results] != [tensor.size for tensor in top]:
                made, promised = (", ".join(format_shape(item.shape) for item in side) for side in (results, top))
                raise Error(f"forward returned [{made}], but getMemoryShapes promised [{promised}]")
            return [result.reshape(tensor.shape) for result, tensor in zip(results, top, strict=True)]

        return [Host(tuple(bottom), forward)]


@contextlib.contextmanager
def _explained(what: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise Error(f"{what} raised {type(error).__name__}: {error}") from error


def _params(message: Message, inside: bool = False) -> dict[str, Any]:
    """The fields that are set in any `*_param` message, in one flat dictionary."""
    params: dict[str, Any] = {}
    for field, value in message.ListFields():
        values = list(value) if schema.is_repeated(field) else [value]
        if field.message_type and (inside or field.name.endswith("_param")):
            params.update(_params(values[0], inside=True))
        elif inside:
            if field.enum_type:
                values = [field.enum_type.values_by_number[number].name for number in values]
            params[field.name] = values[0] if len(values) == 1 else tuple(values)
    return params
