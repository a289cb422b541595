"""One layer as `cv2.dnn` shows it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ocl4dnn.dnn.custom import as_matrix
from ocl4dnn.dnn.wiring import NetWithoutOverwrites
from ocl4dnn.engine.arrays import as_floats
from ocl4dnn.executor.wiring import Node, Value
from ocl4dnn.net import executor_of
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import format_shape


class LayerView:
    """What `getLayer` returns. Without a node it is layer 0, which stands for all inputs."""

    def __init__(self, name: str, node: Node | None, net: NetWithoutOverwrites) -> None:
        self.name = name
        self.type = node.layer.type if node else ""
        self._node, self._net = node, net
        self._assigned: list[Array] | None = None

    def outputNameToIndex(self, outputName: str) -> int:
        """Of layer 0, the place of an input, or -1. Programs ask this way whether a net takes `im_info`."""
        names = [] if self._node else self._net.inputs
        return names.index(outputName) if outputName in names else -1

    @property
    def blobs(self) -> tuple[Array, ...]:
        """Copies of the learned blobs. Assign a list of arrays to change them; a bias that is left out is zero."""
        if self._node is None:
            return ()
        layer = self._node.layer
        arrays = self._assigned or [blob.peek() for blob in layer.blobs]
        if not arrays and self._net.stored:
            arrays = [blob.array for blob in self._net.stored.layers.get(layer.name, [])]
        is_dense = self.type == "InnerProduct"
        return tuple(as_matrix(array[None] if is_dense and array.ndim == 1 else array) for array in arrays)

    @blobs.setter
    def blobs(self, arrays: Sequence[Any]) -> None:
        layer = self._net.layers[self._node.position if self._node else 0]
        self._assigned = [np.array(as_floats(array, layer.fail), np.float32) for array in arrays]
        if layer.blobs or executor_of(self._net).parameters.complete or self._node is None:
            self._store_assigned()

    def _store_assigned(self) -> None:
        """Put off until the first forward pass where the prototxt gives an input no shape."""
        arrays, self._assigned = self._assigned, None
        if arrays is None:
            return
        layer = self._net.layers[self._node.position if self._node else 0]
        if 0 < len(arrays) == len(layer.blobs) - 1 and getattr(layer.param, "bias_term", False):
            arrays.append(np.zeros(layer.blobs[-1].shape, np.float32))
        if list(map(_long_axes, arrays)) != list(map(_long_axes, layer.blobs)):
            needed, given = (", ".join(format_shape(item.shape) for item in side) for side in (layer.blobs, arrays))
            layer.fail(f"it needs blobs of [{needed}], but was assigned [{given}]")
        for blob, array in zip(layer.blobs, arrays, strict=True):
            blob.assign(array)

    @property
    def _outputs(self) -> Sequence[Value]:
        """A layer without tops, such as Silence, passes its bottoms on."""
        return (self._node.tops or self._node.bottoms) if self._node else ()

    def _present(self, blob: Array) -> Array:
        """A copy of one of its outputs, in OpenCV's shape."""
        if self.type != "DetectionOutput" or self._node is None:
            return as_matrix(blob)
        rows = blob.reshape(-1, 7)
        rows = rows[rows[:, 1] >= 0]  # SSD marks an empty result with -1, where OpenCV has only its padding
        rows = rows[np.lexsort((-rows[:, 2], rows[:, 0]))]  # each image's best first, not class by class
        room = self._node.layer.param.keep_top_k * self._net.blobs[self._node.bottoms[0].name].num
        padded = np.zeros((1, 1, max(room, len(rows), 1), 7), np.float32)
        padded[0, 0, : len(rows)] = rows
        return padded


def _long_axes(blob: Any) -> list[int]:
    return [size for size in blob.shape if size != 1]
