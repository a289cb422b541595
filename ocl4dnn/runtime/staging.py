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

    A large target is filled in pieces. Whichever thread fills one passes it to `send`, with its place in bytes,
    and the result is then True.
    """
    if target.nbytes < _LEAST_SHARED_BYTES or usable_cores() < 2 or np.may_share_memory(target, values):
        target[...] = values
        return False
    targets, sources, step = target.reshape(-1), values.reshape(-1), _PIECE_BYTES // target.itemsize
    starts = iter(range(0, target.size, step))

    def take_pieces() -> None:
        for at in starts:
            np.copyto(piece := targets[at : at + step], sources[at : at + step])
            if send:
                send(piece, at * target.itemsize)

    helpers = [_copiers().submit(take_pieces) for _ in range(min(_MOST_THREADS, usable_cores()) - 1)]
    try:
        take_pieces()
    finally:
        wait(helpers)
    for helper in helpers:
        helper.result()
    return send is not None


@functools.cache
def _copiers() -> ThreadPoolExecutor:
    """Starting the threads takes as long as their work, so they stay."""
    return ThreadPoolExecutor(_MOST_THREADS, "ocl4dnn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_copiers.cache_clear)
