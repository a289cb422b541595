"""Calls of one layer on NumPy arrays.

Small arrays are copied through memory that stays bound to the kernels, which is quicker than binding theirs. Large
ones are worked on where they lie, if the device shares the host's memory.
"""

import itertools
import math
import operator
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ocl4dnn.calls.prepared import Prepared, Tops, make_check, remember
from ocl4dnn.engine.arrays import View, as_dense
from ocl4dnn.engine.lowering import Lowerable
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.runtime import memory
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.memory import Array, Growing, Mirror
from ocl4dnn.runtime.recycling import recycled_empty

MOST_STAGED_BYTES = 64 << 10


class HostLane:
    """A layer's calls on the host, one at a time. They share a stream, and memory for the array at each position."""

    def __init__(self, stream: Stream) -> None:
        self.stream = stream
        self.calls: dict[Hashable, HostCall] = {}
        """By the form of their arrays."""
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


class _Placed(NamedTuple):
    """Where a call's arrays are for the kernels."""

    prepared: Prepared
    buffers: Sequence[cl.Buffer]
    offsets: tuple[int, ...]


class HostCall:
    """A layer, ready for arrays with the shapes and types of these. `run` is written for speed."""

    def __init__(
        self, layer: Lowerable, bottom: Sequence[Array], given: Sequence[Array], lane: HostLane, options: Options
    ) -> None:
        self._layer: Lowerable = weakref.proxy(layer)
        self._lane: HostLane = weakref.proxy(lane)  # a cycle would keep device memory until the next collection
        self._options, self._count = options, len(bottom)
        self._tops = tops = Tops(layer, bottom, given)
        forms = [(array.shape, np.dtype(dtype)) for array, dtype in zip(bottom, tops.read, strict=True)]
        if not layer.ends_on_host:
            forms += zip(tops.shapes, map(np.dtype, tops.dtypes), strict=True)
        self._forms = forms
        self._by_offsets: dict[tuple[int, ...], Prepared] = {}
        self._by_addresses: dict[tuple[int | None, ...], _Placed] = {}
        """Where the device takes pointers, memory that was fit for this call once needs no second look."""
        self._repeatable: _Placed | None = None
        self._sole_launch: tuple[Any, ...] = ()
        """What the last call's arrays were, if it took nothing but this launch. Its kernel is still bound to them."""
        self._stages: _Placed | None = None
        if all(math.prod(shape) * dtype.itemsize <= MOST_STAGED_BYTES for shape, dtype in forms):
            stages = list(map(lane.stage, range(len(forms))))
            self._staged = [stage.view(*form) for stage, form in zip(stages, forms, strict=True)]
            self._sources, self._targets = list(enumerate(self._staged[: self._count])), self._staged[self._count :]
            self._stages = self._placed([stage.buffer for stage in stages], (0,) * len(forms))
        self._downloads = not lane.stream.device.takes_pointers
        self._uploads = self._downloads and bool(self._stages or not lane.stream.device.shares_memory)

    def run(self, arrays: Sequence[Array], given: Sequence[Array]) -> Sequence[Array]:
        """`arrays` are the bottoms followed by `given`."""
        for array in given:
            if not array.flags.writeable:
                self._layer.fail("out is read-only")
        used: Sequence[Array]
        results: Sequence[Array]
        if placed := self._stages:
            for position, stage in self._sources:
                stage[...] = arrays[position]
            used, results = self._staged, self._targets
        else:
            used = arrays if given else [*arrays, *itertools.starmap(recycled_empty, self._forms[self._count :])]
            if not (placed := self._by_addresses.get(tuple(map(memory.writable_address, used)))):
                used, placed = self._in_place(used)
            results = used[self._count :]
        if placed is self._repeatable:  # which halves the time of a small call
            try:
                cl.enqueue_nd_range_kernel(*self._sole_launch).wait()
            except BaseException:
                self._lane.stream.queue.finish()
                raise
        else:
            results = self._launch(used, placed, given)
        if not given:
            if not self._stages:
                return results
            return (results[0].copy(),) if len(results) == 1 else [result.copy() for result in results]
        for position, array in enumerate(given):
            if array is not results[position]:
                array[...] = results[position]
        return given

    def _in_place(self, arrays: Sequence[Array]) -> tuple[list[Array], _Placed]:
        """The arrays that kernels can use as they are, and stand-ins for the others."""
        count, forms = self._count, self._forms
        used = sources = [as_dense(array, dtype) for array, (_, dtype) in zip(arrays[:count], forms, strict=False)]
        for array, form in zip(arrays[count:], forms[count:], strict=False):
            used = [*used, array if _can_take_results(array, sources) else recycled_empty(*form)]
        places = [self._lane.place(position, array, position >= count) for position, array in enumerate(used)]
        placed = self._placed([buffer for buffer, _ in places], tuple(offset for _, offset in places))
        as_they_are = not (self._downloads or self._layer.ends_on_host) and all(map(operator.is_, used, arrays))
        if as_they_are and None not in (addresses := tuple(map(memory.writable_address, used))):
            remember(self._by_addresses, addresses, placed)
        return used, placed

    def _placed(self, buffers: Sequence[cl.Buffer], offsets: tuple[int, ...]) -> _Placed:
        if offsets not in self._by_offsets:
            forms = zip(self._forms, offsets, strict=True)
            views = [View.dense(shape, dtype.name, at) for (shape, dtype), at in forms]
            sides = views[: self._count], views[self._count :]
            prepared = Prepared(self._layer, self._tops, *sides, self._lane.stream, self._options)
            remember(self._by_offsets, offsets, prepared)
        return _Placed(self._by_offsets[offsets], buffers, offsets)

    def _launch(self, arrays: Sequence[Array], placed: _Placed, given: Sequence[Array]) -> Sequence[Array]:
        stream, count = self._lane.stream, self._count
        (prepared, buffers, offsets), queue = placed, stream.queue
        compiled, self._repeatable = prepared.compiled, None
        for position, check in prepared.checks:
            make_check(check, arrays[position])
        transfers: list[cl.Event | None] = []  # dropping one waits for it
        try:
            if self._uploads:
                transfers += [memory.upload(queue, buffers[position], arrays[position]) for position in range(count)]
            compiled.launch(stream, buffers, paced=True)
            if self._downloads:
                for array, buffer, offset in zip(arrays[count:], buffers[count:], offsets[count:], strict=True):
                    transfers.append(memory.download(queue, array, buffer, offset * array.itemsize))
        finally:
            queue.finish()  # also after a failure, since kernels may be using the caller's memory
        if not (self._downloads or prepared.checks) and (launch := compiled.sole_launch):
            self._repeatable, self._sole_launch = placed, (queue, *launch)
        if compiled.needs_host:
            if self._layer.ends_on_host:
                return prepared.results_from_host(stream, given)
            compiled.finish(stream)
        return arrays[count:]


def _can_take_results(out: Array, sources: list[Array]) -> bool:
    """Whether kernels can write the array while they read the sources."""
    return (
        out.flags.c_contiguous and out.flags.aligned and not any(np.may_share_memory(out, other) for other in sources)
    )
