"""A CPU kernel for the copy that shuffles the channels of channels-last images."""

from collections.abc import Iterator

from ocl4dnn.ops.base import Argument, Candidate, Launch
from ocl4dnn.ops.tensor import Shape, Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

_MOST_WAYS = 8
_VALUES_EACH = 8192


def interleaving(
    source: Tensor, target: Tensor, sizes: Shape, strides: list[Shape], device: Capabilities
) -> Iterator[Candidate]:
    """A candidate, if the copy deals a few runs out in turn. The strides are the target's and the source's."""
    ways, length, rows = (*sizes, 1)[:3]
    to, of = ((*steps, 0) for steps in strides)
    same_floats = source.dtype == target.dtype and source.dtype.startswith("float")
    if len(sizes) > 3 or ways > _MOST_WAYS or length < 4 or to[:2] != (1, ways) or of[1] != 1 or not same_floats:
        return
    width = min(device.vector_width, 1 << length.bit_length() - 1)
    rows_each = ceil_div(_VALUES_EACH, ways * length)
    arguments: list[Argument] = [rows, rows_each, length, of[0], source, of[2], target, to[2]]
    if ways * length <= _VALUES_EACH:  # a long row would keep all but one core idle
        program = specialise("interleave.cl", TYPE=source.ctype, WAYS=ways, WIDTH=width)
        launch = Launch(program, "interleave", arguments, (ceil_div(rows, rows_each),), (1,))
        yield Candidate("cpu_interleave", lambda: [launch])
