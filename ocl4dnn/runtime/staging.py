"""Fills the host memory that a transfer starts from. One core takes longer for a batch than a GPU for a net."""

import contextlib
import functools
import math
import os
from collections import deque
from queue import SimpleQueue
from typing import TYPE_CHECKING

import numpy as np

from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.memory import Array, upload
from ocl4dnn.runtime.threads import usable_cores

if TYPE_CHECKING:
    from concurrent.futures import Executor

_LEAST_SHARED_BYTES = 8 << 20
_PIECE_BYTES = 1_300_000
_LEAST_SENT_BYTES = 4_800_000
_MOST_HELPERS = 4


def is_worth_threads(target: Array, values: Array) -> bool:
    can_share = target.nbytes >= _LEAST_SHARED_BYTES and usable_cores() > 1
    return can_share and not np.may_share_memory(target, values)


class Filling:
    """`target[...] = values` for a dense target. Other threads take its pieces in order, and so does one that waits."""

    def __init__(self, target: Array, values: Array) -> None:
        self._targets, self._sources = target.reshape(-1), values.reshape(-1)
        self._step = math.ceil(target.size / (1 << (target.nbytes // _PIECE_BYTES).bit_length()))
        self._untaken = deque(range(math.ceil(target.size / self._step)))
        self._is_done = [False] * (len(self._untaken) + 1)  # the last never is, which ends each search
        self._progress = SimpleQueue[object]()
        self._helpers = [_copiers().submit(self._copy_pieces, len(self._untaken)) for _ in range(_threads())]
        for helper in self._helpers:
            helper.add_done_callback(self._progress.put)

    @property
    def filled_bytes(self) -> int:
        """How many of the first bytes are in place."""
        return min(self._is_done.index(False) * self._step * self._targets.itemsize, self._targets.nbytes)

    def wait(self, nbytes: int | None = None) -> None:
        """For so many of the first bytes, or for all."""
        nbytes = self._targets.nbytes if nbytes is None else nbytes
        self._copy_pieces(math.ceil(nbytes / self._targets.itemsize / self._step))
        while self.filled_bytes < nbytes:
            if not all(helper.done() for helper in self._helpers):
                self._progress.get()
            elif self.filled_bytes < nbytes:  # whoever took the next piece has failed, or was interrupted
                self._copy(self._is_done.index(False))

    def _copy_pieces(self, end: int) -> None:
        with contextlib.suppress(IndexError):  # none is left
            while self._untaken[0] < end:
                self._copy(self._untaken.popleft())

    def _copy(self, piece: int) -> None:
        part = slice(piece * self._step, (piece + 1) * self._step)
        np.copyto(self._targets[part], self._sources[part])
        self._is_done[piece] = True
        self._progress.put(piece)


class Arrival:
    """Values on their way to a buffer, through pinned memory and on a queue of their own.

    The thread that waits for them sends them too, which measured quicker than sending from the copying threads.
    """

    def __init__(self, queue: cl.CommandQueue, buffer: cl.Buffer, staging: Array, values: Array) -> None:
        self.buffer, self._queue, self._filling = buffer, queue, Filling(staging, values)
        self._bytes, self._sent = staging.reshape(-1).view(np.uint8), 0
        self._transfers: list[tuple[int, cl.Event | None]] = []

    def wait(self, nbytes: int | None = None) -> None:
        """Until so many of the first bytes are on the device, or all. Further ones that are ready set out too."""
        end = self._bytes.size if nbytes is None else nbytes
        while self._sent < end:
            self._filling.wait(min(self._sent + _LEAST_SENT_BYTES, end))
            self._send(min(self._filling.filled_bytes, end))
        self._send(self._filling.filled_bytes)
        for start, transfer in self._transfers:
            if transfer and start < end:
                transfer.wait()

    def _send(self, end: int) -> None:
        if (start := self._sent) < end:
            self._transfers.append((start, upload(self._queue, self.buffer, self._bytes[start:end], start)))
            self._sent = end
            self._queue.flush()


def _threads() -> int:
    return min(_MOST_HELPERS, max(usable_cores() - 1, 1))


@functools.cache
def _copiers() -> "Executor":
    """Starting the threads takes as long as their work, so they stay."""
    from ocl4dnn.runtime.pools import ThreadPool  # slow to import, and a short script may never need it

    return ThreadPool(_threads())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_copiers.cache_clear)
