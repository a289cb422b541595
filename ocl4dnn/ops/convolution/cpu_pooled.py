"""A picture's convolution and the MAX pooling after it, in one launch on a CPU."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from ocl4dnn.ops.base import Argument, Candidate, Launch
from ocl4dnn.ops.convolution import cpu_picture
from ocl4dnn.ops.convolution.cpu_tiles import overlapping_item_count
from ocl4dnn.ops.convolution.joined import Joined
from ocl4dnn.ops.convolution.op import Convolution
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities

_WINDOWS = (2, 2), (3, 3)
_TALL_RUN = 14
"""Pooled rows. The one that neighbours both convolve then matters little, and more work-items even out the load."""
_LEAST_FLOAT = float(np.finfo(np.float32).min)


class Pooled(Joined):
    """The convolution's result is the largest tensor of most nets, and here it never leaves the cache."""

    first: Convolution
    second: Pool

    def fits(self, device: Capabilities) -> bool:
        """The size of the picture has no say. No window may be empty, whatever that size is."""
        pool = self.second
        is_plain = pool.method == "MAX" and pool.has_solid_windows and bool(pool.rounding)
        is_gapless = all(max(axis.pad + 1, axis.pad_end + 1, axis.stride) <= axis.kernel for axis in pool.axes)
        is_small = pool.kernel in _WINDOWS and not (pool.mask or pool.adaptive or pool.window_varies)
        lies_alike = pool.target.dtype == pool.source.dtype and pool.target.has_vectors_of(device.vector_width)
        return is_plain and is_gapless and is_small and lies_alike and cpu_picture.fits(self.first)

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        yield Candidate("cpu_pooled", partial(self._launches, device))
        yield from self.fallbacks(device)

    def _launches(self, device: Capabilities) -> list[Launch]:
        op, pool = self.first, self.second
        (_, outputs, _, width), side = op.target.shape, pool.rows.kernel
        rows = pool.target.shape[0] * pool.target.shape[2]
        share = ceil_div(rows, overlapping_item_count(op, device, rows, _TALL_RUN))
        items = ceil_div(rows, share)
        rings = Tensor.new_channels_last((items, outputs, side, width), device.vector_width, op.target.dtype)
        more: list[Argument] = [share, pool.target, pool.target.shape, pool.target.pitch, pool.stride]
        more += [(pool.rows.pad, pool.columns.pad), 0.0 if pool.rectifies else _LEAST_FLOAT]
        return [cpu_picture.launch_into(rings, op, device, items, more, side)]
