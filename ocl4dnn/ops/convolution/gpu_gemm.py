"""Convolution on a GPU as a tiled matrix product, in plain arithmetic or on matrix units."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from ocl4dnn.ops.base import Argument, Launch, per_element, turnable
from ocl4dnn.ops.chain import is_brief
from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.convolution.gpu_costs import BROKEN_CHAIN_TIME, extra_launch_time, stream_time
from ocl4dnn.ops.convolution.gpu_product import FILTERED, SCALARS, Product, packed_weights, product_of
from ocl4dnn.ops.convolution.gpu_program import (
    Offer,
    axis_defines,
    divisor,
    has_half_matrix_units,
    has_ptx,
    padded_bias,
    program,
)
from ocl4dnn.ops.convolution.gpu_tiles import PORTABLE, Tile, tiles
from ocl4dnn.ops.convolution.gpu_wgmma import wide_product
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import ITEM_SIZES, Tensor, ceil_div
from ocl4dnn.runtime import hopper
from ocl4dnn.runtime.capabilities import Capabilities

_CUTS = (2, 3, 4, 6, 8, 16, 32, 64)
_LEAST_CUT_DEPTH = 128
_GROUPS_PER_UNIT = 4
"""Cutting the depth cannot help once each compute unit has this many work-groups."""


class Filter(NamedTuple):
    """The depthwise convolution that makes the rows. See convolution_gpu_separable.h."""

    weights: Tensor
    window: tuple[int, int]
    code: str


def family_of(op: ConvolutionSpec, device: Capabilities) -> tuple[str, Product] | None:
    """The best family of tiles that can compute the op."""
    if has_half_matrix_units(device) and op.precision == "fp16" and (product := product_of(op, 8)):
        return "fp16", product
    family = op.precision if has_ptx(device) and op.precision != "fp16" else PORTABLE
    return (family, product) if (product := product_of(op, 4)) else None


def offers(op: ConvolutionSpec, device: Capabilities) -> Iterator[Offer]:
    if found := family_of(op, device):
        yield from offers_with(op, found[1], tiles(found[0]), device)


def offers_with(
    op: ConvolutionSpec, product: Product, choice: Iterable[Tile], device: Capabilities, before: Filter | None = None
) -> Iterator[Offer]:
    nbytes, sums_bytes = traffic(op), 4 * op.target.size
    brief, residual, extra_launch = is_brief(op, device), bool(_residuals(op)), extra_launch_time(op, device)
    for tile in choice:
        if not (tile.fits(device) and tile.can_read(product)):
            continue
        for cuts in (1,) if op.transposed else cut_counts(tile, product, device):
            name = tile.name if cuts == 1 else f"{tile.name}_cuts{cuts}"
            load = tile.load(product, cuts, nbytes, residual and cuts == 1, device)
            if brief and tile.fits_chain:
                load = load._replace(turns=ceil_div(tile.work_groups(product) * cuts, device.chain_groups))
            cost = tile.costs.of(load) + BROKEN_CHAIN_TIME * (brief and not tile.fits_chain)
            if cuts > 1:
                cost += extra_launch + stream_time(2 * cuts * sums_bytes, device)
            yield Offer(cost, name, partial(launches, op, product, tile, cuts, device, before))


def _residuals(op: ConvolutionSpec) -> list[Tensor]:
    return [tensor for tensor in op.inputs[1:] if not tensor.storage.constant]


def traffic(op: ConvolutionSpec) -> int:
    """The fewest bytes that must be read and written."""
    skipped = math.prod(op.stride) if op.window == (1, 1) and not op.transposed else 1
    residuals = sum(tensor.nbytes for tensor in _residuals(op))
    weights = math.prod(op.weights.shape) * ITEM_SIZES[op.target.dtype]
    return op.source.nbytes // skipped + residuals + weights + op.target.nbytes


def cut_counts(tile: Tile, product: Product, device: Capabilities) -> list[int]:
    """Into how many parts the depth may be cut, for more work-groups at the price of a second launch."""
    steps = tile.steps(product)
    most = min(_GROUPS_PER_UNIT * device.compute_units // tile.work_groups(product), product.depth // _LEAST_CUT_DEPTH)
    return sorted({1, *(ceil_div(steps, ceil_div(steps, cuts)) for cuts in _CUTS if cuts <= most)})


def launches(
    op: ConvolutionSpec, product: Product, tile: Tile, cuts: int, device: Capabilities, before: Filter | None
) -> list[Launch]:
    if cuts == 1:
        return [multiply(op, product, tile, 1, device, before)]
    batch, *rest = op.target.shape
    sums = Tensor.new_channels_last((cuts * batch, *rest), product.width)
    bare = replace(op, target=sums.narrow(0, 0, batch), bias=filled(op.bias.shape, 0.0), steps=())
    source, operands = program("convolution_gpu_cuts.cl", op.steps, 4, device, TARGET_TYPE=op.target.ctype)
    vectors = ceil_div(op.target.shape[1], 4)
    arguments: list[Argument] = [sums, sums.pitch, cuts, product.rows, divisor(vectors), padded_bias(op)]
    arguments += [op.target, op.target.pitch, *operands]
    add = per_element(source, "add_cuts", arguments, product.rows * vectors, device)
    return [multiply(bare, product, tile, cuts, device, before), add]


def multiply(
    op: ConvolutionSpec, product: Product, tile: Tile, cuts: int, device: Capabilities, before: Filter | None
) -> Launch:
    y, x, width = product.y, product.x, product.width
    x = replace(x, window=1, pad=0) if tile.taps > 1 else x
    outputs, inputs = op.weights.shape[0] // op.groups, op.weights.shape[1]
    vectors, is_copied = product.reading != SCALARS, product.reading not in (SCALARS, FILTERED)
    options: tuple[str, ...] = (f"-cl-nv-maxrregcount={tile.registers}",) if tile.registers else ()
    options += (hopper.OPTION,) if tile.warp_groups else ()
    source, operands = program(
        "convolution_gpu_gemm.cl",
        op.steps,
        width,
        device,
        options,
        SOURCE_TYPE=op.source.ctype,
        TARGET_TYPE=op.target.ctype,
        ROWS=tile.rows,
        COLUMNS=tile.columns,
        CHUNKS=tile.chunks,
        OWN_ROWS=tile.own_rows,
        OWN_COLUMNS=tile.own_columns,
        SLICES=tile.slices,
        STAGES=tile.stages_for(tile.work_groups(product) * cuts, device),
        ITEMS=tile.items,
        MATRIX_UNITS=tile.matrix_units,
        WARP_GROUPS=tile.warp_groups,
        TAPS=tile.taps,
        PROLOGUE=is_copied and before is not None,
        READING=product.reading,
        RAGGED=vectors and inputs % width > 0,
        ASYNC_ROWS=is_copied and has_ptx(device) and (op.source.dtype == "float16") == (width == 8),
        TRANSPOSED=op.transposed,
        **axis_defines(WINDOW=before.window if before else (1, 1)),
    )
    weights = Tensor.of(packed_weights(op, product, (tile.columns, tile.depth, tile.taps), tile.units))
    steps = tile.steps(product)
    cut_stride = op.target.storage.size // cuts
    arguments: list[Argument] = [op.source, weights, padded_bias(op), op.target, op.target.pitch, cut_stride, outputs]
    arguments += [product.rows, product.columns, steps, ceil_div(steps, cuts)]
    arguments += [divisor(ceil_div(product.columns, tile.columns)), divisor(op.groups)]
    arguments += [_strides(op.source, vectors), op.source.shape[2:], inputs, divisor(x.size), divisor(y.size)]
    arguments += [divisor(product.tap_depth // width if vectors else inputs), divisor(x.window), y.window]
    arguments += [(y.stride, x.stride), (y.pad, x.pad), (y.dilation, x.dilation)]
    if op.transposed:
        cell_channels = product.columns // (y.cell * x.cell)
        arguments += [divisor(cell_channels), divisor(x.cell), y.cell, (y.crop, x.crop), op.target.shape[2:]]
    if before:
        source = source._replace(generated=f"{source.generated}\n{before.code}")
        arguments += [before.weights, before.weights.shape[1]]
    if tile.warp_groups:
        source = source._replace(generated=f"{source.generated}\n{wide_product(tile)}")
    grid = tile.work_groups(product) * tile.items, cuts
    return turnable(Launch(source, "multiply", [*arguments, *operands], grid, (tile.items, 1)))


def _strides(source: Tensor, vectors: bool) -> tuple[int, ...]:
    """An axis of one entry may have any stride, but vectors run along the channels."""
    return (source.strides[0], 1, *source.strides[2:]) if vectors else source.strides
