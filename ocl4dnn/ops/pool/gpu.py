"""Pooling kernels for GPUs."""

import math
from collections.abc import Iterator
from functools import partial

from ocl4dnn.ops.base import Candidate, Launch, per_element, turnable
from ocl4dnn.ops.pool.spec import PoolSpec
from ocl4dnn.ops.shares import Teams, group_size, power_above, power_below, team_to_fill
from ocl4dnn.ops.tensor import ITEM_SIZES, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source

_MOST_UNROLLED_CELLS = 25
_MOST_UNROLLED_STRIDE = 5
_LOAD_BYTES = 16
_BUSY_COLUMNS = 2048
_LOADS_IN_FLIGHT = 4  # IN_FLIGHT of pool_gpu_team.cl


def planar_candidates(op: PoolSpec, device: Capabilities) -> Iterator[Candidate]:
    if _is_small(op):
        in_bytes = ITEM_SIZES[op.source.dtype] == 1
        rows = 4 if in_bytes or (op.stride[0] == 1 and op.source.dtype == "float16") else 2
        if op.is_dilated:  # only in a tall tile do the windows of one work-item share rows
            rows = 8 if device.most_sums > 32 and not (op.mask or in_bytes) else 4
        columns, most = (8, 16) if in_bytes else (4 if op.stride[1] == 1 else 2, 4)
        run = math.gcd(columns * op.stride[1], most)
        yield Candidate("gpu_planes", partial(_planes, op, device, rows, columns, run))
    if op.is_global and op.kernel[0] * op.kernel[1] <= 4 * group_size(device):
        yield Candidate("gpu_staged", partial(_staged_planes, op, device))
    if _suits_columns(op, device):
        yield Candidate("gpu_columns", partial(_by_columns, op, device))
    if op.has_solid_windows:
        yield Candidate("gpu_team", partial(_planar_teams, op, device))


def channels_last_candidates(op: PoolSpec, device: Capabilities) -> Iterator[Candidate]:
    if _is_small(op):
        side = 2 if op.stride == (1, 1) and not (op.mask or op.is_dilated) else 1
        yield Candidate("gpu_pixels", partial(_pixels, op, device, side, side))
    if op.has_solid_windows:
        yield Candidate("gpu_team", partial(_channels_last_teams, op, device))


def _is_small(op: PoolSpec) -> bool:
    unrolls = op.kernel[0] * op.kernel[1] <= _MOST_UNROLLED_CELLS and max(op.stride) <= _MOST_UNROLLED_STRIDE
    return unrolls and op.is_compact and not op.window_varies


def _suits_columns(op: PoolSpec, device: Capabilities) -> bool:
    width, lines = op.source.shape[3], op.target.size // op.target.shape[3]
    is_plain = op.has_solid_windows and not (op.mask or op.is_global or _is_small(op)) and op.method != "STOCHASTIC"
    is_busy = lines * width >= _BUSY_COLUMNS * device.compute_units
    return is_plain and is_busy and width <= _LOADS_IN_FLIGHT * group_size(device)


def _widest_load(op: PoolSpec) -> int:
    return _LOAD_BYTES // ITEM_SIZES[op.source.dtype]


def _channel_width(op: PoolSpec) -> int:
    widths = (width for width in (16, 8, 4, 2, 1) if width <= _widest_load(op))
    return next(width for width in widths if op.source.has_vectors_of(width) and op.target.has_vectors_of(width))


def _planes(op: PoolSpec, device: Capabilities, rows: int, columns: int, run: int) -> list[Launch]:
    source = op.program("pool_gpu_planes.cl", device, WIDTH=1, ROWS=rows, COLUMNS=columns, RUN=run)
    (images, channels), (slices, height, width) = op.target.shape[:2], op.counts
    reads_runs = op.source.shape[3] % run == 0 and op.source.offset % run == 0
    aligned = reads_runs and width % columns == 0 and all(tensor.offset % columns == 0 for tensor in op.outputs)
    count = images * channels * slices * ceil_div(height, rows) * (width // columns if aligned else width)
    return [per_element(source, "pool_aligned" if aligned else "pool_unaligned", op.arguments(), count, device)]


def _pixels(op: PoolSpec, device: Capabilities, rows: int, columns: int) -> list[Launch]:
    lanes = _channel_width(op)
    source = op.program("pool_pixels.cl", device, WIDTH=lanes, ROWS=rows, COLUMNS=columns)
    (images, channels), (slices, height, width) = op.target.shape[:2], op.counts
    count = images * slices * ceil_div(height, rows) * ceil_div(width, columns) * ceil_div(channels, lanes)
    return [turnable(per_element(source, "pool_pixels", op.arguments(), count, device))]


def _team_program(op: PoolSpec, device: Capabilities, teams: Teams, *, width: int, planar: bool) -> Source:
    return op.program(
        "pool_gpu_team.cl",
        device,
        fixed=False,
        WIDTH=width,
        PLANAR=planar,
        RUN=_widest_load(op),
        STAGED=_LOADS_IN_FLIGHT * teams.group,
        GROUP=teams.group,
        EXCHANGE=teams.exchange(device),
    )


def _staged_planes(op: PoolSpec, device: Capabilities) -> list[Launch]:
    group, run = group_size(device), _widest_load(op)
    room = (_LOADS_IN_FLIGHT * group - 1) * run  # the first plane may begin anywhere in a run
    teams = Teams(group, 1, group // min(power_below(room // (op.kernel[0] * op.kernel[1])), group))
    source = _team_program(op, device, teams, width=1, planar=True)
    return [teams.launch(source, "pool_staged_planes", op.arguments(), op.target.size)]


def _by_columns(op: PoolSpec, device: Capabilities) -> list[Launch]:
    group = group_size(device)
    source = _team_program(op, device, Teams(group, 1, 1), width=1, planar=True)
    run = _LOADS_IN_FLIGHT * group // op.source.shape[3]
    groups = ceil_div(op.target.size // op.target.shape[3], run)
    return [Launch(source, "pool_by_columns", [*op.arguments(), run], (groups * group,), (group,))]


def _planar_teams(op: PoolSpec, device: Capabilities) -> list[Launch]:
    tasks, group = op.target.size, group_size(device)
    # Neighbouring work-items should read neighbouring cells, be it of one window or of several.
    coalescing = 32 if op.is_global else min(power_below(op.stride[1] // (2 if op.window_varies else 1) or 1), 32)
    least_cells = _LOADS_IN_FLIGHT * (_widest_load(op) if op.is_global else 1)
    useful = power_above(ceil_div(op.kernel[0] * op.kernel[1], least_cells))
    teams = Teams(group, 1, min(max(coalescing, team_to_fill(device, tasks)), useful, group))
    source = _team_program(op, device, teams, width=1, planar=True)
    return [teams.launch(source, "pool_whole_planes" if op.is_global else "pool_windows", op.arguments(), tasks)]


def _channels_last_teams(op: PoolSpec, device: Capabilities) -> list[Launch]:
    lanes, group = _channel_width(op), group_size(device)
    images, channels, height, width = op.target.shape
    vectors = ceil_div(channels, lanes)
    tasks = images * height * width * vectors
    useful = power_above(ceil_div(op.kernel[0] * op.kernel[1], _LOADS_IN_FLIGHT))
    size = min(team_to_fill(device, tasks), useful, max(group // min(power_below(vectors), 2), 1))
    teams = Teams(group, group // size, size)
    source = _team_program(op, device, teams, width=lanes, planar=False)
    return [teams.launch(source, "pool_windows", op.arguments(), tasks)]
