"""Pictures through a net: while one batch is computed, the next is sent to the device and later ones are decoded."""

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np

from ocl4dnn.batch.arrangement import Arrangement, Blobs
from ocl4dnn.batch.decoding import Picture, decode
from ocl4dnn.batch.recipe import Recipe
from ocl4dnn.errors import Error
from ocl4dnn.files.archives import Array
from ocl4dnn.net import executor_of
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.runtime.memory import Mirror, upload
from ocl4dnn.runtime.pools import ThreadPool
from ocl4dnn.runtime.threads import usable_cores

Tag = TypeVar("Tag")
Outcome = Blobs | str
"""A picture's results, or why it has none."""

_MOST_IN_TASK = 16
_MOST_THREADS = 16


@dataclass
class _Batch(Generic[Tag]):
    tag: Tag
    ends_group: bool
    staging: Mirror | None
    tasks: list[Future[list[Array | str]]]
    transfer: Any = None

    def decoded(self) -> list[Array | str]:
        return [item for task in self.tasks for item in task.result()]


class Pipeline:
    """A picture's place in its group alone decides its batch and its row. Rows without a picture hold zeros."""

    def __init__(self, recipe: Recipe, threads: int | None = None) -> None:
        self.net = recipe.open_net()
        self.arrangement = Arrangement(recipe, executor_of(self.net).graph)
        self._steps = recipe.preprocessing
        self._threads = threads or min(usable_cores(), _MOST_THREADS)
        self._device = executor_of(self.net).stream.device
        self._queue = self._device.new_queue()
        self.batch = self._safe_batch()
        self._task_size = min(-(-self.batch // self._threads), _MOST_IN_TASK)
        self._depth = 2 + -(-self._threads * self._task_size // self.batch)

    def run(
        self, groups: Iterable[tuple[Tag, Sequence[Picture]]], advance: Callable[[int], object] = int
    ) -> Iterator[tuple[Tag, list[Outcome]]]:
        """The outcomes of each group, none of which is empty. `advance` is told how many pictures were just done."""
        decoders = ThreadPool(self._threads, "ocl4dnn-decode")
        try:
            batches = self._started(groups, decoders)
            waiting = deque(itertools.islice(batches, self._depth))
            outcomes: list[Outcome] = []
            while waiting:
                batch = waiting.popleft()
                self._send(batch)
                if waiting and all(task.done() for task in waiting[0].tasks):
                    self._send(waiting[0])
                outcomes += (fresh := self._compute(batch))
                waiting.extend(itertools.islice(batches, 1))
                advance(len(fresh))
                if batch.ends_group:
                    yield batch.tag, outcomes
                    outcomes = []
        finally:
            decoders.shutdown(cancel_futures=True)

    @property
    def _shape(self) -> Shape:
        return (self.batch, *self.arrangement.shape)

    def _started(self, groups: Iterable[tuple[Tag, Sequence[Picture]]], decoders: ThreadPool) -> Iterator[_Batch[Tag]]:
        stagings = itertools.cycle(self._staging() for _ in range(self._depth))
        for tag, pictures in groups:
            for first in range(0, len(pictures), self.batch):
                own, staging = pictures[first : first + self.batch], next(stagings)
                rows = staging.view(self._shape) if staging else None
                if rows is not None:
                    rows[len(own) :] = 0
                cuts = [slice(start, start + self._task_size) for start in range(0, len(own), self._task_size)]
                tasks = [decoders.submit(self._decode, own[cut], None if rows is None else rows[cut]) for cut in cuts]
                yield _Batch(tag, first + self.batch >= len(pictures), staging, tasks)

    def _staging(self) -> Mirror | None:
        with self._device.explained():
            return None if self.arrangement.keep_size else Mirror(self._device, 4 * math.prod(self._shape))

    def _decode(self, pictures: Sequence[Picture], rows: Array | None) -> list[Array | str]:
        items = []
        for index, picture in enumerate(pictures):
            items.append(decode(picture, self.arrangement, self._steps, None if rows is None else rows[index]))
            if rows is not None and isinstance(items[-1], str):
                rows[index] = 0
        return items

    def _send(self, batch: _Batch[Tag]) -> None:
        """Start the transfer on a queue of its own, beside the net's kernels."""
        with self._device.explained():
            batch.decoded()
            if batch.staging and not batch.transfer:
                batch.transfer = upload(self._queue, batch.staging.buffer, batch.staging.view(self._shape))
                self._queue.flush()

    def _compute(self, batch: _Batch[Tag]) -> list[Outcome]:
        import pyopencl.array

        items = batch.decoded()
        if not batch.staging:
            return [item if isinstance(item, str) else self._at_own_size(item) for item in items]
        values = pyopencl.array.Array(self._queue, self._shape, np.float32, data=batch.staging.buffer)
        with self._device.explained():
            batch.transfer.wait()
        shares = self._forward(values)
        return [item if isinstance(item, str) else share for item, share in zip(items, shares, strict=False)]

    def _at_own_size(self, values: Array) -> Outcome:
        try:
            self.arrangement.shapes(1, values.shape)
        except Error as error:
            return f"the net cannot take {values.shape[2]}x{values.shape[1]} pixels: {error}"
        return self._forward(values[None])[0]

    def _forward(self, values: Any) -> list[Blobs]:
        arrangement, net = self.arrangement, self.net
        for node in executor_of(net).graph.nodes:
            node.states.forget()  # a recurrent layer must not remember the previous picture
        inputs = {**arrangement.other_inputs(values.shape[1:]), arrangement.input: values}
        with executor_of(net).stream:
            executor_of(net).run(inputs, arrangement.names)
        return arrangement.divide({name: net.blobs[name].data for name in arrangement.names}, values.shape[0])

    def _safe_batch(self) -> int:
        arrangement = self.arrangement
        if arrangement.batch == 1 or self._keeps_pictures_apart(arrangement.batch):
            return arrangement.batch
        if arrangement.least_batch > 1:
            raise Error(
                f"{executor_of(self.net).graph.file}: the net takes only batches of {arrangement.batch}, and mixes them"
            )
        return 1

    def _keeps_pictures_apart(self, batch: int) -> bool:
        """Shapes do not show a Softmax along the first axis, say. So change half a batch, and see the rest stay."""
        channels, height, width = self.arrangement.shape
        noise = np.random.default_rng(0).integers(0, 256, (batch, height, width, channels), np.uint8)
        values = np.stack([self._steps.apply(pixels) for pixels in noise])
        before = self._forward(values)[::2]
        values[1::2] = 0
        pairs = zip(before, self._forward(values)[::2], strict=True)
        return all(old[name].tobytes() == new[name].tobytes() for old, new in pairs for name in old)
