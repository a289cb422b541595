"""Gives layers their learned values: from a caffemodel, from each other, or from fillers."""

from collections.abc import Mapping, Sequence

from ocl4dnn.blob import ParamBlob
from ocl4dnn.graph.wiring import Node, Value
from ocl4dnn.layers.base import Layer, Param
from ocl4dnn.model import StoredBlob, Weights, fillers, quoted, suggestion
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import Shape, format_shape

_PERMISSIVE = 1


class Parameters:
    """A layer's blobs exist once its bottoms have shapes. That is usually, but not always, when the net is made."""

    def __init__(self, nodes: Sequence[Node], strict: bool) -> None:
        self._strict = strict
        self._waiting = [node for node in nodes if not node.is_input]
        self._ready: list[tuple[Layer, list[Param]]] = []
        self._files: list[Weights] = []
        self._owners: dict[str, ParamBlob] = {}

    @property
    def complete(self) -> bool:
        return not self._waiting

    def settle(self, shapes: Mapping[Value, Shape]) -> None:
        """Serve the layers whose bottoms have shapes for the first time."""
        known = [all(value in shapes for value in node.bottoms) for node in self._waiting]
        fresh = [
            (node.layer, node.layer.params([shapes[value] for value in node.bottoms]))
            for node, is_known in zip(self._waiting, known, strict=True)
            if is_known and node.layer.blobs
        ]
        for layer, params in fresh:
            self._share(layer, params)
        for weights in self._files:
            self._copy(weights, fresh)
        self._ready += fresh
        self._waiting = [node for node, is_known in zip(self._waiting, known, strict=True) if not is_known]
        if self.complete:
            self._files = []

    def load(self, weights: Weights) -> None:
        self._copy(weights, self._ready)
        if not self.complete:
            self._files.append(weights)

    def _share(self, layer: Layer, params: list[Param]) -> None:
        for spec, blob, param in zip(layer.message.param, layer.blobs, params, strict=False):
            owner = self._owners.setdefault(spec.name, blob) if spec.name else blob
            if owner is blob:
                continue
            if owner.count != blob.count or (owner.shape != blob.shape and spec.share_mode != _PERMISSIVE):
                layer.fail(
                    f"its {param.name} of {format_shape(blob.shape)} cannot share the param {quoted(spec.name)}, "
                    f"which is {format_shape(owner.shape)}"
                )
            blob._share(owner)

    def _copy(self, weights: Weights, layers: list[tuple[Layer, list[Param]]]) -> None:
        # Everything is checked first, so that a file that does not fit changes nothing.
        found = [
            (layer, _stored_arrays(layer, params, weights)) for layer, params in layers if layer.name in weights.layers
        ]
        for layer, arrays in found:
            for blob, array in zip(layer.blobs, arrays, strict=True):
                blob._assign(array)
        if self._strict:
            unused = weights.layers.keys() - {layer.name for layer, _ in layers}
            for layer, params in layers:
                if layer.name not in weights.layers:
                    _withhold(layer, params, weights.file, unused)


def _withhold(layer: Layer, params: list[Param], file: str, unused: set[str]) -> None:
    missing = [param.filler is None or not fillers.is_deterministic(param.filler) for param in params]
    for index, (blob, param) in enumerate(zip(layer.blobs, params, strict=True)):
        # Whoever writes a layer's weights by hand, as colorization scripts do, counts on Caffe's bias of zero.
        is_plain_bias = index > 0 and missing[0] and param.name == "bias" and param.filler is None
        if missing[index] and not is_plain_bias:
            blob._withhold(
                f"{layer.where}: {file} holds no {param.name} for this layer{suggestion(layer.name, sorted(unused))}; "
                f"write net.params[{quoted(layer.name)}][{index}].data first, or pass strict=False to use the filler"
            )


def _stored_arrays(layer: Layer, params: list[Param], weights: Weights) -> list[Array]:
    stored = layer.arrange_stored(weights.layers[layer.name], params)
    if len(stored) != len(params):
        needed = ", ".join(param.name for param in params)
        layer.fail(f"it needs {len(params)} blob(s) ({needed}), but {weights.file} holds {len(stored)} for it")
    for blob, param in zip(stored, params, strict=True):
        if not _has_shape(blob, param.shape):
            layer.fail(
                f"it needs {param.name} of {format_shape(param.shape)}, "
                f"but {weights.file} holds {format_shape(blob.array.shape)}"
            )
    return [blob.array for blob in stored]


def _has_shape(blob: StoredBlob, shape: Shape) -> bool:
    """Old files pad a shape with ones, and forks disagree on which side."""
    return [size for size in blob.array.shape if size != 1] == [size for size in shape if size != 1]
