"""Softmax kernels for GPUs. Programs follow the length of a line, and not how many lines there are."""

from collections.abc import Iterator
from functools import partial

from ocl4dnn.ops.base import Candidate, Launch
from ocl4dnn.ops.shares import Teams, group_size, power_above, power_below
from ocl4dnn.ops.softmax.lines import Lines
from ocl4dnn.ops.tensor import ITEM_SIZES, ceil_div, round_up
from ocl4dnn.runtime.capabilities import Capabilities

_MOST_HELD_FLOATS = 32
_STREAMED_FLOATS = 16
_LEAST_SIDE_BY_SIDE = 8  # lines that one load of a group should cover, to use whole sectors of memory
_SIDEWAYS_WIDTH = 4
_LEAST_SIDEWAYS_SIZE = 2**24


def candidates(lines: Lines, device: Capabilities) -> Iterator[Candidate]:
    if _has_sideways_vectors(lines):
        teams = _teams(lines, group_size(device, 128), 1)
        sideways = partial(_launches, lines, device, teams, _SIDEWAYS_WIDTH, lines.length, resident=True)
        yield Candidate("gpu_sideways", sideways)
    width = _row_width(lines) if lines.are_rows else 1
    across = 1 if lines.are_rows else min(power_above(lines.inner), _LEAST_SIDE_BY_SIDE)
    vectors = ceil_div(lines.length, width)
    size = power_above(ceil_div(vectors, _MOST_HELD_FLOATS // width))
    if lines.are_rows:
        size = max(size, min(power_below(vectors // 2), 32))
    if size * across <= group_size(device, 1024):
        teams = _teams(lines, max(group_size(device), size * across), size)
        held = min(round_up(ceil_div(vectors, size), 2), _MOST_HELD_FLOATS // width)
        yield Candidate("gpu_registers", partial(_launches, lines, device, teams, width, held, resident=True))
    held = _STREAMED_FLOATS // width
    size = min(power_above(ceil_div(vectors, held)), max(group_size(device, device.largest_team) // across, 1))
    teams = _teams(lines, max(group_size(device), size * across), size)
    yield Candidate("gpu_streamed", partial(_launches, lines, device, teams, width, held, resident=False))


def _has_sideways_vectors(lines: Lines) -> bool:
    """Single values are too narrow to use all of memory's speed, which in a huge blob is worth another program."""
    source = lines.source
    places = (lines.inner, *source.strides[:2], source.offset, lines.target.offset)
    aligned = lines.are_columns and all(place % _SIDEWAYS_WIDTH == 0 for place in places)
    return aligned and source.size >= _LEAST_SIDEWAYS_SIZE and lines.length <= _MOST_HELD_FLOATS


def _teams(lines: Lines, group: int, size: int) -> Teams:
    return Teams(group, 1 if lines.are_rows else group // size, size)


def _row_width(lines: Lines) -> int:
    """The most values, in up to 16 bytes, of which every row is a whole number of aligned vectors."""
    widest = 16 // max(ITEM_SIZES[tensor.dtype] for tensor in (lines.source, lines.target))
    apart = lines.source.strides[0] if lines.count > 1 else 0
    places = (lines.length, apart, lines.source.offset, lines.target.offset)
    return next(width for width in (8, 4, 2, 1) if width <= widest and all(place % width == 0 for place in places))


def _launches(
    lines: Lines, device: Capabilities, teams: Teams, width: int, held: int, *, resident: bool
) -> list[Launch]:
    sideways = width > 1 and not lines.are_rows
    source = lines.program(
        "softmax_gpu.cl",
        WIDTH=width,
        SIDEWAYS=sideways,
        RESIDENT=resident,
        HELD=held,
        GROUP=teams.group,
        EXCHANGE=teams.exchange(device),
    )
    tasks = lines.count // width if sideways else lines.count
    lines_ahead = device.compute_units // 2 if teams.size == 1024 else 0
    return [teams.launch(source, "softmax_teams", lines.arguments(), tasks, lines_ahead)]
