"""The last forward pass once more, on new values. For a small net, working a pass out takes a third of its time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ocl4dnn.blob import Blob, ParamBlob
from ocl4dnn.engine.arrays import as_dense
from ocl4dnn.engine.stream import Stream
from ocl4dnn.executor.replay import Replay
from ocl4dnn.executor.segment import Plan
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.runtime.memory import Array, Buffer, download, upload
from ocl4dnn.runtime.staging import fill

Fetch = Callable[[Array], None]


class Feed(NamedTuple):
    name: str
    blob: Blob
    shape: Shape
    buffer: Buffer
    fetch: Fetch | None
    """Set if the caller's array went past the blob."""


class Repeat:
    """For a pass of one segment, without states or work on the host. It holds only until the net makes another."""

    def __init__(
        self,
        plan: Plan,
        replay: Replay,
        stream: Stream,
        last_edit: int,
        feeds: Sequence[Feed],
        stored: Sequence[Blob],
        lazy: Sequence[tuple[Blob, Shape, Fetch]],
    ) -> None:
        self._routine, self._replay, self._queue, self._last_edit = plan.routine, replay, stream.queue, last_edit
        self._feeds, self._lazy = feeds, lazy
        self._stored = [(blob, blob._mirrored(stream.device).buffer, blob.data, blob._memory) for blob in stored]
        self._workspace = plan.routine.workspace(stream)  # the kernels are bound to these, even if the stream's grow

    def run(self, inputs: Mapping[str, Any]) -> bool:
        """False if more than the inputs' values has changed, or the driver objects. A full pass then sees to that."""
        if ParamBlob.last_edit != self._last_edit or not self._replay.is_unread:
            return False
        for blob, _, array, memory in self._stored:
            if blob._memory is not memory or blob._shape != array.shape:
                return False
        for name, blob, shape, _, fetch in self._feeds:
            if blob._shape != shape or (fetch and blob._has_host_memory):
                return False
            if name in inputs and not _fits(inputs[name], shape):
                return False
        try:
            self._launch({name: as_dense(values) for name, values in inputs.items()})
        except BaseException as error:
            self._replay.forget()
            self._queue.finish()
            if not isinstance(error, cl.Error | MemoryError):
                raise
            return False
        return True

    def _launch(self, inputs: Mapping[str, Any]) -> None:
        queue, transfers = self._queue, []  # held, since dropping one waits for it
        for name, blob, _, buffer, fetch in self._feeds:
            if fetch:
                blob._fetch = fetch
            elif name in inputs:
                fill(blob.data, inputs[name])
            transfers.append(upload(queue, buffer, inputs[name] if fetch else blob.data))
        self._routine.rerun(queue)
        for blob, buffer, array, _ in self._stored:
            blob._fetch = None
            transfers.append(download(queue, array, buffer))
        for blob, shape, later in self._lazy:
            blob._shape, blob._fetch = shape, later
        queue.finish()


def _fits(values: Any, shape: Shape) -> bool:
    return type(values) is np.ndarray and values.shape == shape and values.dtype.kind in "biuf"
