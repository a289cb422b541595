"""A CPU kernel for the copy between dense and channels-last images."""

from collections.abc import Iterator

from ocl4dnn.ops.base import Argument, Candidate, Launch
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

_SIDE = 128


def transposing(
    source: Tensor, target: Tensor, sizes: Shape, strides: list[Shape], device: Capabilities
) -> Iterator[Candidate]:
    """A candidate, if the copy swaps two axes of a vector or more. The strides are the target's and the source's."""
    columns, rows, matrices = (*sizes, 1)[:3]
    to, of = ((*steps, 0) for steps in strides)
    swaps = len(sizes) <= 3 and to[0] == of[1] == 1 and of[0] > 1
    if (
        swaps
        and min(columns, rows) >= device.vector_width
        and source.dtype == target.dtype
        and source.dtype.startswith("float")
    ):
        program = specialise("transpose.cl", TYPE=source.ctype, WIDTH=device.vector_width, SIDE=_SIDE)
        arguments: list[Argument] = [columns, rows, source, of[0], of[2], target, to[1], to[2]]
        grid = ceil_div(columns, _SIDE), ceil_div(rows, _SIDE), matrices
        yield Candidate("cpu_transpose", lambda: [Launch(program, "transpose_matrices", arguments, grid, (1, 1, 1))])
