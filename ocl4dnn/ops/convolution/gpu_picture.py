"""A picture's convolution on matrix units, which can take in a MAX pooling. See convolution_gpu_picture.cl."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np

from ocl4dnn.ops.base import Argument, Launch, turnable
from ocl4dnn.ops.chain import is_brief
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.convolution.gpu_costs import BROKEN_CHAIN_TIME, blend, stream_time
from ocl4dnn.ops.convolution.gpu_product import for_matrix_units
from ocl4dnn.ops.convolution.gpu_program import Offer, axis_defines, divisor, has_ptx, padded_bias, program
from ocl4dnn.ops.convolution.spec import ConvolutionSpec, Pair
from ocl4dnn.ops.pool.spec import PoolSpec
from ocl4dnn.ops.tensor import ITEM_SIZES, Tensor, ceil_div, round_up
from ocl4dnn.ops.window import Axis
from ocl4dnn.runtime.capabilities import Capabilities

_TILES = (16, 16), (15, 17)
"""Pixels of the convolution in a work-group. The second suits windows that overlap."""
_ROWS = 256
_OWN_ROWS = 32
_MOST_PATCH_BYTES = 32_000
_MOST_POOL_WINDOW = 3
_STEP_TIME, _GROUP_TIME, _LONE_TIME = 0.12, 0.6, 4.0
"""Microseconds for a step and for the rest of a work-group of 64 columns among many, and at least for one alone."""


def offers(op: ConvolutionSpec, device: Capabilities, pool: PoolSpec | None = None) -> Iterator[Offer]:
    is_picture = op.reads_any_strides and op.dilation == (1, 1)
    if not (is_picture and op.precision != "fp32" and has_ptx(device)) or (pool and not _can_take_in(pool)):
        return
    width = _width(op)
    target, axes = (pool.target, (pool.rows, pool.columns)) if pool else (op.target, (Axis(), Axis()))
    tile = min(_TILES, key=lambda tile: math.prod(_tile_counts(tile, axes, target)))
    patch = ((size - 1) * stride + window for size, stride, window in zip(tile, op.stride, op.window, strict=True))
    if math.prod(patch) * _pixel_values(op) * 16 // width > _MOST_PATCH_BYTES:
        return
    columns = 32 if target.shape[1] <= 32 else 64
    groups = target.shape[0] * math.prod(_tile_counts(tile, axes, target)) * ceil_div(target.shape[1], columns)
    group_time = (_depth(op, width) / (2 * width) * _STEP_TIME + _GROUP_TIME) * columns / 64
    streaming = stream_time(op.source.nbytes + target.nbytes, device)
    cost = blend(ceil_div(groups, device.compute_units) * group_time, group_time + _LONE_TIME, streaming)
    cost += BROKEN_CHAIN_TIME * is_brief(op, device)
    rectifies = bool(pool and pool.rectifies)
    yield Offer(cost, "mma_picture", partial(_launches, op, target, axes, rectifies, tile, columns, width, device))


def _can_take_in(pool: PoolSpec) -> bool:
    is_plain = pool.method == "MAX" and pool.has_solid_windows and not (pool.mask or pool.adaptive)
    is_small = all(1 < axis.kernel <= _MOST_POOL_WINDOW for axis in (pool.rows, pool.columns))
    return is_plain and is_small and not pool.window_varies


def _tile_counts(tile: Pair, axes: tuple[Axis, Axis], target: Tensor) -> list[int]:
    pooled = ((size - axis.kernel) // axis.stride + 1 for size, axis in zip(tile, axes, strict=True))
    return list(map(ceil_div, target.shape[2:], pooled))


def _width(op: ConvolutionSpec) -> int:
    return 16 // ITEM_SIZES[op.target.dtype]


def _pixel_values(op: ConvolutionSpec) -> int:
    """Halves are read in pairs, so each window must begin on one."""
    return op.source.shape[1] + op.source.shape[1] * op.stride[1] % (_width(op) // 4)


def _depth(op: ConvolutionSpec, width: int) -> int:
    return round_up(op.window[0] * round_up(op.window[1] * _pixel_values(op), width), 2 * width)


def _launches(
    op: ConvolutionSpec,
    target: Tensor,
    axes: tuple[Axis, Axis],
    rectifies: bool,
    tile: Pair,
    columns: int,
    width: int,
    device: Capabilities,
) -> list[Launch]:
    (y, x), items = axes, _ROWS // _OWN_ROWS * 32
    source, operands = program(
        "convolution_gpu_picture.cl",
        op.steps,
        width,
        device,
        (),
        SOURCE_TYPE=op.source.ctype,
        TARGET_TYPE=target.ctype,
        MATRIX_UNITS=True,
        ITEMS=items,
        OWN_ROWS=_OWN_ROWS,
        OWN_COLUMNS=columns,
        COLUMNS=columns,
        INPUTS=op.source.shape[1],
        PIXEL=_pixel_values(op),
        RECTIFIES=rectifies,
        **axis_defines(TILE=tile, WINDOW=op.window, STRIDE=op.stride),
        **axis_defines(POOL=(y.kernel, x.kernel), POOL_STRIDE=(y.stride, x.stride)),
    )
    shape = (ceil_div(target.shape[1], columns), columns, _depth(op, width))
    recipe = op.weights, shape, _pixel_values(op), width
    weights = Tensor.of(Derived(shape, _in_runs, recipe, "float16" if width == 8 else "float32"))
    down, across = _tile_counts(tile, axes, target)
    arguments: list[Argument] = [op.source, op.source.strides, op.source.shape[2:], weights, padded_bias(op), target]
    arguments += [target.pitch, target.shape[2:], op.target.shape[2:], round_up(target.shape[1], width)]
    arguments += [divisor(shape[0]), divisor(across), divisor(down), op.pad, (y.pad, x.pad), *operands]
    groups = target.shape[0] * down * across * shape[0]
    return [turnable(Launch(source, "convolve_picture", arguments, (groups * items,), (items,)))]


def _in_runs(weights: Array, shape: tuple[int, int, int], pixel_values: int, width: int) -> Array:
    """In the order of the patch, with each row of the window in whole chunks."""
    outputs, inputs, height, _ = weights.shape
    pixels = np.pad(weights.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, pixel_values - inputs)])
    rows = pixels.reshape(outputs, height, -1)
    runs = np.pad(rows, [(0, 0), (0, 0), (0, -rows.shape[2] % width)]).reshape(outputs, -1)
    matrix = np.pad(runs, [(0, shape[0] * shape[1] - outputs), (0, shape[2] - runs.shape[1])])
    return for_matrix_units(matrix.reshape(shape), "mma", width)
