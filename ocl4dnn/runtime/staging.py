"""Fills the host memory that a transfer starts from. One core takes longer for a batch than a GPU for a net."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from ocl4dnn.runtime.memory import Array
from ocl4dnn.runtime.threads import usable_cores

_LEAST_SHARED_BYTES = 8 << 20
_PIECE_BYTES = 1_300_000
_MOST_THREADS = 8


def is_worth_threads(target: Array, values: Array) -> bool:
    return target.nbytes >= _LEAST_SHARED_BYTES and usable_cores() > 1 and not np.may_share_memory(target, values)


class Filling:
    """`target[...] = values` for a dense target, piece by piece, by other threads.

    The thread that has filled a piece passes it to `send`, with its place in bytes.
    """

    def __init__(self, target: Array, values: Array, send: Callable[[Array, int], object] | None = None) -> None:
        targets, sources = target.reshape(-1), values.reshape(-1)
        step = math.ceil(target.size / (1 << (target.nbytes // _PIECE_BYTES).bit_length()))

        def fill(at: int) -> None:
            np.copyto(piece := targets[at : at + step], sources[at : at + step])
            if send:
                send(piece, at * target.itemsize)

        self._pieces = [_copiers().submit(fill, at) for at in range(0, target.size, step)]
        self._piece_bytes = step * target.itemsize

    def wait(self, nbytes: int | None = None) -> None:
        """For so many of the first bytes, or for all."""
        pieces = self._pieces[: None if nbytes is None else math.ceil(nbytes / self._piece_bytes)]
        wait(pieces)
        for piece in pieces:
            piece.result()


@functools.cache
def _copiers() -> ThreadPoolExecutor:
    """Starting the threads takes as long as their work, so they stay."""
    return ThreadPoolExecutor(min(_MOST_THREADS, usable_cores()), "ocl4dnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_copiers.cache_clear)
