"""Ends a pass on the host: fetches what the Check and Host ops read, and calls them."""

import itertools
from collections.abc import Sequence

import numpy as np

from ocl4dnn.engine.selection import located
from ocl4dnn.engine.stream import Stream
from ocl4dnn.errors import Error
from ocl4dnn.ops.host import Check, Host
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.memory import Array, download

HostWork = Sequence[tuple[Check | Host, list[Tensor]]]
"""Each op with dense copies of its inputs. In this order, they lie in the first buffers of the workspace."""
_MOST_PINNED_BYTES = 1 << 20


def do_on_host(work: HostWork, stream: Stream) -> list[Array]:
    sizes = [tensor.nbytes for _, tensors in work for tensor in tensors]
    is_pinned = sum(sizes) <= _MOST_PINNED_BYTES and not stream.device.shares_memory
    landing = stream.landing(sum(sizes)) if is_pinned else np.empty(sum(sizes), np.uint8)
    landed = [landing[start:end] for start, end in itertools.pairwise(itertools.accumulate(sizes, initial=0))]
    stream.transfers += [download(stream.queue, *pair) for pair in zip(landed, stream.workspace(sizes), strict=True)]
    arrays = (array.view(np.float32) for array in landed)
    fetched = [[next(arrays).reshape(tensor.shape) for tensor in tensors] for _, tensors in work]
    stream.wait()
    results: list[Array] = []
    for (op, _), given in zip(work, fetched, strict=True):
        given = [array.copy() for array in given] if is_pinned else given  # a result may be a view of them
        try:
            if isinstance(op, Host):
                results = list(op.function(*given))
            elif fault := op.find_fault(*given):
                raise Error(fault)
        except Error as error:
            raise located(op, error) from error.__cause__
    return results
