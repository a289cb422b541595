"""Runs one layer alone, on NumPy arrays or on pyopencl arrays."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Protocol

import numpy as np
import pyopencl as cl

from ocl4dnn.engine.arrays import DeviceArrays, HostArrays, View, is_device_array
from ocl4dnn.engine.routine import Routine
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.runtime.discovery import DeviceChoice

_MOST_PREPARED = 64


class Callee(Protocol):
    """What is needed of a layer."""

    @property
    def ends_on_host(self) -> bool: ...
    @property
    def takes_half(self) -> bool: ...
    @property
    def blobs(self) -> Sequence[Any]: ...
    def top_shapes(self, bottom: Sequence[Shape]) -> list[Shape]: ...
    def top_dtypes(self, bottom: Sequence[str]) -> list[str]: ...
    def ops(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]: ...
    def fail(self, cause: str) -> NoReturn: ...


@dataclass(frozen=True)
class Prepared:
    stream: Stream
    routine: Routine


class Caller:
    """The routines that one layer has been called with, by the form of their arrays."""

    def __init__(self, device: DeviceChoice, candidate: str | None) -> None:
        self._device = device
        self._options = Options(candidate=candidate)
        self._streams: dict[cl.CommandQueue | None, Stream] = {}
        self._prepared: OrderedDict[Hashable, Prepared] = OrderedDict()
        self._lock = threading.RLock()
        self.last: Routine | None = None

    def call(self, layer: Callee, bottom: Sequence[Any], out: Any) -> Any:
        given = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
        queue = next((array.queue for array in (*bottom, *given) if is_device_array(array)), None)
        with self._lock:
            stream = self._stream(queue)
            arrays = DeviceArrays(stream, layer.fail) if queue else HostArrays(stream, layer.fail)
            with stream.device.explained():
                results = self._run(layer, stream, arrays, bottom, given)
        return results[0] if len(results) == 1 else tuple(results)

    def _stream(self, queue: cl.CommandQueue | None) -> Stream:
        if queue not in self._streams:
            if len(self._streams) == _MOST_PREPARED:
                self._streams.clear()
            self._streams[queue] = Stream(queue or self._device)
        return self._streams[queue]

    def _run(
        self, layer: Callee, stream: Stream, arrays: DeviceArrays | HostArrays, bottom: Sequence[Any], given: list[Any]
    ) -> list[Any]:
        sources = [arrays.source(array) for array in bottom]
        shapes = layer.top_shapes([view.shape for view in sources])
        dtypes = layer.top_dtypes([view.dtype for view in sources])
        if given and not layer.ends_on_host:
            _require_fit(layer, given, shapes, dtypes)
        results = [] if layer.ends_on_host else given or list(map(arrays.empty, shapes, dtypes))
        targets = [arrays.target(array) for array in results]
        key = (stream, tuple(sources), tuple(targets), tuple(blob._constant() for blob in layer.blobs))
        if key not in self._prepared:
            routine = _compile(layer, sources, targets, shapes, stream, self._options)
            self._prepared[key] = Prepared(stream, routine)
            if len(self._prepared) > _MOST_PREPARED:
                self._prepared.popitem(last=False)
        self.last = routine = self._prepared[key].routine
        arrays.complete(routine.launch(stream, arrays.buffers))
        made = routine.finish(stream) if routine.needs_host else []
        if not layer.ends_on_host:
            return results
        if given:
            _require_fit(layer, given, [array.shape for array in made], dtypes)
        made = [np.asarray(array, dtype) for array, dtype in zip(made, dtypes, strict=True)]
        return [arrays.deliver(array, given[index] if given else None) for index, array in enumerate(made)]


def _require_fit(layer: Callee, given: Sequence[Any], shapes: Sequence[Shape], dtypes: Sequence[str]) -> None:
    if len(given) != len(shapes):
        layer.fail(f"out needs {len(shapes)} array(s), one for each top, not {len(given)}")
    for array, shape, dtype in zip(given, shapes, dtypes, strict=True):
        if getattr(array, "shape", None) != shape or array.dtype != dtype:
            found = f"{array.dtype} of {format_shape(array.shape)}" if hasattr(array, "shape") else type(array).__name__
            layer.fail(f"out must be {dtype} of {format_shape(shape)}, not {found}")


def _compile(
    layer: Callee, sources: list[View], targets: list[View], shapes: list[Shape], stream: Stream, options: Options
) -> Routine:
    def inner(view: View) -> Tensor:
        return Tensor.new(view.shape, "float32" if view.dtype == "float16" and not layer.takes_half else view.dtype)

    reads, writes = ([view.tensor() for view in views] for views in (sources, targets))
    bottom = list(map(inner, sources))
    top = list(map(Tensor.new, shapes) if layer.ends_on_host else map(inner, targets))
    ops = [*map(Pointwise, reads, bottom), *layer.ops(bottom, top), *map(Pointwise, top, writes)]
    return Routine(ops, [tensor.storage for tensor in (*reads, *writes)], stream.device, options)
