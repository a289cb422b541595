"""A convolution seen as one matrix product for each group, and its weights in the order that a tile reads them."""

import math

import numpy as np

from ocl4dnn.ops.constant import Array, Constant, Derived
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import ceil_div, round_up
from ocl4dnn.record import Record

Pair = tuple[int, int]
_Layout = tuple[tuple[int, ...], Pair, Pair, Pair, int, int]
POINTS, WINDOWS, SCALARS, FILTERED = "POINTS", "WINDOWS", "SCALARS", "FILTERED"
"""How the kernel gathers its rows. See convolution_gpu_loader.h."""


class Walk(Record):
    """How rows map to the source along one axis: tap `t` of row `i` reads `i * stride - pad + t * dilation`."""

    size: int
    window: int
    stride: int
    pad: int
    dilation: int
    cell: int = 1
    """Output pixels for each row. A transposed convolution is a plain one that makes `stride` pixels at a time."""
    crop: int = 0
    """Pixels of the first cell that lie outside the target."""


class Product(Record):
    y: Walk
    x: Walk
    groups: int
    rows: int
    columns: int
    tap_depth: int
    """Inputs of a group, padded to whole vectors unless they are read as scalars."""
    reading: str
    width: int
    """Values in sixteen bytes of local memory: 8 for the matrix units' halves, otherwise 4."""

    @property
    def depth(self) -> int:
        return self.y.window * self.x.window * self.tap_depth


def product_of(op: ConvolutionSpec, width: int) -> Product | None:
    """None if the groups' outputs are not whole vectors."""
    outputs, inputs = op.weights.shape[0] // op.groups, op.weights.shape[1]
    if op.groups > 1 and outputs % width:
        return None
    y, x = _walk(op, 0), _walk(op, 1)
    if op.reads_any_strides or (op.groups > 1 and inputs % width):
        reading = SCALARS
    else:
        reading = POINTS if op.window == (1, 1) and op.pad == (0, 0) and not op.transposed else WINDOWS
    rows, columns = op.target.shape[0] * y.size * x.size, y.cell * x.cell * round_up(outputs, width)
    tap_depth = inputs if reading == SCALARS else round_up(inputs, width)
    return Product(y, x, op.groups, rows, columns, tap_depth, reading, width)


def _walk(op: ConvolutionSpec, axis: int) -> Walk:
    size, window = op.target.shape[2 + axis], op.window[axis]
    stride, pad, dilation = op.stride[axis], op.pad[axis], op.dilation[axis]
    if not op.transposed:
        return Walk(size, window, stride, pad, dilation)
    if stride == 1:
        return Walk(size, window, 1, -pad, -dilation)
    skipped, crop = divmod(pad, stride)
    return Walk(ceil_div(size + crop, stride), (window - 1) * dilation // stride + 1, 1, -skipped, -1, stride, crop)


def packed_weights(op: ConvolutionSpec, product: Product, tile: tuple[int, int, int], units: str) -> Constant:
    """As groups x tiles x steps, for these matrix units and a tile with this many columns, depth and shared taps."""
    cells = product.y.cell, product.x.cell
    spacing = tuple(step if cell > 1 else 1 for step, cell in zip(op.dilation, cells, strict=True))
    shape = (op.groups, round_up(product.columns, tile[0]), round_up(product.depth, tile[1] * tile[2]))
    taps = product.y.window, product.x.window
    layout = (shape, cells, spacing, taps, product.columns // math.prod(cells), product.tap_depth)
    dtype = "float16" if product.width == 8 else "float32"
    return Derived(shape, _pack, (op.weights, layout, tile, units, product.width), dtype)


def _pack(weights: Array, layout: _Layout, tile: tuple[int, int, int], units: str, width: int) -> Array:
    matrix, (columns, step_depth, shared_taps) = _as_matrix(weights, *layout), tile
    depth = matrix.shape[2]
    if shared_taps > 1:  # each step holds its depth for every column of the window
        window, inputs = layout[3], layout[5]
        taps = matrix[..., : math.prod(window) * inputs].reshape(-1, *window, inputs).swapaxes(1, 2)
        taps = np.pad(taps.reshape(len(taps), shared_taps, -1), ((0, 0), (0, 0), (0, -window[0] * inputs % step_depth)))
        matrix = taps.reshape(len(taps), shared_taps, -1, step_depth).swapaxes(1, 2)
    matrix = matrix.reshape(-1, columns, depth)
    return matrix.transpose(0, 2, 1) if units == "gemm" else for_matrix_units(matrix, units, width)


def for_matrix_units(matrix: Array, units: str, width: int) -> Array:
    """Tiles x columns x depth, in the type and order of these units."""
    matrix = matrix.astype(np.float16) if width == 8 else _rounded_to_tf32(matrix)
    return _for_warp_groups(matrix, width) if units == "wgmma" else _for_warps(matrix, width)


def _for_warp_groups(matrix: Array, width: int) -> Array:
    """Steps x columns x chunks, with the columns in the order of `_for_warps`, and chunks placed like those of rows."""
    tiles, columns, _ = matrix.shape
    order = np.arange(columns).reshape(-1, 4, width // 2, 2).swapaxes(1, 2).reshape(-1, 1)
    chunks = np.arange(8) ^ np.arange(columns)[:, None] % 8
    return matrix.reshape(tiles, columns, -1, 8, width).swapaxes(1, 2)[:, :, order, chunks]


def _for_warps(matrix: Array, width: int) -> Array:
    # The operand of one product is 8 columns by 2 chunks. Lane 4 * column + i holds word i of both chunks, and loads
    # those of two products at once. Columns 2 * i and 2 * i + 1 of successive products are neighbouring channels.
    words = matrix.view(np.uint32).reshape(len(matrix), -1, 4, width // 4, 2, 2, matrix.shape[2] // (2 * width), 2, 4)
    tiles, vectors, column_pairs, loads, products, columns, parts, chunks, lanes = range(9)
    order = tiles, parts, vectors, loads, column_pairs, columns, lanes, products, chunks
    return np.ascontiguousarray(words.transpose(order)).view(matrix.dtype)


def _as_matrix(
    weights: Array, shape: tuple[int, ...], cells: Pair, spacing: Pair, taps: Pair, outputs: int, inputs: int
) -> Array:
    """Groups x (pixel of a cell, output) x (tap, input), filled up with zeros."""
    groups = shape[0]
    if weights.size == math.prod(shape) and math.prod(weights.shape[2:]) == 1:
        return weights.reshape(shape)
    weights = weights.reshape(groups, -1, *weights.shape[1:])
    matrix = np.zeros(shape, np.float32)
    for y, x in np.ndindex(weights.shape[3], weights.shape[4]):
        (tap_y, cell_y), (tap_x, cell_x) = divmod(y * spacing[0], cells[0]), divmod(x * spacing[1], cells[1])
        column, depth = (cell_y * cells[1] + cell_x) * outputs, (tap_y * taps[1] + tap_x) * inputs
        matrix[:, column : column + weights.shape[1], depth : depth + weights.shape[2]] = weights[..., y, x]
    return matrix


def _rounded_to_tf32(values: Array) -> Array:
    rounded = ((values.view(np.uint32) + np.uint32(0x1000)) & np.uint32(0xFFFFE000)).view(np.float32)
    return np.where(np.isnan(values), np.float32(np.nan), rounded)
