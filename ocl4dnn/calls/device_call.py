"""Calls of one layer on pyopencl arrays, on their own queue. Nothing waits for the result.

A repeated call should cost little more than its launches, so all that depends only on the form of the arrays is done
once, and `run` is written for speed.
"""

import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ocl4dnn.calls.lane import Lane
from ocl4dnn.calls.prepared import Prepared, Tops, make_check
from ocl4dnn.engine.arrays import View
from ocl4dnn.engine.compiled import CompiledOps
from ocl4dnn.engine.lowering import Lowerable
from ocl4dnn.engine.stream import Options
from ocl4dnn.ops.host import Check
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.tensor import ITEM_SIZES
from ocl4dnn.runtime.memory import Array, download


class DeviceCall:
    """A layer, ready for arrays with the queues, shapes, types, strides, offsets and overlaps of these."""

    def __init__(
        self, layer: Lowerable, bottom: Sequence[Any], given: Sequence[Any], lane: Lane, options: Options
    ) -> None:
        self._layer: Lowerable = weakref.proxy(layer)
        self._lane = lane
        self._homes = [array.queue or array.context for array in (*bottom, *given)]
        """Calls are found by the identities of these, which is quicker than by their hashes."""
        sources, targets = ([self._view(array) for array in arrays] for arrays in (bottom, given))
        tops = Tops(layer, bottom, given)
        self._blanks: list[Callable[[Any], Any]] = []
        if layer.ends_on_host:
            targets = []
        elif not given:
            targets = list(map(View.dense, tops.shapes, tops.dtypes))
            self._blanks = list(map(lane.blank, targets))
        for view, dtype in zip((*sources, *targets), (*tops.read, *tops.dtypes), strict=False):
            if view.dtype == "int64" and not (dtype == "int64" and view.tensor().is_dense):
                layer.fail("of int64, a device array can only be a contiguous mask")
        overlaps = {
            (source, target)
            for source, read in enumerate(bottom)
            for target, write in enumerate(given[: len(targets)])
            if read.base_data == write.base_data
        }
        self._prepared = Prepared(
            self._layer, tops, sources, targets, lane.stream, options, overlaps, bool(layer.late_fault)
        )
        self._flag = lane.flag if layer.late_fault else None
        self._compiled, checks = self._prepared.compiled, self._prepared.checks
        self._checks: list[tuple[int, Check, Array]] = []
        """Each with the position of its array, and where that is fetched to."""
        start, total = 0, sum(check.source.nbytes for _, check in checks)
        for position, check in checks:
            landing = np.ndarray(check.source.shape, np.float32, lane.stream.landing(total), start)
            self._checks.append((position, check, landing))
            start += landing.nbytes
        self._needs_host = bool(self._compiled.needs_host or self._checks)
        self._has_other_queues = lane.is_private or any(array.queue != lane.queue for array in (*bottom, *given))

    def _view(self, array: Any) -> View:
        size = array.dtype.itemsize
        if array.context != self._lane.stream.device.context:
            self._layer.fail("the device arrays belong to different contexts")
        if array.dtype.name not in ITEM_SIZES or not array.dtype.isnative:
            self._layer.fail(f"a device array must be float32, float16, int32, uint8, int8 or int64, not {array.dtype}")
        if any(step % size for step in (array.offset, *array.strides)):
            self._layer.fail(f"a device array's offset and strides must be multiples of its {size}-byte elements")
        shape, strides = tuple(map(int, array.shape)), tuple(int(step) // size for step in array.strides)
        return View(shape, array.dtype.name, strides, int(array.offset) // size)

    def run(self, arrays: Sequence[Any], given: Sequence[Any]) -> Sequence[Any]:
        """`arrays` are the bottoms followed by `given`."""
        lane, results = self._lane, given
        buffers, foreign = [], self._has_other_queues
        for array in arrays:
            buffers.append(array.base_data or lane.nothing)
            if array.events and array.events != lane.last_events and lane.has_foreign_events(array):
                foreign = True
        if not given:
            results = [make(arrays[0].allocator) for make in self._blanks]
            for array in results:
                buffers.append(array.base_data or lane.nothing)
        if self._flag:
            buffers.append(self._flag.next_use(self._layer))
        if foreign or self._needs_host:
            return self._run_with_waits(arrays, buffers, results, foreign)
        event = self._compiled.launch(lane.stream, buffers)
        if event is not None:
            lane.last_events = events = [event]
            for array in results:
                array.events[:] = events
        return results

    def _run_with_waits(
        self, arrays: Sequence[Any], buffers: list[Any], results: Sequence[Any], foreign: bool
    ) -> Sequence[Any]:
        lane, ends_on_host = self._lane, self._layer.ends_on_host
        others = lane.wait_for_others(arrays) if foreign else None
        arrivals = []  # ahead of the kernels, so that the device has work while the host looks at the values
        for position, _, values in self._checks:
            arrivals.append(download(lane.queue, values, buffers[position], arrays[position].offset))
        written = () if ends_on_host else results
        event = self._compiled.launch(lane.stream, buffers[: len(buffers) - len(results)] if ends_on_host else buffers)
        if event is not None:
            lane.last_events = [event]
            for array in written:
                array.events[:] = [event]
            if others is not None:
                lane.hold_back(others, event)
        for arrival in filter(None, arrivals):
            arrival.wait()
        for _, check, values in self._checks:
            make_check(check, values)
        if ends_on_host:
            return self._finish_on_host(results)
        if self._compiled.needs_host:
            self._compiled.finish(lane.stream)
        return results

    def _finish_on_host(self, given: Sequence[Any]) -> Sequence[Any]:
        stream = self._lane.stream
        made = list(map(self._lane.upload, self._prepared.results_from_host(stream, given)))
        for source, target in zip(made, given, strict=False):
            if source.size:
                read, write = self._view(source).tensor(), self._view(target).tensor()
                copy = CompiledOps([Pointwise(read, write)], [read.storage, write.storage], stream.device, Options())
                copy.launch(stream, [source.base_data, target.base_data])
                stream.queue.finish()
        return given or made
