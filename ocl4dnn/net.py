"""Named blobs, and layers that run in sequence."""

from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from ocl4dnn.blob import Blob, ParamBlob
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.errors import Error
from ocl4dnn.executor.wiring import Graph
from ocl4dnn.layers.python import import_modules
from ocl4dnn.model import TEST, TRAIN, NetSpec, Source, read_net, read_weights
from ocl4dnn.runtime.discovery import DeviceChoice
from ocl4dnn.runtime.drivers import mapping_cpu_runtimes
from ocl4dnn.runtime.internals import cl, whole_package
from ocl4dnn.runtime.memory import Array
from ocl4dnn.runtime.threads import limit_threads

if TYPE_CHECKING:
    from ocl4dnn.executor.executor import Executor


class Net:
    """A network from a prototxt and, optionally, a caffemodel. Weights and phase may come in either order."""

    _keeps_inner_blobs: ClassVar[bool] = True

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
        threads: int | None = None,
        winograd: bool = True,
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
        if threads is not None:
            limit_threads(threads)
        options = Options(precision, optimize, winograd=winograd)
        with mapping_cpu_runtimes():  # which takes longer than reading a model, so the compiler is imported meanwhile
            from ocl4dnn.executor.executor import Executor
            from ocl4dnn.executor.net_blob import NetBlob

            spec = read_net(network_file, phase, level, stages or ())
            if python_layers:
                import_modules(spec.layers)
            graph = self._wire(spec)
            self._executor = Executor(graph, Stream(), options, strict=strict, keeps_inner=self._keeps_inner_blobs)
            self.layers = [node.layer for node in graph.nodes]
            self.blobs: OrderedDict[str, Blob] = OrderedDict((n, NetBlob(n, self._executor)) for n in graph.final)
            self.inputs = [value.name for value in graph.declared]
            self.outputs = list(graph.outputs)
            if weights is not None:
                self._executor.parameters.load(read_weights(weights))
        self._choose_device(device)

    def _wire(self, spec: NetSpec) -> Graph:
        return Graph(spec)

    def _choose_device(self, device: DeviceChoice) -> None:
        """A device that cannot be used is an error here, and not at the first pass."""
        self._executor.stream.choice = device
        self._executor.stream.open()

    def __repr__(self) -> str:
        graph = self._executor.graph
        return f"<Net {graph.name or graph.file!r}: {len(self.layers)} layers from {self.inputs} to {self.outputs}>"

    def __reduce__(self) -> NoReturn:
        raise Error("a net cannot be pickled or copied; make another from its files, in the process that will use it")

    @property
    def params(self) -> "OrderedDict[str, list[ParamBlob]]":
        return self._executor.parameters.by_layer

    @property
    def device(self) -> str:
        """The name of the device that the net runs on."""
        return self._executor.stream.device.name

    @property
    def queue(self) -> cl.CommandQueue:
        whole_package()  # it gives the queue the methods that a caller expects
        return self._executor.stream.queue

    def reshape(self) -> None:
        """Derive every blob's shape from the inputs'. `forward` does so by itself."""
        with self._executor.stream:
            self._executor.reshape()

    def forward(
        self,
        blobs: Iterable[str] | None = None,
        start: str | int | None = None,
        end: str | int | None = None,
        **inputs: Any,
    ) -> dict[str, Array]:
        """Run the layers from `start` to `end`. It returns the blobs' own arrays, which the next pass reuses."""
        executor, graph = self._executor, self._executor.graph
        first = 0 if start is None else graph.position(start)
        last = len(graph.nodes) - 1 if end is None else graph.position(end)
        if first > last:
            raise Error(f"{graph.file}: the start layer {start!r} comes after the end layer {end!r}")
        names = self._with(self.outputs if end is None else [top.name for top in graph.nodes[last].tops], blobs)
        with executor.stream:
            executor.run(inputs, names, first, last)
            return {name: executor.store.data(name) for name in names}

    def forward_on_device(self, blobs: Iterable[str] | None = None, **inputs: Any) -> dict[str, Any]:
        """Like `forward`, but returns pyopencl arrays on `queue`, and does not wait for them."""
        executor, store, names = self._executor, self._executor.store, self._with(self.outputs, blobs)
        with executor.stream:
            executor.run(inputs, names, waits=False)
            return {name: store.memories[name].on_device(store.shapes[name]) for name in names}

    def _with(self, outputs: list[str], blobs: Iterable[str] | None) -> list[str]:
        """The outputs and the further blobs. Other libraries take the inputs where pycaffe takes these names."""
        if blobs is None:
            return outputs
        graph = self._executor.graph
        given: list[Any] = list(blobs) if isinstance(blobs, Iterable) and not isinstance(blobs, str) else [blobs]
        values = blobs.values() if isinstance(blobs, Mapping) else ()
        if any(isinstance(value, np.ndarray) for value in values) or not all(isinstance(name, str) for name in given):
            raise Error(
                f"{graph.file}: the first argument names further blobs to return; "
                f"inputs are given by keyword, as in forward({next(iter(self.inputs), 'data')}=array)"
            )
        return list(dict.fromkeys([*outputs, *map(graph.require_blob, given)]))


def executor_of(net: Net) -> "Executor":
    """The library's own tools reach a net's inside this way, so that a subclass may use any public name."""
    return net._executor
