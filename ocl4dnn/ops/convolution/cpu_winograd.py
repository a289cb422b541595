"""Winograd's 3x3 convolution on a CPU, and when it beats the direct one."""

import math

import numpy as np

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import Array, Derived
from ocl4dnn.ops.convolution.cpu_tiles import CACHED_FLOATS, FETCH_COST, Tile, padded_bias, program_for, tiles_for
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.tensor import Tensor, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.memory import aligned_empty

TILE_SIZES = (4, 2)
_NEAR, _FAR = 0.625, 1.5
"""Interpolation points that round several times better than the usual 1 and 2."""
_POINTS = {2: (0.0, 1.0, -1.0), 4: (0.0, _NEAR, -_NEAR, _FAR, -_FAR)}
_SCRATCH_FLOATS = 120_000
"""About half of a typical L2 cache."""
_FEW_TILES = 32
_NEGLIGIBLE_FLOPS = 2_000_000
"""Below it, the best kernel saves microseconds, and a program of its own costs milliseconds at every start."""

_TRANSFORM_COST = 12
"""Of one point of one vector of channels, in vector multiply-adds."""


def fits(op: ConvolutionSpec) -> bool:
    plain = op.groups == 1 and not op.transposed and not op.reads_any_strides
    return plain and op.window == (3, 3) and op.stride == (1, 1)


def _grid(op: ConvolutionSpec, size: int) -> tuple[int, int]:
    """Tiles along x and y."""
    rows, columns = (ceil_div(n, size * step) * step for n, step in zip(op.target.shape[2:], op.dilation, strict=True))
    return columns, rows


def relative_cost(op: ConvolutionSpec, size: int, device: Capabilities) -> float:
    """The expected time, over the direct kernel's."""
    batch, outputs, height, width = op.target.shape
    depth, vectors = op.source.shape[1], ceil_div(outputs, device.vector_width)
    pixels, tiles, points = batch * height * width, batch * math.prod(_grid(op, size)), (size + 2) ** 2
    if op.flops < _NEGLIGIBLE_FLOPS and math.prod(op.weights.shape) < CACHED_FLOATS / 2:
        tiles, pixels = 100, 100 * size**2  # so the top of an image pyramid uses the program of its base
    products = points * depth * vectors * (max(tiles, FETCH_COST) + FETCH_COST / 4)
    transforms = points * tiles * (ceil_div(depth, device.vector_width) + vectors) * _TRANSFORM_COST
    return (products + transforms) / (9 * depth * vectors * max(pixels, FETCH_COST))


def launch(op: ConvolutionSpec, device: Capabilities, size: int) -> Launch:
    outputs, depth = op.weights.shape[:2]
    grid, points = _grid(op, size), (size + 2) ** 2
    tiles = op.target.shape[0] * math.prod(grid)
    tile = _register_tile(op, tiles, device)
    blocks, pitch = ceil_div(outputs, tile.block), round_up(depth, tile.width)
    # A chunk is long enough to pay for streaming all the weights, even if it then outgrows the cache.
    longest = max(_SCRATCH_FLOATS // (points * (pitch + tile.block)) // tile.pixels, 2 + depth // 128) * tile.pixels
    share = _share(tiles, blocks, longest, tile, device.compute_units)
    chunk = min(share[0], round_up(ceil_div(share[0], ceil_div(share[0], longest)), tile.pixels))
    items = ceil_div(blocks, share[1]), ceil_div(tiles, share[0])
    scratch_size = chunk * (points * pitch + tile.width + (points + 1) * tile.block)
    defines = tile.defines(device) | {"TILE": size, "NEAR": _NEAR, "FAR": _FAR}
    source, operands = program_for("convolution_cpu_winograd.cl", op, device, (), defines)
    packed = Derived((blocks, points, depth, tile.block), _transform_weights, (op.weights, size, tile.block))
    arguments: list[Argument] = [op.source, op.source.shape, op.source.pitch, op.target, op.target.shape]
    arguments += [op.target.pitch, Tensor.of(packed), padded_bias(op), Tensor.new((*items, scratch_size))]
    arguments += [scratch_size, pitch, op.pad, op.dilation[::-1], grid, chunk, share, *operands]
    return Launch(source, "winograd", arguments, items, (1, 1))


def _register_tile(op: ConvolutionSpec, tiles: int, device: Capabilities) -> Tile:
    choices = tiles_for(op, device)
    if tiles > _FEW_TILES or op.target.shape[1] < 6 * device.vector_width:
        return choices[0]
    # Memory is the limit. A pass prefetches one cache line a step, so only a narrow block gets all of the next in time.
    return next(tile for tile in choices if tile.vectors == 2)


def _share(tiles: int, blocks: int, chunk: int, tile: Tile, cores: int) -> tuple[int, int]:
    """The tiles and blocks of one work-item. Cores that split the blocks each transform the same inputs."""
    splits = [(ceil_div(tiles, cores // parts), ceil_div(blocks, parts)) for parts in range(1, min(cores, blocks) + 1)]

    def cost(split: tuple[int, int]) -> float:
        """For one point and one input channel."""
        own_tiles, own_blocks = split
        streams = ceil_div(own_tiles, chunk) * FETCH_COST / 2
        return own_blocks * tile.vectors * (own_tiles + streams) + own_tiles * _TRANSFORM_COST / tile.width

    return min(splits, key=cost)


def _transform_weights(weights: Array, size: int, block: int) -> Array:
    points = _POINTS[size]
    rows = [np.power(p, range(3)) / math.prod(p - other for other in points if other != p) for p in points]
    line = np.array([*rows, (0, 0, 1)])
    matrix = np.kron(line, line).astype(np.float32)
    outputs, depth = weights.shape[:2]
    packed = aligned_empty((ceil_div(outputs, block), len(matrix), depth, block))
    taps = np.empty((9, depth, block), np.float32)
    for target, first in zip(packed, range(0, outputs, block), strict=True):
        part = weights[first : first + block].reshape(-1, depth, 9)
        taps[:, :, : len(part)] = part.T
        taps[:, :, len(part) :] = 0
        # One large product would wake the threads of NumPy's BLAS, which then spin on the cores that the net needs.
        np.matmul(matrix, taps.swapaxes(0, 1), out=target.swapaxes(0, 1))
    return packed
