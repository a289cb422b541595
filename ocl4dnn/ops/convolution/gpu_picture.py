"""A picture's convolution and the MAX pooling after it, in one launch on matrix units."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ocl4dnn.ops.base import Argument, Candidate, Launch, turnable
from ocl4dnn.ops.chain import is_brief
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.convolution.gpu_product import for_matrix_units
from ocl4dnn.ops.convolution.gpu_program import axis_defines, divisor, has_ptx, padded_bias, program
from ocl4dnn.ops.convolution.joined import Joined
from ocl4dnn.ops.convolution.op import Convolution
from ocl4dnn.ops.convolution.spec import Pair
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.tensor import ITEM_SIZES, Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities

_TILES = (16, 16), (15, 17)
"""Pixels of the convolution in a work-group. The second suits windows that overlap."""
_ITEMS, _OWN_ROWS = 128, 64
_MOST_PATCH_BYTES = 32_000
_MOST_WINDOW, _MOST_POOL_WINDOW = 11, 3
"""Both are unrolled."""
_LEAST_FILL = 0.3
"""On a smaller plane, most of a tile's work would be wasted."""


class PooledPicture(Joined):
    """The convolution's result is the largest tensor of most nets, and convolution_gpu_picture.cl never stores it."""

    first: Convolution
    second: Pool

    @property
    def precision(self) -> str:
        return self.first.precision

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        """A brief convolution is as quick in a chain, which the joined kernel cannot be part of."""
        apart, universal = self.fallbacks(device)
        joined = Candidate("mma_picture", partial(self._launches, device))
        fill = math.prod(self.first.target.shape[2:]) / math.prod(self._tile + self._counts(self._tile))
        gains = fill >= _LEAST_FILL and not is_brief(self.first, device)
        yield from (joined, apart) if gains else (apart, joined)
        yield universal

    def fits(self, device: Capabilities) -> bool:
        op, pool = self.first, self.second
        is_picture = op.reads_any_strides and op.dilation == (1, 1) and op.precision != "fp32" and has_ptx(device)
        is_plain = pool.method == "MAX" and pool.has_solid_windows and not (pool.mask or pool.adaptive)
        is_small = max(op.window) <= _MOST_WINDOW and max(pool.kernel) <= _MOST_POOL_WINDOW and not pool.window_varies
        if not (is_picture and is_plain and is_small and pool.target.size and pool.target.has_vectors_of(self._width)):
            return False
        sides = zip(map(max, *_TILES), op.stride, op.window, strict=True)
        cells = math.prod((size - 1) * stride + window for size, stride, window in sides)
        return cells * self._pixel_values * 16 // self._width <= _MOST_PATCH_BYTES

    @property
    def _width(self) -> int:
        return 16 // ITEM_SIZES[self.first.target.dtype]

    @property
    def _pixel_values(self) -> int:
        """Halves are read in pairs, so each window must begin on one."""
        inputs = self.first.source.shape[1]
        return inputs + inputs * self.first.stride[1] % (self._width // 4)

    @property
    def _tile(self) -> Pair:
        return min(_TILES, key=lambda tile: math.prod(self._counts(tile)))

    def _counts(self, tile: Pair) -> tuple[int, ...]:
        """How many such tiles cover the height and the width."""
        axes = zip(tile, self.second.kernel, self.second.stride, strict=True)
        pooled = ((size - window) // stride + 1 for size, window, stride in axes)
        return tuple(map(ceil_div, self.second.target.shape[2:], pooled))

    def _launches(self, device: Capabilities) -> list[Launch]:
        op, pool, target, width = self.first, self.second, self.second.target, self._width
        images, outputs = target.shape[:2]
        columns = 32 if outputs <= 32 else 64
        source, operands = program(
            "convolution_gpu_picture.cl",
            op.steps,
            width,
            device,
            (),
            SOURCE_TYPE=op.source.ctype,
            TARGET_TYPE=target.ctype,
            MATRIX_UNITS=True,
            ITEMS=_ITEMS,
            OWN_ROWS=_OWN_ROWS,
            OWN_COLUMNS=columns,
            COLUMNS=columns,
            INPUTS=op.source.shape[1],
            PIXEL=self._pixel_values,
            RECTIFIES=pool.rectifies,
            **axis_defines(TILE=self._tile, WINDOW=op.window, STRIDE=op.stride),
            **axis_defines(POOL=pool.kernel, POOL_STRIDE=pool.stride),
        )
        depth = round_up(op.window[0] * round_up(op.window[1] * self._pixel_values, width), 2 * width)
        shape, (down, across) = (ceil_div(outputs, columns), columns, depth), self._counts(self._tile)
        weights = Tensor.of(Derived(shape, _as_in_patch, (op.weights, shape, self._pixel_values, width), target.dtype))
        arguments: list[Argument] = [op.source, op.source.strides, op.source.shape[2:], weights, padded_bias(op)]
        arguments += [target, target.pitch, target.shape[2:], op.target.shape[2:], round_up(outputs, width)]
        arguments += [divisor(shape[0]), divisor(across), divisor(down), op.pad, (pool.rows.pad, pool.columns.pad)]
        grid = images * down * across * shape[0] * _ITEMS
        return [turnable(Launch(source, "convolve_and_pool", [*arguments, *operands], (grid,), (_ITEMS,)))]


def _as_in_patch(weights: Array, shape: tuple[int, int, int], pixel_values: int, width: int) -> Array:
    """Each row of the window takes whole chunks."""
    outputs, inputs, height, _ = weights.shape
    pixels = np.pad(weights.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, pixel_values - inputs)])
    rows = pixels.reshape(outputs, height, -1)
    windows = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % width)]).reshape(outputs, -1)
    matrix = np.pad(windows, [(0, shape[0] * shape[1] - outputs), (0, shape[2] - windows.shape[1])])
    return for_matrix_units(matrix.reshape(shape), "mma", width)
