"""Gives layers their learned values: from a caffemodel, from each other, or from fillers."""

from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence

from ocl4dnn.blob import ParamBlob
from ocl4dnn.errors import Error, Hint
from ocl4dnn.executor.wiring import Node, Value
from ocl4dnn.layers.base import Layer, Param
from ocl4dnn.layers.inputs import InputLayer
from ocl4dnn.model import StoredBlob, Weights, blob_to_array, fillers, quoted, suggestion
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import Shape, format_shape

_PERMISSIVE = 1


class Parameters:
    """A layer's blobs exist once its bottoms have shapes. That is usually, but not always, when the net is made."""

    def __init__(self, nodes: Sequence[Node], strict: bool) -> None:
        self._strict = strict
        self._layers = [node.layer for node in nodes]
        self._waiting = [node for node in nodes if not node.is_input]
        self._ready: list[tuple[Layer, list[Param]]] = []
        self._files: list[Weights] = []
        self._owners: dict[str, ParamBlob] = {}
        self.by_layer: OrderedDict[str, list[ParamBlob]] = OrderedDict()
        self.complete = False
        """Whether every layer has its blobs."""

    def settle(self, shapes: Mapping[Value, Shape]) -> None:
        """Serve the layers whose bottoms have shapes for the first time."""
        if self.complete:
            return
        known = [all(value in shapes for value in node.bottoms) for node in self._waiting]
        fresh = [
            (node.layer, node.layer.params([shapes[value] for value in node.bottoms]))
            for node, is_known in zip(self._waiting, known, strict=True)
            if is_known and node.layer.blobs
        ]
        waiting = [node for node, is_known in zip(self._waiting, known, strict=True) if not is_known]
        for weights in self._files:
            self._refuse_idle_blobs(weights, waiting)
        for layer, params in fresh:
            _take_inline(layer, params)
            self._share(layer, params)
        for weights in self._files:
            self._copy(weights, fresh)
        self._ready += fresh
        self._waiting, self.complete = waiting, not waiting
        self.by_layer = OrderedDict((layer.name, layer.blobs) for layer in self._layers if layer.blobs)
        if self.complete:
            self._files = []

    def load(self, weights: Weights) -> None:
        self._refuse_idle_blobs(weights, self._waiting)
        self._copy(weights, self._ready)
        if not self.complete:
            self._files.append(weights)

    def _refuse_idle_blobs(self, weights: Weights, waiting: Sequence[Node]) -> None:
        """Blobs for a layer that learns nothing show that the net is another, as with ReLU in place of PReLU."""
        takers = {layer.name for layer in self._layers if layer.blobs} | {node.layer.name for node in waiting}
        idle = weights.layers.keys() - takers if self._strict else ()
        for layer in self._layers:
            # An input may stand where a net was cut, and code on the host may read the file by itself.
            if layer.name in idle and not isinstance(layer, InputLayer) and not layer.ends_on_host:
                raise Error(
                    f"{layer.where}: it takes no weights, "
                    f"but {weights.file} holds {len(weights.layers[layer.name])} blob(s) for it",
                    hint=Hint("check its type, or pass strict=False to ignore them", "check its type"),
                )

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
            blob.share(owner)

    def _copy(self, weights: Weights, layers: list[tuple[Layer, list[Param]]]) -> None:
        # Everything is checked first, so that a file that does not fit changes nothing.
        stored = self._match(weights)
        found = [
            (layer, _arrays(layer, params, stored[layer], weights.file)) for layer, params in layers if layer in stored
        ]
        for layer, arrays in found:
            _assign(layer, arrays)
        if self._strict:
            unused = weights.layers.keys() - {layer.name for layer, _ in layers}
            for layer, params in layers:
                if layer not in stored:
                    _withhold(layer, params, weights.file, unused)

    def _match(self, weights: Weights) -> dict[Layer, list[StoredBlob]]:
        """Layers of one name take the file's in order. A single one takes the last, as in Caffe."""
        by_name: defaultdict[str, list[Layer]] = defaultdict(list)
        for layer in self._layers:
            if layer.blobs and layer.name in weights.layers:
                by_name[layer.name].append(layer)
        matches: dict[Layer, list[StoredBlob]] = {}
        for name, layers in by_name.items():
            namesakes = weights.namesakes.get(name) if len(layers) > 1 else None
            matches.update(zip(layers, namesakes or [weights.layers[name]], strict=False))
        return matches


def _assign(layer: Layer, arrays: list[Array]) -> None:
    for blob, array in zip(layer.blobs, arrays, strict=True):
        blob.assign(array)


def _take_inline(layer: Layer, params: list[Param]) -> None:
    """`blobs { }` in the prototxt take the place of the fillers."""
    try:
        stored = [StoredBlob(blob_to_array(blob), legacy=False) for blob in layer.message.blobs]
    except Error as error:
        layer.fail(str(error))
    if stored:
        _assign(layer, _arrays(layer, params, stored, "the prototxt"))


def _withhold(layer: Layer, params: list[Param], file: str, unused: set[str]) -> None:
    missing = [param.filler is None or not fillers.is_deterministic(param.filler) for param in params]
    for index, (blob, param) in enumerate(zip(layer.blobs, params, strict=True)):
        # Whoever writes a layer's weights by hand, as colorization scripts do, counts on Caffe's bias of zero.
        is_plain_bias = index > 0 and missing[0] and param.name == "bias" and param.filler is None
        if missing[index] and not is_plain_bias:
            cause = f"{file} holds no {param.name} for this layer{suggestion(layer.name, sorted(unused))}"
            way = f"write net.params[{quoted(layer.name)}][{index}].data first, or pass strict=False to use the filler"
            blob.withhold(Error(f"{layer.where}: {cause}", hint=Hint(way)))


def _arrays(layer: Layer, params: list[Param], stored: Sequence[StoredBlob], file: str) -> list[Array]:
    stored = layer.arrange_stored(stored, params)
    if len(stored) != len(params):
        needed = ", ".join(param.name for param in params)
        layer.fail(f"it needs {len(params)} blob(s) ({needed}), but {file} holds {len(stored)} for it")
    for blob, param in zip(stored, params, strict=True):
        if not _has_shape(blob, param.shape):
            held = format_shape(blob.array.shape)
            layer.fail(f"it needs {param.name} of {format_shape(param.shape)}, but {file} holds {held}")
    return [blob.array for blob in stored]


def _has_shape(blob: StoredBlob, shape: Shape) -> bool:
    """Old files pad a shape with ones, and forks disagree on which side."""
    if blob.array.ndim == len(shape):
        return blob.array.shape == shape
    return _unpadded(blob.array.shape) == _unpadded(shape)


def _unpadded(shape: Shape) -> Shape:
    """Ones between other sizes stay: a 1x7 kernel is not a 7x1 one."""
    places = [axis for axis, size in enumerate(shape) if size != 1]
    return shape[places[0] : places[-1] + 1] if places else ()
