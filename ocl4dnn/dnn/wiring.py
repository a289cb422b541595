"""The core net, wired as OpenCV sees a model: every layer's output can be asked for, and no input is overwritten."""

from dataclasses import replace
from typing import Any

from ocl4dnn import net as core
from ocl4dnn.dnn.custom import custom_classes
from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Graph
from ocl4dnn.model import LayerSpec, NetSpec, Source, Weights, read_weights
from ocl4dnn.runtime.discovery import DeviceChoice


class NetWithoutOverwrites(core.Net):
    _keeps_inner_blobs = False
    stored: Weights | None
    """The caffemodel, kept only while some input has no shape and so some layer no blobs."""

    def __init__(self, prototxt: Source, weights: Source | None, **options: Any) -> None:
        self._weights = weights
        self.stored, self._sized = None, True
        try:
            self._load(prototxt, options)
        except Error:
            # OpenCV never looks at the declared sizes, so published files have placeholders and stale ones.
            self._sized = False
            self._load(prototxt, options)
        self._weights = None
        if self._executor.parameters.complete:
            self.stored = None

    def _load(self, prototxt: Source, options: dict[str, Any]) -> None:
        super().__init__(prototxt, **options)
        if self.stored:
            self._executor.parameters.load(self.stored)

    def _choose_device(self, device: DeviceChoice) -> None:
        """The default device waits for the first pass, so that a program can load a net and then fork its workers."""
        if device is not None:
            super()._choose_device(device)

    def _wire(self, spec: NetSpec) -> Graph:
        if self._weights is not None and not self.stored:
            self.stored = read_weights(self._weights)
        return Graph(replace(spec, layers=_with_own_tops(spec.layers)), custom_classes(self.stored), sized=self._sized)


def _with_own_tops(layers: list[LayerSpec]) -> list[LayerSpec]:
    """The layers with a fresh name for each top that was written in place."""
    taken = {name for layer in layers for name in (*layer.bottoms, *layer.tops)}
    latest: dict[str, str] = {}
    renamed = []
    for position, layer in enumerate(layers):
        bottoms = tuple(latest.get(name, name) for name in layer.bottoms)
        tops = list(layer.tops)
        for index, (bottom, top) in enumerate(zip(layer.bottoms, layer.tops, strict=False)):
            if bottom == top:
                while tops[index] in taken:
                    tops[index] += f"#{position}"
                taken.add(tops[index])
                latest[top] = tops[index]
        renamed.append(replace(layer, bottoms=bottoms, tops=tuple(tops)))
    return renamed
