"""Calls of one layer on NumPy arrays. A device that shares the host's memory works on them where they lie."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pyopencl as cl

from ocl4dnn.calls.prepared import Prepared, Tops, make_check, remember, require_fit
from ocl4dnn.engine.arrays import DTYPE_NAMES, View, as_floats
from ocl4dnn.engine.lowering import Lowerable
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.runtime import memory
from ocl4dnn.runtime.memory import Array, Growing
from ocl4dnn.runtime.recycling import recycled_empty


class HostCalls:
    def __init__(self, stream: Stream, options: Options) -> None:
        self.stream, self._options = stream, options
        self._tops: dict[Hashable, Tops] = {}
        self.prepared: dict[Hashable, Prepared] = {}
        self._slots: dict[int, Growing] = {}

    def call(self, layer: Lowerable, bottom: Sequence[Any], given: Sequence[Any]) -> Sequence[Array]:
        sources = [as_floats(values, layer.fail) for values in bottom]
        _require_writable(layer, given)
        form = tuple([(array.shape, DTYPE_NAMES[array.dtype]) for array in sources])
        if form not in self._tops:
            remember(self._tops, form, Tops(layer, [View.dense(*item) for item in form]))
        tops = self._tops[form]
        if layer.ends_on_host:
            targets = []
        elif given:
            require_fit(layer, given, tops.shapes, tops.dtypes)
            targets = [_usable(array, sources) for array in given]
        else:
            targets = list(map(recycled_empty, tops.shapes, tops.dtypes))
        results = self._run(layer, form, sources, targets, given)
        for array, result in zip(given, results, strict=False):
            if array is not result:
                array[...] = result
        return given or results

    def _run(
        self, layer: Lowerable, form: Hashable, sources: list[Array], targets: list[Array], given: Sequence[Any]
    ) -> list[Array]:
        arrays, queue, count = [*sources, *targets], self.stream.queue, len(sources)
        places = [self._place(index, array, writable=index >= count) for index, array in enumerate(arrays)]
        buffers, offsets = [buffer for buffer, _ in places], tuple([offset for _, offset in places])
        if (form, offsets) not in self.prepared:
            views = [View.dense(a.shape, a.dtype.name, offset) for a, offset in zip(arrays, offsets, strict=True)]
            prepared = Prepared(layer, views[:count], views[count:], self.stream, self._options)
            remember(self.prepared, (form, offsets), prepared)
        prepared = self.prepared[form, offsets]
        for position, check in prepared.checks:
            make_check(check, sources[position])
        transfers: list[cl.Event | None] = []  # dropping one waits for it
        try:
            if not self.stream.device.shares_memory:
                transfers += [memory.upload(queue, *pair) for pair in zip(buffers, sources, strict=False)]
            prepared.compiled.launch(self.stream, buffers)
            if not self.stream.device.takes_pointers:
                for array, (buffer, offset) in zip(targets, places[count:], strict=True):
                    transfers.append(memory.download(queue, array, buffer, offset * array.itemsize))
        finally:
            queue.finish()  # also after a failure, since kernels may be using the caller's memory
        if layer.ends_on_host:
            return prepared.results_from_host(self.stream, given)
        if prepared.compiled.needs_host:
            prepared.compiled.finish(self.stream)
        return targets

    def _place(self, index: int, array: Array, *, writable: bool) -> tuple[cl.Buffer, int]:
        device = self.stream.device
        if device.shares_memory and array.size:
            return memory.borrow(device, array, writable=writable)
        if index not in self._slots:
            self._slots[index] = Growing(device)
        return self._slots[index].reserve(array.nbytes), 0


def _require_writable(layer: Lowerable, given: Sequence[Any]) -> None:
    for array in given:
        if not isinstance(array, np.ndarray):
            layer.fail(f"out must be a NumPy array, like the input, not {type(array).__name__}")
        if not array.flags.writeable:
            layer.fail("out is read-only")


def _usable(out: Array, sources: list[Array]) -> Array:
    """The array itself if kernels can write it while they read the sources, otherwise a stand-in."""
    if out.flags.c_contiguous and out.flags.aligned and not any(np.may_share_memory(out, other) for other in sources):
        return out
    return recycled_empty(out.shape, out.dtype)
