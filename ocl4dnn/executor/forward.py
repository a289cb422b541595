"""A forward pass over a range of layers: feeds the device, runs each segment, and updates the blobs."""

import functools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl

from ocl4dnn.blob import Blob
from ocl4dnn.engine.routine import Timing
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.executor.repeat import Feed, Repeat
from ocl4dnn.executor.replay import Replay
from ocl4dnn.executor.segment import Plan, Segment
from ocl4dnn.executor.wiring import Node, Value
from ocl4dnn.ops.tensor import Shape, Storage
from ocl4dnn.runtime.memory import Array, Buffer, Growing, download, upload


class ForwardPass:
    def __init__(
        self, nodes: Sequence[Node], wanted: set[str], blobs: Mapping[str, Blob], stream: Stream, options: Options
    ) -> None:
        self._blobs, self._stream, self._options = blobs, stream, options
        self._nodes = nodes = [node for node in nodes if not node.is_input]
        self._shown = set({value.name: value for node in nodes for value in node.tops}.values())
        # Silence hides a blob from the outputs, but the caller may well have come for it.
        silenced = {value for node in nodes if not node.tops for value in node.bottoms}
        self._arrange({value for value in self._shown if value.name in wanted or value in silenced})
        self._read = {value for segment in self._segments for value in segment.reads}
        self.sources = sorted(self._read - {value for node in nodes for value in node.tops})
        self._source_names = {value.name for value in self.sources}
        self._memory: defaultdict[Value, Growing] = defaultdict(functools.partial(Growing, stream.device))
        self.plans: list[Plan] = []
        """Those of the last run."""

    def _arrange(self, stored: set[Value]) -> None:
        self._stored = stored
        self._segments = _cut(self._nodes, stored, self._shown)
        self._replays = [Replay(segment.replayed, self._stream) for segment in self._segments]
        self._lazy = [
            [(self._blobs[value.name], value, replay.fetcher(value)) for value in segment.replayed]
            for segment, replay in zip(self._segments, self._replays, strict=True)
        ]

    def reads(self, name: str) -> bool:
        return name in self._source_names

    def run(self, given: Mapping[str, Any], *, to_host: bool = True, timings: list[Timing] | None = None) -> None:
        """Inputs come from their blobs, but for those given as dense float32 arrays, on either side."""
        arrays = {value: self._blobs[value.name].data for value in self.sources if value.name not in given}
        habits = {value for replay in self._replays for value in replay.habits()}
        for replay in self._replays:
            replay.forget()
        _earlier, self.plans = self.plans, []  # held, so that new plans find the packed weights
        if habits:
            self._arrange(self._stored | habits)
        self._transfers: list[cl.Event | None] = []  # dropping one waits for it
        shapes: dict[Value, Shape] = {}
        try:
            for value in self.sources:
                if value in arrays:
                    self._feed(value, arrays[value], shapes)
                else:
                    self._feed_past_blob(value, given[value.name], shapes)
            for index in range(len(self._segments)):
                self._run_segment(index, shapes, to_host, timings)
            if to_host:
                self._stream.queue.finish()  # Intel's CPU runtime is slower when the transfers are awaited one by one
        except BaseException:
            self._stream.queue.finish()
            for node, _ in (item for plan in self.plans for item in plan.stateful):
                node.states.forget()  # they may be half written
            raise
        finally:
            self._transfers = []

    def repeat(self, given: Mapping[str, Any]) -> Repeat | None:
        """The run that just brought its results to the host, with the same `given`, if it is simple enough."""
        if len(self.plans) != 1 or self.plans[0].stateful or self.plans[0].routine.needs_host:
            return None
        plan, segment, feeds = self.plans[0], self._segments[0], []
        if any(self.reads(value.name) for value in segment.replayed):  # the next input would be a result of this run
            return None
        for value in self.sources:
            shape = plan.shapes[value]
            buffer = self._buffer(value, shape)
            fetch = _Download(self._stream, buffer) if value.name in given else None
            feeds.append(Feed(value.name, self._blobs[value.name], shape, buffer, fetch))
        stored = [self._blobs[value.name] for value in segment.stored]
        lazy = [(blob, plan.shapes[value], fetch) for blob, value, fetch in self._lazy[0]]
        return Repeat(plan, self._replays[0], self._stream, segment.last_edit, feeds, stored, lazy)

    def inputs_of_last_run(self) -> dict[Storage, Buffer]:
        """The buffers that each plan read from outside its segment."""
        return {
            storage: self._buffer(value, plan.shapes[value])
            for segment, plan in zip(self._segments, self.plans, strict=True)
            for value, storage in zip(segment.reads, plan.reads, strict=True)
        }

    def _buffer(self, value: Value, shape: Shape) -> Buffer:
        return self._memory[value].reserve(4 * math.prod(shape))

    def _feed(self, value: Value, array: Array, shapes: dict[Value, Shape]) -> None:
        # A copy even in shared memory: the caller may refill the array while blobs of this pass are still unread.
        shapes[value] = array.shape
        self._transfers.append(upload(self._stream.queue, self._buffer(value, array.shape), array))

    def _feed_past_blob(self, value: Value, array: Any, shapes: dict[Value, Shape]) -> None:
        shapes[value] = array.shape
        buffer = self._buffer(value, array.shape)
        if isinstance(array, np.ndarray):
            self._feed(value, array, shapes)
        elif array.size:
            source = {"src_offset": array.offset, "byte_count": array.nbytes, "wait_for": array.events}
            cl.enqueue_copy(self._stream.queue, buffer, array.base_data, **source)
        self._blobs[value.name]._expect(array.shape, _Download(self._stream, buffer))

    def _run_segment(self, index: int, shapes: dict[Value, Shape], to_host: bool, timings: list[Timing] | None) -> None:
        segment, stream = self._segments[index], self._stream
        plan = segment.plan(shapes, stream.device, self._options)
        self.plans.append(plan)
        sources = [self._buffer(value, shapes[value]) for value in segment.reads]
        written = []
        for value in segment.carried:
            shapes[value] = plan.shapes[value]
            written.append(self._buffer(value, shapes[value]))
        results = [self._result_buffer(value, plan.shapes[value]) for value in segment.stored]
        written += results
        for node, state_shapes in plan.stateful:
            old, new = node.states.advance(state_shapes, stream)
            sources += old
            written += new
        if timings is not None:
            timings += plan.routine.profile(stream, sources + written)
        elif to_host:
            plan.routine.run(stream, sources + written)
        else:
            plan.routine.launch(stream, sources + written)
        for value, buffer in zip(segment.stored, results, strict=True):
            blob = self._blobs[value.name]
            if to_host:
                self._transfers.append(download(stream.queue, blob._host_array(), buffer))
            else:
                blob._expect(blob.shape, _Download(stream, buffer))
        self._replays[index].record(plan, sources)
        for blob, value, fetch in self._lazy[index]:
            blob._expect(plan.shapes[value], fetch)
        if plan.routine.needs_host:
            for value, array in zip(segment.from_host, plan.routine.finish(stream), strict=False):
                self._take_from_host(value, np.require(array, np.float32, "C"), shapes)

    def _result_buffer(self, value: Value, shape: Shape) -> Buffer:
        blob = self._blobs[value.name]
        blob._expect(shape, None)
        return blob._mirrored(self._stream.device).buffer

    def _take_from_host(self, value: Value, array: Array, shapes: dict[Value, Shape]) -> None:
        if value in self._read:
            self._feed(value, array, shapes)
        if value in self._shown:
            blob = self._blobs[value.name]
            blob._expect(array.shape, None)
            blob.data[...] = array


@dataclass(frozen=True)
class _Download:
    """Fetches values that were left on the device."""

    stream: Stream
    buffer: Buffer

    def __call__(self, array: Array) -> None:
        with self.stream.lock, self.stream.device.explained():
            download(self.stream.queue, array, self.buffer)


def _cut(nodes: Sequence[Node], wanted: set[Value], shown: set[Value]) -> list[Segment]:
    """Segments that end after each layer that needs the host."""
    segments: list[Segment] = []
    needed_later: set[Value] = set()
    end = len(nodes)
    for start in reversed(range(end)):
        if start == 0 or nodes[start - 1].layer.ends_on_host:
            segments.append(Segment(nodes[start:end], needed_later, wanted, shown))
            needed_later.update(segments[-1].reads)
            end = start
    return segments[::-1]
