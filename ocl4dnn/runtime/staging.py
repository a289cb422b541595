"""Fills the host memory that a transfer starts from."""

import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np

from ocl4dnn.runtime.memory import Array
from ocl4dnn.runtime.threads import usable_cores

_LEAST_SHARED_BYTES = 8 << 20
_PIECE_BYTES = 2 << 20
_MOST_THREADS = 8


def fill(target: Array, values: Array, send: Callable[[Array, int], object] | None = None) -> bool:
    """`target[...] = values`, for a dense target. One core takes longer for a batch than a GPU for a net.

    A large target is filled in pieces. Each is then passed to `send` with its place in bytes, and the result is True.
    """
    if target.nbytes < _LEAST_SHARED_BYTES or usable_cores() < 2 or np.may_share_memory(target, values):
        target[...] = values
        return False
    targets, sources, step = target.reshape(-1), values.reshape(-1), _PIECE_BYTES // target.itemsize
    starts = range(0, target.size, step)
    copies = [_copiers().submit(np.copyto, targets[at : at + step], sources[at : at + step]) for at in starts]
    try:
        for at, copy in zip(starts, copies, strict=True):
            copy.result()
            if send:
                send(targets[at : at + step], at * target.itemsize)
    finally:
        wait(copies)
    return send is not None


@functools.cache
def _copiers() -> ThreadPoolExecutor:
    """Starting the threads takes as long as their work, so they stay."""
    return ThreadPoolExecutor(min(_MOST_THREADS, usable_cores()), "ocl4dnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_copiers.cache_clear)
