"""Host memory for results, used again once nobody holds them. Fresh memory costs a page fault for every 4 kB."""

import math
import threading
import weakref

import numpy as np
from numpy.typing import DTypeLike

from ocl4dnn.runtime.memory import Array, aligned_empty

LEAST_BYTES = 128 << 10  # below this the allocator recycles by itself
MOST_BYTES = 512 << 20
MOST_BLOCKS = 8

_blocks: list[tuple[Array, "weakref.ref[Array]"]] = []
"""Least recently lent first, each with the array that all views of that loan keep alive."""
_lock = threading.Lock()


def recycled_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Like `aligned_empty`. No other living array shares its memory."""
    nbytes = math.prod(shape) * np.dtype(dtype).itemsize
    if not LEAST_BYTES <= nbytes <= MOST_BYTES:
        return aligned_empty(shape, dtype)
    with _lock:
        block = _idle_or_new(nbytes)
        loan = np.frombuffer(block.data, np.uint8, nbytes)  # through a memoryview, so that views stop at the loan
        _blocks.append((block, weakref.ref(loan)))
    return np.ndarray(shape, dtype, loan)


def _idle_or_new(nbytes: int) -> Array:
    for index in reversed(range(len(_blocks))):
        block, loan = _blocks[index]
        if nbytes <= block.size <= nbytes * 3 // 2 and loan() is None:
            return _blocks.pop(index)[0]
    while len(_blocks) >= MOST_BLOCKS or sum(kept.size for kept, _ in _blocks) + nbytes > MOST_BYTES:
        del _blocks[0]
    return aligned_empty((nbytes,), np.uint8)
