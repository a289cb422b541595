"""Softmax kernels for CPU vector units."""

from collections.abc import Iterator
from functools import partial

from ocl4dnn.ops.base import Candidate, Launch
from ocl4dnn.ops.shares import cpu_share, outgrows_cache
from ocl4dnn.ops.softmax.lines import Lines
from ocl4dnn.ops.tensor import ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities

_ROOM_FLOATS = 36864
"""On a worker thread's stack. A row that is longer has its exponentials computed twice."""
_STRIP_VECTORS = 64
_LEAST_STRIP_VECTORS = 4
_SHORT_ROW_VECTORS = 4


def candidates(lines: Lines, device: Capabilities) -> Iterator[Candidate]:
    width = device.vector_width
    rows = Candidate("cpu_rows", partial(_by_lines, lines, device, "softmax_rows", 1))
    has_rows = lines.are_rows and lines.length >= width
    if has_rows and lines.length > _SHORT_ROW_VECTORS * width:
        yield rows
    side_by_side = []
    if lines.are_columns and lines.inner >= width and _vectors_in_room(lines, device) > _LEAST_STRIP_VECTORS:
        side_by_side.append(Candidate("cpu_columns", partial(_columns, lines, device)))
    if lines.length <= _room(device):
        side_by_side.append(Candidate("cpu_gathered", partial(_by_lines, lines, device, "softmax_gathered", width)))
    yield from reversed(side_by_side) if lines.length == 2 else side_by_side
    if has_rows and lines.length <= _SHORT_ROW_VECTORS * width:
        yield rows


def _room(device: Capabilities) -> int:
    return _ROOM_FLOATS // device.vector_width


def _vectors_in_room(lines: Lines, device: Capabilities) -> int:
    return _room(device) // (lines.length + 1)


def _launches(lines: Lines, device: Capabilities, kernel: str, share: int, items: int) -> list[Launch]:
    constants = {"WIDTH": device.vector_width, "ROOM": _room(device), "CACHE_HINTS": device.prefetch}
    source = lines.program("softmax_cpu.cl", KERNEL=kernel.upper(), PAIRS=lines.length == 2, **constants)
    arguments = [*lines.arguments(), share, outgrows_cache(lines.source, lines.target)]
    return [Launch(source, kernel, arguments, (items,), (1,))]


def _by_lines(lines: Lines, device: Capabilities, kernel: str, at_once: int) -> list[Launch]:
    share = round_up(cpu_share(device, lines.count, lines.source.size), at_once)
    return _launches(lines, device, kernel, share, ceil_div(lines.count, share))


def _columns(lines: Lines, device: Capabilities) -> list[Launch]:
    strip = min(_vectors_in_room(lines, device) - 1, _STRIP_VECTORS)
    strips = ceil_div(lines.inner // device.vector_width, strip)
    return _launches(lines, device, "softmax_columns", strip + 1, lines.source.shape[0] * strips)
