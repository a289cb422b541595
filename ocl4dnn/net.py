"""Named blobs, and layers that run in sequence."""

import operator
import traceback
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyopencl as cl

from ocl4dnn.blob import Blob, ParamBlob
from ocl4dnn.engine.arrays import as_floats, is_device_array
from ocl4dnn.engine.routine import Timing
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.errors import Error, OutOfMemory
from ocl4dnn.executor.forward import ForwardPass
from ocl4dnn.executor.parameters import Parameters
from ocl4dnn.executor.repeat import Repeat
from ocl4dnn.executor.wiring import Graph, Value
from ocl4dnn.layers.inputs import InputLayer
from ocl4dnn.layers.python import import_modules
from ocl4dnn.model import TEST, TRAIN, NetSpec, Source, quoted, read_net, read_weights, suggestion
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.runtime.discovery import DeviceChoice
from ocl4dnn.runtime.memory import Array
from ocl4dnn.runtime.staging import fill

_MOST_PASSES = 8


class _Last(NamedTuple):
    request: tuple[object, ...]
    names: list[str]
    repeat: Repeat

    def answers(self, request: tuple[object, ...]) -> bool:
        """By identity, since the arguments are not checked yet and could be anything."""
        return len(request) == len(self.request) and all(map(operator.is_, request, self.request))


