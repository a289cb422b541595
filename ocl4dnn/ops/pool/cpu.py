"""Pooling kernels for CPU vector units. The choice never depends on the image's size, so neither do the programs."""

from collections.abc import Iterator
from functools import partial

from ocl4dnn.ops.base import Argument, Candidate, Launch
from ocl4dnn.ops.pool.spec import PoolSpec
from ocl4dnn.ops.shares import cpu_share, outgrows_cache, power_below
from ocl4dnn.ops.tensor import ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source

_MOST_UNROLLED_CELLS = 25
_MOST_PLANAR_STRIDE = 4
_MOST_PLANAR_KERNEL = 16
_SMALL_SIDE = 32
_BLOCK_VECTORS = 32


def planar_candidates(op: PoolSpec, device: Capabilities) -> Iterator[Candidate]:
    large = Candidate("cpu_large", partial(_large_planar, op, device))
    planes = Candidate("cpu_planes", partial(_planes, op, device))
    if not _is_unrolled(op):
        yield from [large] * op.has_solid_windows
        return
    if not op.has_solid_windows:
        yield planes
        return
    ranked = [planes, large]
    if op.target.shape[3] < 3 and op.kernel[0] * op.kernel[1] > _MOST_UNROLLED_CELLS:
        ranked.reverse()
    if _has_small_planes(op):
        small = Candidate("cpu_small_planes", partial(_small_planes, op, device))
        ranked.insert(0 if ranked[0] is not large and is_better_across_planes(op, device) else 2, small)
    yield from ranked


def _is_unrolled(op: PoolSpec) -> bool:
    too_wide = max(op.stride) > _MOST_PLANAR_STRIDE or max(op.rows.span, op.columns.span) > _MOST_PLANAR_KERNEL
    return not (op.window_varies or too_wide)


def _has_small_planes(op: PoolSpec) -> bool:
    return max(*op.source.shape[2:], *op.target.shape[2:]) <= _SMALL_SIDE


def is_better_across_planes(op: PoolSpec, device: Capabilities) -> bool:
    """Whether to give each plane a lane. That kernel goes by axes too, and needs no shuffles for a stride."""
    (images, channels, _, columns), width = op.target.shape, device.vector_width
    fits = op.is_planar and op.has_solid_windows and _is_unrolled(op) and _has_small_planes(op)
    suits = columns < 0.4 * round_up(columns, width) or op.kernel[1] > 2 * op.stride[1] or op.stride[1] > 2
    return fits and suits and images * channels >= 4 * width


def channels_last_candidates(op: PoolSpec, device: Capabilities) -> Iterator[Candidate]:
    if not op.window_varies and op.kernel[0] * op.kernel[1] <= _MOST_UNROLLED_CELLS and op.is_compact:
        overlaps = op.stride[0] < op.kernel[0] and not (op.mask or op.is_dilated)
        yield Candidate("cpu_pixels", partial(_pixels, op, device, *((2, 2) if overlaps else (1, 1))))
    if op.has_solid_windows:
        yield Candidate("cpu_large", partial(_large_channels_last, op, device))


def _shared_out(
    op: PoolSpec, device: Capabilities, source: Source, kernel: str, tasks: int, *more: Argument
) -> list[Launch]:
    share = cpu_share(device, tasks, max(op.source.size, op.flops // 4))
    return [Launch(source, kernel, [*op.arguments(), share, *more], (ceil_div(tasks, share),), (1,))]


def _planes_program(op: PoolSpec, device: Capabilities) -> Source:
    return op.program("pool_cpu_planes.cl", device, WIDTH=device.vector_width, SMALL_SIDE=_SMALL_SIDE)


def _planes(op: PoolSpec, device: Capabilities) -> list[Launch]:
    rows, past_cache = op.target.size // op.target.shape[3], outgrows_cache(op.source, *op.outputs)
    return _shared_out(op, device, _planes_program(op, device), "pool_planes", rows, past_cache)


def _small_planes(op: PoolSpec, device: Capabilities) -> list[Launch]:
    blocks = ceil_div(op.target.shape[0] * op.target.shape[1], device.vector_width)
    past_cache = outgrows_cache(op.source, *op.outputs)
    return _shared_out(op, device, _planes_program(op, device), "pool_small_planes", blocks, past_cache)


def _large_planar(op: PoolSpec, device: Capabilities) -> list[Launch]:
    source = op.program("pool_cpu_large.cl", device, fixed=False, WIDTH=device.vector_width, PLANAR=True)
    return _shared_out(op, device, source, "pool_whole_planes" if op.is_global else "pool_windows", op.target.size)


def _channel_vectors(op: PoolSpec, device: Capabilities) -> tuple[int, int]:
    """The width of a vector, and the channel at which a pixel's last one begins."""
    channels, width = op.source.shape[1], device.vector_width
    if op.source.has_vectors_of(width) and op.target.has_vectors_of(width):
        return width, round_up(channels, width) - width
    width = min(width, power_below(channels))
    return width, channels - width


def _pixels(op: PoolSpec, device: Capabilities, rows: int, columns: int) -> list[Launch]:
    width, last_channel = _channel_vectors(op, device)
    source = op.program("pool_pixels.cl", device, WIDTH=width, ROWS=rows, COLUMNS=columns)
    bands = op.target.shape[0] * op.slices * ceil_div(op.counts[1], rows)
    return _shared_out(op, device, source, "pool_pixels", bands, last_channel)


def _large_channels_last(op: PoolSpec, device: Capabilities) -> list[Launch]:
    width, last_channel = _channel_vectors(op, device)
    source = op.program("pool_cpu_large.cl", device, fixed=False, WIDTH=width, PLANAR=False, BLOCK=_BLOCK_VECTORS)
    images, channels, height, row = op.target.shape
    tasks = images * height * row * ceil_div(channels, _BLOCK_VECTORS * width)
    return _shared_out(op, device, source, "pool_windows", tasks, last_channel)
