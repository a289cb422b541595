"""Fills the host memory that a transfer starts from."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from ocl4dnn.runtime.memory import Array
from ocl4dnn.runtime.threads import usable_cores

_BYTES_PER_THREAD = 4 << 20
_MOST_THREADS = 8


def fill(target: Array, values: Array) -> None:
    """`target[...] = values`, for a dense target. One core takes longer for a batch than a GPU for a net."""
    threads = target.nbytes // _BYTES_PER_THREAD
    if (
        threads < 2
        or (threads := min(threads, _MOST_THREADS, usable_cores())) < 2
        or np.may_share_memory(target, values)
    ):
        target[...] = values
        return
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(np.copyto, *(np.array_split(array.reshape(-1), threads) for array in (target, values))))