class Net:
    """A network from a prototxt and, optionally, a caffemodel. Weights and phase may come in either order."""

    def __init__(
        self,
        network_file: Source,
        *weights_and_phase: Source | int | None,
        weights: Source | None = None,
        phase: int = TEST,
        level: int = 0,
        stages: Sequence[str] | None = None,
        device: DeviceChoice = None,
        precision: str = "fp32",
        strict: bool = True,
        optimize: bool = True,
        python_layers: bool = False,
    ) -> None:
        for argument in weights_and_phase:
            if isinstance(argument, int | np.integer):
                phase = int(argument)
            elif weights is None:
                weights = argument
            elif argument is not None:
                raise Error(f"a net takes one weights file and a phase, but also got {argument!r:.80}")
        if phase not in (TRAIN, TEST):
            raise Error(f"the phase must be ocl4dnn.TEST or ocl4dnn.TRAIN, not {phase!r:.80}")
        self._options = Options(precision, optimize)
        spec = read_net(network_file, phase, level, stages or ())
        if python_layers:
            import_modules(spec.layers)
        self._graph = graph = self._wire(spec)
        self._parameters = Parameters(graph.nodes, strict)
        self._passes: OrderedDict[tuple[int, int, frozenset[str]], ForwardPass] = OrderedDict()
        self._last: _Last | None = None
        self.layers = [node.layer for node in graph.nodes]
        self.blobs = OrderedDict((name, Blob((0,), f"blob {quoted(name)}")) for name in graph.final)
        self.inputs = [value.name for value in graph.declared]
        self.outputs = list(graph.outputs)
        self._derive_shapes(graph.declared)
        if weights is not None:
            self._parameters.load(read_weights(weights))
        self._stream = Stream(self._default_device() if device is None else device)
        self._prepare_inputs()

    def __reduce__(self) -> NoReturn:
        raise Error("a net cannot be pickled or copied; make another from its files, in the process that will use it")

    def _wire(self, spec: NetSpec) -> Graph:
        return Graph(spec)

    def _default_device(self) -> DeviceChoice:
        return None

    @property
    def params(self) -> "OrderedDict[str, list[ParamBlob]]":
        return OrderedDict((layer.name, layer.blobs) for layer in self.layers if layer.blobs)

    @property
    def device(self) -> str:
        """The name of the device that the net runs on."""
        return self._stream.device.name

    @property
    def queue(self) -> cl.CommandQueue:
        return self._stream.queue

    def reshape(self) -> None:
        """Derive every blob's shape from the inputs'. `forward` does so by itself."""
        with self._stream.lock:
            shapes = {value: self.blobs[value.name].shape for value in self._graph.declared}
            unknown = {value for value, shape in shapes.items() if shape == (0,) and not self._graph.declared[value]}
            self._derive_shapes({value: shape for value, shape in shapes.items() if value not in unknown})

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | int | None = None,
        end: str | int | None = None,
        **inputs: Any,
    ) -> dict[str, Array]:
        """Run the layers from `start` to `end`. It returns the blobs' own arrays, which the next pass reuses."""
        with self._stream.lock:
            return {name: self.blobs[name].data for name in self._run(inputs, blobs, start, end)}

    def forward_on_device(self, blobs: Iterable[str] | None = None, **inputs: Any) -> dict[str, Any]:
        """Like `forward`, but returns pyopencl arrays on `queue`, and does not wait for them."""
        with self._stream.lock:
            names = self._run(inputs, blobs, to_host=False)
            with self._stream.device.explained():
                return {name: self.blobs[name]._device_array(self._stream) for name in names}

    def _profile(self, **inputs: Any) -> list[Timing]:
        timings: list[Timing] = []
        with self._stream.lock:
            self._run(inputs, timings=timings)
        return timings

    def _run(
        self,
        inputs: Mapping[str, Any],
        blobs: Iterable[str] | None = None,
        start: str | int | None = None,
        end: str | int | None = None,
        *,
        to_host: bool = True,
        timings: list[Timing] | None = None,
    ) -> list[str]:
        is_plain = to_host and timings is None and (blobs is None or type(blobs) is list)
        request = (start, end, *inputs, None, *(blobs or ())) if is_plain else ()
        if self._last and self._last.answers(request) and self._last.repeat.run(inputs):
            return self._last.names
        self._last = None
        first = 0 if start is None else self._position(start)
        last = len(self.layers) - 1 if end is None else self._position(end)
        if first > last:
            raise Error(f"{self._graph.file}: the start layer {start!r} comes after the end layer {end!r}")
        names = self.outputs if end is None else [value.name for value in self._graph.nodes[last].tops]
        if blobs is not None:
            names = list(dict.fromkeys([*names, *self._blob_list(blobs)]))
        try:
            with self._stream.device.explained():
                repeat = self._run_pass(self._pass(first, last, names), inputs, to_host, timings)
        except OutOfMemory as error:
            self._give_back_memory(error)
            raise
        if request and repeat:
            self._last = _Last(request, names, repeat)
        return names

    def _run_pass(
        self, forward: ForwardPass, inputs: Mapping[str, Any], to_host: bool, timings: list[Timing] | None
    ) -> Repeat | None:
        given = {name: self._set_input(name, values, forward.reads(name)) for name, values in inputs.items()}
        if not self._parameters.complete:
            self._require_input_shapes()
        direct = {name: array for name, array in given.items() if array is not None}
        forward.run(direct, to_host=to_host, timings=timings)
        return forward.repeat(direct) if to_host and all(map(forward.reads, inputs)) else None

    def _give_back_memory(self, error: OutOfMemory) -> None:
        """So that a smaller batch finds room, even one that is tried while the error is being handled."""
        for link in filter(None, (error, error.__cause__)):
            traceback.clear_frames(link.__traceback__)
        self._forget_passes()
        self._stream.release()
        for name, blob in self.blobs.items():
            blob._economise(keep_values=name in self.inputs)

    def _forget_passes(self) -> None:
        self._passes.clear()
        self._last = None

    def _pass(self, first: int, last: int, names: list[str]) -> ForwardPass:
        key = first, last, frozenset(names)
        if key not in self._passes:
            for name in names:
                self._blob(name)
            # An input that a layer overwrites in place shows that at once, as in Caffe, since callers hold its array.
            wanted = {*names, *self.inputs}
            nodes = self._graph.nodes[first : last + 1]
            self._passes[key] = ForwardPass(nodes, wanted, self.blobs, self._stream, self._options)
            if len(self._passes) > _MOST_PASSES:
                self._passes.popitem(last=False)
        self._passes.move_to_end(key)
        return self._passes[key]

    def _set_input(self, name: str, values: Any, is_read: bool) -> Any:
        """Fill a blob, or return the array if the pass can take it without that detour."""
        blob = self._blob(name)

        def fail(cause: str) -> NoReturn:
            raise Error(f"{self._graph.file}: blob {quoted(name)}: {cause}")

        if not is_read and name not in self.inputs:
            fail("it is not an input, so its values would be ignored; to begin at a layer that reads it, pass start=")
        on_device = is_device_array(values)
        if not on_device:
            values = as_floats(values, fail).astype(np.float32, copy=False)
            if values.ndim < len(blob.shape) and (1,) * (len(blob.shape) - values.ndim) + values.shape == blob.shape:
                values = values.reshape(blob.shape)  # pycaffe broadcasts, so scripts leave out leading axes of one
        elif values.context != self.queue.context:
            fail("the array belongs to another context; make it on net.queue, or the net with device=its queue")
        elif values.dtype != np.float32 or not values.flags.c_contiguous:
            fail("a device array must be float32 and C-contiguous")
        if values.shape != blob.shape:
            blob.reshape(values.shape)
        # On a GPU the blob's pinned memory is the quicker way, and an array that the caller holds must be filled.
        if is_read and (on_device or (self._stream.device.shares_memory and not blob._has_host_memory)):
            return values
        blob._expect(values.shape, None)
        fill(blob.data, values.get() if on_device else values)
        return None

    def _blob(self, name: str) -> Blob:
        if name not in self.blobs:
            raise Error(f"{self._graph.file}: there is no blob {quoted(str(name))}{suggestion(str(name), self.blobs)}")
        return self.blobs[name]

    def _blob_list(self, blobs: Iterable[str]) -> list[str]:
        """Other libraries take the inputs where pycaffe takes these names."""
        given: list[Any] = list(blobs) if isinstance(blobs, Iterable) and not isinstance(blobs, str) else [blobs]
        values = blobs.values() if isinstance(blobs, Mapping) else ()
        if any(isinstance(value, np.ndarray) for value in values) or not all(isinstance(name, str) for name in given):
            raise Error(
                f"{self._graph.file}: the first argument names further blobs to return; "
                f"inputs are given by keyword, as in forward({next(iter(self.inputs), 'data')}=array)"
            )
        return given

    def _position(self, layer: str | int) -> int:
        names = [item.name for item in self.layers]
        if isinstance(layer, int | np.integer) and 0 <= layer < len(names):
            return int(layer)
        if not isinstance(layer, str) or layer not in names:
            raise Error(f"{self._graph.file}: there is no layer {quoted(str(layer))}{suggestion(str(layer), names)}")
        return names.index(layer)

    def _derive_shapes(self, inputs: Mapping[Value, Shape | None]) -> None:
        shapes = self._graph.shapes(inputs)
        self._parameters.settle(shapes)
        for name, value in {**self._graph.final, **{value.name: value for value in inputs}}.items():
            if value in shapes:
                self.blobs[name].reshape(shapes[value])

    def _require_input_shapes(self) -> None:
        self.reshape()
        for value, shape in self._graph.declared.items():
            if shape is None and self.blobs[value.name].shape == (0,):
                self.layers[value.writer].fail(f"the prototxt gives no shape for {quoted(value.name)}; feed it first")

    def _prepare_inputs(self) -> None:
        for name in (*self.inputs, *self.outputs):
            self.blobs[name]._device = self._stream.device
        for node in self._graph.nodes:
            if isinstance(node.layer, InputLayer):
                for index, value in enumerate(node.tops):
                    blob = self.blobs[value.name]
                    initial = node.layer.initial_values(index, blob.shape)
                    if initial is not None:
                        blob.data[...] = initial
