"""A net with the methods of `cv2.dnn.Net`."""

import time
from collections import Counter
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from ocl4dnn.dnn.blobs import normalise
from ocl4dnn.dnn.constants import HALF_TARGETS
from ocl4dnn.dnn.inputs import Inputs
from ocl4dnn.dnn.layer import LayerView
from ocl4dnn.dnn.wiring import NetWithoutOverwrites
from ocl4dnn.engine.arrays import as_floats
from ocl4dnn.errors import Error
from ocl4dnn.model import Source, quoted, suggestion
from ocl4dnn.net import executor_of
from ocl4dnn.ops.constant import Array


class Net:
    """Made by `readNetFromCaffe`. Names are those of layers, not of blobs. Ids count from 1, without the inputs."""

    def __init__(self, prototxt: Source, caffeModel: Source | None = None, **options: Any) -> None:
        self._net = net = NetWithoutOverwrites(prototxt, caffeModel, **options)
        self._executor = executor = executor_of(net)
        self._precision = executor.options.precision
        self._nodes = [node for node in executor.graph.nodes if not node.is_input]
        self._layers = [LayerView("_input", None, net)]
        seen: Counter[str] = Counter()
        for node in self._nodes:
            # OpenCV's importer calls a convolution by its top.
            name = node.layer.message.top[0] if node.layer.type == "Convolution" else node.layer.name
            self._layers.append(LayerView(f"{name}_{seen[name]}" if seen[name] else name, node, net))
            seen[name] += 1
        self._ids = {node.layer.name: index for index, node in enumerate(self._nodes, 1)}
        self._ids.update((layer.name, index) for index, layer in enumerate(self._layers))
        self._unset = {top.name for node in executor.graph.nodes if node.layer.type == "Input" for top in node.tops}
        self._inputs = Inputs(executor)
        self._last_request: tuple[list[str], int] | None = None
        self._last_nanoseconds = 0
        self._shares: dict[int, Array] = {}

    def empty(self) -> bool:
        return not self._nodes

    def setInput(self, blob: Any, name: str = "", scalefactor: float | None = 1.0, mean: Any = None) -> None:
        """Copy `(blob - mean) * scalefactor` into an input, by default the first. It stays until it is set again."""
        inputs = self._net.inputs
        name = name or next(iter(inputs), "")
        if name not in inputs:
            self._fail(f"there is no input {quoted(str(name))}; the inputs are {', '.join(map(quoted, inputs))}")
        values = as_floats(blob, self._fail)
        if mean is not None or scalefactor != 1:
            values = np.array(values, np.float32)
            normalise(values, scalefactor, mean)
        with self._executor.stream:
            self._inputs.set(name, values)
            self._unset.discard(name)

    def forward(self, outputName: str | Sequence[str] | None = None, *, outBlobNames: Any = None) -> Any:
        """The first output of the named layer, by default the last, or a tuple for a list of names."""
        names = outputName if outBlobNames is None else outBlobNames
        if names is None or isinstance(names, str):
            return self._run([names or self._layers[-1].name], tops=1)[0][0]
        if not isinstance(names, Sequence | np.ndarray):
            self._fail(f"forward takes a layer's name or a list of names, not {names!r:.80}")
        return tuple(outputs[0] for outputs in self._run(list(names) or [self._layers[-1].name], tops=1))

    def forwardAndRetrieve(self, outBlobNames: Sequence[str]) -> tuple[tuple[Array, ...], ...]:
        """All outputs of each named layer."""
        return tuple(self._run(list(outBlobNames), tops=None))

    def _run(self, names: list[str], tops: int | None) -> list[tuple[Array, ...]]:
        ids = [self._output_id(name) for name in names]
        layers = [self._layers[index] for index in ids]
        blobs = [[value.name for value in layer._outputs[:tops]] for layer in layers]
        request = [name for own in blobs for name in own], self._nodes[max(ids, default=1) - 1].position
        with self._executor.stream:
            self._inputs.restore(tuple(ids))
            self._prepare(max(ids, default=1))
            start = time.perf_counter_ns()
            self._executor.run({}, request[0], last=request[1])
            results = [
                tuple(layer._present(self._net.blobs[name].data) for name in own)
                for layer, own in zip(layers, blobs, strict=True)
            ]
            self._last_request, self._last_nanoseconds = request, time.perf_counter_ns() - start
        return results

    def _output_id(self, name: str) -> int:
        """A name that no layer has may be a blob's, which then means the last layer that writes it."""
        if name not in self._ids:
            for index in reversed(range(len(self._nodes))):
                if self._nodes[index].layer.message.top[:1] == [name]:
                    return index + 1
        index = self._id(name)
        if not self._layers[index]._outputs:
            self._fail(f"the layer {quoted(name)} has no output")
        return index

    def _prepare(self, layer_count: int) -> None:
        if self._unset:
            for value in (value for node in self._nodes[:layer_count] for value in node.bottoms):
                if value.name in self._unset:
                    self._fail(f"the input {quoted(value.name)} is not set; call setInput(blob, {quoted(value.name)})")
        if not self._executor.parameters.complete:
            self._executor.require_shapes()
            for layer in self._layers:
                layer._store_assigned()

    def getLayerNames(self) -> tuple[str, ...]:
        return tuple(layer.name for layer in self._layers[1:])

    def getLayerId(self, layer: str) -> int:
        """-1 if there is no such layer."""
        return self._ids.get(layer, -1)

    def getLayer(self, layerId: int | str | None = None, *, layerName: str | None = None) -> LayerView:
        return self._layers[self._id(layerName if layerId is None else layerId)]

    def getLayerTypes(self) -> tuple[str, ...]:
        return tuple(sorted({layer.type or "__NetInputLayer__" for layer in self._layers}))

    def getLayersCount(self, layerType: str) -> int:
        return sum((layer.type or "__NetInputLayer__") == layerType for layer in self._layers)

    def getParam(self, layer: int | str, numParam: int = 0) -> Array:
        return self._blobs_with(layer, numParam)[numParam]

    def setParam(self, layer: int | str, numParam: int, blob: Array) -> None:
        blobs = self._blobs_with(layer, numParam)
        blobs[numParam] = blob
        self.getLayer(layer).blobs = blobs

    def getUnconnectedOutLayers(self) -> Array:
        """The ids of the layers that no other layer reads."""
        read = {value.writer for node in self._nodes for value in node.bottoms}
        return np.array([index for index, node in enumerate(self._nodes, 1) if node.position not in read], np.int32)

    def getUnconnectedOutLayersNames(self) -> tuple[str, ...]:
        return tuple(self._layers[index].name for index in self.getUnconnectedOutLayers())

    def setPreferableBackend(self, backendId: int) -> None:
        """Has no effect: every backend is OpenCL here."""

    def setPreferableTarget(self, targetId: int) -> None:
        """An FP16 target sets `precision="fp16"`. The device stays the one that the net was read for."""
        self._set_options(precision="fp16" if targetId in HALF_TARGETS else self._precision)

    def enableFusion(self, fusion: bool) -> None:
        self._set_options(optimize=bool(fusion))

    def enableWinograd(self, useWinograd: bool) -> None:
        self._set_options(winograd=bool(useWinograd))

    def getPerfProfile(self) -> tuple[int, Array]:
        """The nanoseconds (OpenCV's ticks) of the last forward pass, and each layer's share of them.

        The shares come from one extra pass, made at the first call. Layers fused into another have none.
        """
        with self._executor.stream:
            if self._last_request is None:
                return 0, np.zeros(len(self._nodes))
            blobs, end = self._last_request
            if end not in self._shares:
                with self._executor.stream.profiled() as timings:
                    self._executor.run({}, blobs, last=end)
                seconds = np.zeros(len(self._net.layers))
                for timing in timings:
                    seconds[min((origin.position for origin in timing.bound.op.origins), default=end)] += timing.seconds
                seconds = seconds[[node.position for node in self._nodes]]
                self._shares[end] = seconds / (seconds.sum() or 1)
            return self._last_nanoseconds, self._shares[end] * self._last_nanoseconds

    def _set_options(self, **changes: Any) -> None:
        before = self._executor.options
        self._executor.configure(**changes)
        if self._executor.options != before:
            self._shares = {}

    def _blobs_with(self, layer: int | str, index: int) -> list[Array]:
        view = self.getLayer(layer)
        blobs = list(view.blobs)
        if not 0 <= index < len(blobs):
            self._fail(f"the layer {quoted(view.name)} has {len(blobs)} blob(s), so no number {index}")
        return blobs

    def _id(self, layer: Any) -> int:
        if isinstance(layer, int | np.integer) and 0 <= layer < len(self._layers):
            return int(layer)
        if not isinstance(layer, str) or layer not in self._ids:
            self._fail(f"there is no layer {quoted(str(layer))}{suggestion(str(layer), self._ids)}")
        return self._ids[layer]

    def _fail(self, cause: str) -> NoReturn:
        raise Error(f"{self._executor.graph.file}: {cause}")
