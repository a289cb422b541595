"""Calls of one layer on NumPy arrays.

Small arrays are copied through memory that stays bound to the kernels, which is quicker than binding theirs. Large
ones are worked on where they lie, if the device shares the host's memory.
"""

import math
import weakref
from collections.abc import Sequence

import numpy as np
import pyopencl as cl

from ocl4dnn.calls.prepared import Prepared, Tops, make_check, remember
from ocl4dnn.engine.arrays import View, as_dense
from ocl4dnn.engine.lowering import Lowerable
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.runtime import memory
from ocl4dnn.runtime.memory import Array, Growing, Mirror
from ocl4dnn.runtime.recycling import recycled_empty

MOST_STAGED_BYTES = 64 << 10


class HostLane:
    """What all of a layer's calls on the host share: a stream, and memory for the array at each position."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self._stages: dict[int, Mirror] = {}
        self._slots: dict[int, Growing] = {}

    def stage(self, position: int) -> Mirror:
        if position not in self._stages:
            self._stages[position] = Mirror(self.stream.device, MOST_STAGED_BYTES)
        return self._stages[position]

    def place(self, position: int, array: Array, writable: bool) -> tuple[cl.Buffer, int]:
        """A buffer for the array, and the element at which it starts there."""
        device = self.stream.device
        if device.shares_memory and array.size:
            return memory.borrow(device, array, writable=writable)
        if position not in self._slots:
            self._slots[position] = Growing(device)
        return self._slots[position].reserve(array.nbytes), 0


class HostCall:
    """A layer, ready for arrays with the shapes and types of these."""

    def __init__(
        self, layer: Lowerable, bottom: Sequence[Array], given: Sequence[Array], lane: HostLane, options: Options
    ) -> None:
        self._layer: Lowerable = weakref.proxy(layer)
        self._lane, self._options, self._count = lane, options, len(bottom)
        self._tops = tops = Tops(layer, bottom, given)
        forms = [(array.shape, np.dtype(dtype)) for array, dtype in zip(bottom, tops.read, strict=True)]
        if not layer.ends_on_host:
            forms += zip(tops.shapes, map(np.dtype, tops.dtypes), strict=True)
        self._forms = forms
        self._by_offsets: dict[tuple[int, ...], Prepared] = {}
        self._staged: list[Array] | None = None
        if all(math.prod(shape) * dtype.itemsize <= MOST_STAGED_BYTES for shape, dtype in forms):
            stages = list(map(lane.stage, range(len(forms))))
            self._staged = [stage.view(*form) for stage, form in zip(stages, forms, strict=True)]
            self._buffers, self._zeros = [stage.buffer for stage in stages], (0,) * len(forms)
        self._downloads = not lane.stream.device.takes_pointers
        self._uploads = self._downloads and not (lane.stream.device.shares_memory and self._staged is None)

    def run(self, arrays: Sequence[Array], given: Sequence[Array]) -> Sequence[Array]:
        """`arrays` are the bottoms followed by `given`."""
        count, staged = self._count, self._staged
        for array in given:
            if not array.flags.writeable:
                self._layer.fail("out is read-only")
        if staged is None:
            results = self._run_in_place(arrays[:count], given)
        else:
            for position in range(count):
                staged[position][...] = arrays[position]
            results = self._launch(staged, self._buffers, self._zeros, given)
            if not given:
                return [result.copy() for result in results]
        for array, result in zip(given, results):  # noqa: B905, since the keyword costs a fiftieth of a call
            if array is not result:
                array[...] = result
        return given or results

    def _run_in_place(self, bottom: Sequence[Array], given: Sequence[Array]) -> list[Array]:
        arrays = [as_dense(array, dtype) for array, (_, dtype) in zip(bottom, self._forms, strict=False)]
        for position, form in enumerate(self._forms[self._count :]):
            is_usable = given and _can_take_results(given[position], arrays[: self._count])
            arrays.append(given[position] if is_usable else recycled_empty(*form))
        places = [self._lane.place(position, array, position >= self._count) for position, array in enumerate(arrays)]
        buffers, offsets = zip(*places, strict=True)
        return self._launch(arrays, buffers, offsets, given)

    def _launch(
        self, arrays: list[Array], buffers: Sequence[cl.Buffer], offsets: tuple[int, ...], given: Sequence[Array]
    ) -> list[Array]:
        stream, count = self._lane.stream, self._count
        queue = stream.queue
        prepared = self._by_offsets.get(offsets) or self._prepare(offsets)
        for position, check in prepared.checks:
            make_check(check, arrays[position])
        transfers: list[cl.Event | None] = []  # dropping one waits for it
        try:
            if self._uploads:
                transfers += [memory.upload(queue, buffers[position], arrays[position]) for position in range(count)]
            prepared.compiled.launch(stream, buffers, paced=True)
            if self._downloads:
                for array, buffer, offset in zip(arrays[count:], buffers[count:], offsets[count:], strict=True):
                    transfers.append(memory.download(queue, array, buffer, offset * array.itemsize))
        finally:
            queue.finish()  # also after a failure, since kernels may be using the caller's memory
        if prepared.compiled.needs_host:
            if self._layer.ends_on_host:
                return prepared.results_from_host(stream, given)
            prepared.compiled.finish(stream)
        return arrays[count:]

    def _prepare(self, offsets: tuple[int, ...]) -> Prepared:
        views = [View.dense(shape, dtype.name, at) for (shape, dtype), at in zip(self._forms, offsets, strict=True)]
        sides = views[: self._count], views[self._count :]
        remember(self._by_offsets, offsets, Prepared(self._layer, self._tops, *sides, self._lane.stream, self._options))
        return self._by_offsets[offsets]


def _can_take_results(out: Array, sources: list[Array]) -> bool:
    """Whether kernels can write the array while they read the sources."""
    return (
        out.flags.c_contiguous and out.flags.aligned and not any(np.may_share_memory(out, other) for other in sources)
    )
