"""Fills the host memory that a transfer starts from. One core takes longer for a batch than a GPU for a net."""

import functools
import math
import os
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pyopencl as cl

from ocl4dnn.runtime.memory import Array, upload
from ocl4dnn.runtime.threads import usable_cores

_LEAST_SHARED_BYTES = 8 << 20
_PIECE_BYTES = 2_600_000
_MOST_THREADS = 4


def is_worth_threads(target: Array, values: Array) -> bool:
    return target.nbytes >= _LEAST_SHARED_BYTES and usable_cores() > 1 and not np.may_share_memory(target, values)


class Filling:
    """`target[...] = values` for a dense target, piece by piece, by other threads."""

    def __init__(self, target: Array, values: Array) -> None:
        targets, sources = target.reshape(-1), values.reshape(-1)
        step = math.ceil(target.size / (1 << (target.nbytes // _PIECE_BYTES).bit_length()))
        pieces = (slice(at, at + step) for at in range(0, target.size, step))
        self._copies = [_copiers().submit(np.copyto, targets[piece], sources[piece]) for piece in pieces]
        self._piece_bytes = step * target.itemsize

    def wait(self, nbytes: int | None = None) -> None:
        """For so many of the first bytes, or for all."""
        copies = self._copies[: None if nbytes is None else math.ceil(nbytes / self._piece_bytes)]
        wait(copies)
        for copy in copies:
            copy.result()


class Arrival:
    """Values on their way to a buffer, through pinned memory and on a queue of their own.

    The thread that waits for them sends them too. Drivers are much slower when several threads do.
    """

    def __init__(self, queue: cl.CommandQueue, buffer: cl.Buffer, staging: Array, values: Array) -> None:
        self.buffer, self._queue, self._filling = buffer, queue, Filling(staging, values)
        self._bytes, self._sent = staging.reshape(-1).view(np.uint8), 0

    def wait(self, nbytes: int | None = None) -> None:
        """Until so many of the first bytes are on the device, or all."""
        end, transfers = self._bytes.size if nbytes is None else nbytes, []
        while self._sent < end:
            start = self._sent
            stop = end if end - start < 2 * _LEAST_SHARED_BYTES else start + _LEAST_SHARED_BYTES
            self._filling.wait(stop)
            transfers.append(upload(self._queue, self.buffer, self._bytes[start:stop], start))
            self._queue.flush()
            self._sent = stop
        self._queue.finish()


@functools.cache
def _copiers() -> ThreadPoolExecutor:
    """Starting the threads takes as long as their work, so they stay."""
    return ThreadPoolExecutor(min(_MOST_THREADS, usable_cores()), "ocl4dnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_copiers.cache_clear)
