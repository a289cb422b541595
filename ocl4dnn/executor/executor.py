"""Runs ranges of a net's layers: feeds the inputs, launches each segment, and recovers from a lack of memory."""

import functools
import traceback
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from ocl4dnn.blob import require_storable
from ocl4dnn.engine.arrays import as_dense, as_real, is_device_array
from ocl4dnn.engine.selection import BoundOp
from ocl4dnn.engine.stream import Options, Stream, Timing
from ocl4dnn.errors import Error, OutOfMemory
from ocl4dnn.executor.blobs import BlobMemory, BlobStore
from ocl4dnn.executor.parameters import Parameters
from ocl4dnn.executor.recompute import refuse
from ocl4dnn.executor.segment import Segment, cut
from ocl4dnn.executor.wiring import Graph, Value
from ocl4dnn.layers.inputs import InputLayer
from ocl4dnn.model import quoted
from ocl4dnn.ops.tensor import Shape, Storage
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.memory import Array, Buffer

if TYPE_CHECKING:
    from ocl4dnn.executor.backward import Backward

_MOST_RANGES = 8


class Executor:
    """Whoever calls it holds its stream, except while the net is being made."""

    def __init__(self, graph: Graph, stream: Stream, options: Options, *, strict: bool, keeps_inner: bool) -> None:
        """Without `keeps_inner`, only the blobs that a pass was asked for can be read after it."""
        self.graph, self.stream, self.options = graph, stream, options
        self.parameters = Parameters(graph.nodes, strict)
        self.inputs = {value.name for value in graph.declared}
        self.store = BlobStore(graph, stream)
        self.last_pass: Sequence[Segment] = ()
        self.feed: Iterator[Mapping[str, Array]] | None = None
        """It gives further inputs to each pass that starts at the first layer."""
        self._keeps_inner = keeps_inner
        self._ranges: OrderedDict[tuple[object, ...], tuple[list[Segment], set[BlobMemory]]] = OrderedDict()
        self._derive_shapes(graph.declared)
        for value in graph.declared:
            self._prepare_input(value)

    def _prepare_input(self, value: Value) -> None:
        node, shape = self.graph.nodes[value.writer], self.store.shapes[value.name]
        assert isinstance(node.layer, InputLayer)
        if (initial := node.layer.initial_values(node.tops.index(value), shape)) is not None:
            values = as_dense(np.broadcast_to(initial, shape))
            self.store.memories[value.name].pending = functools.partial(BlobMemory.set, values=values)

    @functools.cached_property
    def backward(self) -> "Backward":
        from ocl4dnn.executor.backward import Backward  # a net that only goes forward never imports it

        return Backward(self)

    def configure(self, **changes: Any) -> None:
        """Change some of the options for later passes."""
        if (options := replace(self.options, **changes)) != self.options:  # some programs do so before every frame
            self.options, self._ranges = options, OrderedDict()

    def reshape(self) -> None:
        """Derive every blob's shape from those of the inputs that have one."""
        shapes = {value: self.store.shapes[value.name] for value in self.graph.declared}
        with self.store.blaming_inputs():
            self._derive_shapes({value: shape for value, shape in shapes.items() if self._has_shape(value)})

    def require_shapes(self) -> None:
        """Make sure that every layer knows its bottoms, and so has its weights."""
        if not self.parameters.complete:
            self.reshape()
            for value in self.graph.declared:
                if not self._has_shape(value):
                    cause = f"the prototxt gives no shape for {quoted(value.name)}; feed it first"
                    self.graph.nodes[value.writer].layer.fail(cause)

    def _has_shape(self, value: Value) -> bool:
        return self.graph.declared[value] is not None or self.store.shapes[value.name] != (0,)

    def _derive_shapes(self, inputs: Mapping[Value, Shape | None]) -> None:
        shapes, was_complete = self.graph.shapes(inputs), self.parameters.complete
        self.parameters.settle(shapes)
        values = {**self.graph.final, **{value.name: value for value in inputs}}
        self.store.shapes.update((name, shapes[value]) for name, value in values.items() if value in shapes)
        if self.parameters.complete and not was_complete:
            self.graph.share_memory(shapes)
            self.store.memories.update({name: self.store.memories[home] for name, home in self.graph.homes.items()})

    def profile(self, inputs: Mapping[str, Any] | None = None) -> list[Timing]:
        """The device time of each op in one whole pass."""
        with self.stream.profiled() as timings:
            self.run(inputs or {}, self.graph.outputs)
        return timings

    def last_ops(self) -> list[BoundOp]:
        """The ops that the last pass launched."""
        return [bound for segment in self.last_pass for bound in segment.compiled.bound]

    def last_sources(self) -> dict[Storage, Buffer]:
        """The buffer of each storage that a segment of the last pass read from outside."""
        return {
            tensor.storage: buffer
            for segment in self.last_pass
            for tensor, buffer in zip(segment.plan.sources.values(), segment.recompute.sources, strict=False)
        }

    def release_inputs(self) -> None:
        """A whole pass is about to follow, so the last one's inner blobs no longer need the inputs as they were."""
        for segment in self.last_pass:
            segment.forget_last_pass()

    def set_input(self, name: str, values: Any) -> None:
        self._write(name, self._checked(name, values))
        self.stream.await_arrival()

    def run(
        self, inputs: Mapping[str, Any], names: Sequence[str], first: int = 0, last: int = -1, waits: bool = True
    ) -> None:
        """Run the layers from `first` to `last`, and store the named blobs. Only `waits` fetches them."""
        if self.feed and first == 0:
            inputs = {**next(self.feed), **inputs}
        try:
            self._run(inputs, names, first, last if last >= 0 else len(self.graph.nodes) - 1, waits)
        except (OutOfMemory, cl.Error, MemoryError) as error:
            explained = error if isinstance(error, Error) else self.stream.device.explain(error)
            if isinstance(explained, OutOfMemory):
                self._give_back_memory(error)
            raise

    def _run(self, inputs: Mapping[str, Any], names: Sequence[str], first: int, last: int, waits: bool) -> None:
        store, stream = self.store, self.stream
        arrays = {}
        for name in inputs:
            arrays[name] = self._checked(name, inputs[name])
        if not self.parameters.complete:
            store.shapes.update((name, array.shape) for name, array in arrays.items())
            self.require_shapes()
        segments, sources = self._range(names, first, last)
        for name in arrays:
            if name not in self.inputs and store.memories[name] not in sources:
                self._fail(name, _NOT_READ)
        for memory in sources:  # while the last pass can still compute them
            if memory.pending and memory.name not in arrays:
                memory.pending(memory)
        for segment in segments:
            segment.forget_last_pass()
        self.last_pass = segments
        try:
            for name, array in arrays.items():
                self._write(name, array)
            held, watched = store.watch.begin_pass()
            waits = waits or bool(held)  # the caller may look at any time
            for segment in segments:
                segment.run(watched, waits)
            stream.await_arrival()
            if waits:
                for memory in watched.union(map(store.memories.__getitem__, names)):
                    memory.start_download()
                if stream.transfers or not (segments and segments[-1].compiled.needs_host):
                    stream.wait()
            else:
                stream.transfers.clear()
                stream.is_busy = stream.device.shares_memory
        except BaseException:
            stream.wait()
            for node in self.graph.nodes[first : last + 1]:
                node.states.forget()  # they may be half written
            raise

    def _range(self, names: Sequence[str], first: int, last: int) -> tuple[list[Segment], set[BlobMemory]]:
        """The segments of a range of layers, and the memories that it reads before it has written them."""
        key, ranges = (first, last, *names), self._ranges
        if key in ranges:
            ranges.move_to_end(key)
            return ranges[key]
        wanted = {self.store.memories[name] for name in names}
        segments = cut(self.graph.nodes[first : last + 1], wanted, self.store, self.options, self._keeps_inner)
        sources: set[BlobMemory] = set()
        for segment in reversed(segments):
            sources = segment.sources | (sources - segment.written.keys())
        ranges[key] = segments, sources
        if len(ranges) > _MOST_RANGES:
            ranges.popitem(last=False)
        return segments, sources

    def _checked(self, name: str, values: Any) -> Any:
        """The values as an array of real numbers on the host, or a dense float32 one on the device."""
        shape = self.store.shapes[self.graph.require_blob(name)]
        if type(values) is np.ndarray and values.shape == shape and values.dtype.kind == "f":
            return values
        if is_device_array(values):
            if values.context != self.stream.queue.context:
                self._fail(name, _OTHER_CONTEXT)
            if values.dtype != np.float32 or not values.flags.c_contiguous:
                self._fail(name, "a device array must be float32 and C-contiguous")
        else:
            values = as_real(values, functools.partial(self._fail, name))
            if values.ndim < len(shape) and (1,) * (len(shape) - values.ndim) + values.shape == shape:
                values = values.reshape(shape)  # pycaffe broadcasts, so scripts leave out leading axes of one
        if values.shape != shape:
            require_storable(values.shape, f"blob {quoted(name)}")
        return values

    def _write(self, name: str, array: Array | Any) -> None:
        memory = self.store.memories[name]
        if isinstance(array, np.ndarray):
            self.store.shapes[name] = array.shape
            memory.start_setting(array)
            return
        self.store.shapes[name] = tuple(map(int, array.shape))
        source, buffer = array.base_data, memory.to_write(array.nbytes)
        if array.size and (source is not buffer or array.offset):
            is_pointer = not isinstance(source, cl.MemoryObjectHolder)
            source = source.as_buffer(array.context) if is_pointer else source
            where = {"src_offset": array.offset, "byte_count": array.nbytes, "wait_for": array.events}
            copy = cl.enqueue_copy(self.stream.queue, buffer, source, **where)
            if is_pointer:
                copy.wait()  # no driver keeps shared virtual memory alive for a buffer over it

    def _give_back_memory(self, error: Exception) -> None:
        """A smaller batch should find room, even one that is tried while the error is being handled."""
        for link in filter(None, (error, error.__cause__)):
            traceback.clear_frames(link.__traceback__)
        self._ranges.clear()
        self.last_pass = ()
        self.stream.release()
        for memory in self.store.memories.values():
            memory.may_shrink = True
            if memory.pending and memory.name not in self.inputs:
                memory.pending = refuse

    def _fail(self, name: str, cause: str) -> NoReturn:
        raise Error(f"{self.graph.file}: blob {quoted(name)}: {cause}")


_NOT_READ = "it is not an input, so its values would be ignored; to begin at a layer that reads it, pass start="
_OTHER_CONTEXT = "the array belongs to another context; make it on net.queue, or the net with device=its queue"
