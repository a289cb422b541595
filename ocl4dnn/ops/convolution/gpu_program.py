"""What the GPU convolution candidates have in common: how programs are built, and their usual arguments."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ocl4dnn.ops.base import Argument, Launch
from ocl4dnn.ops.constant import zero_padded
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.steps import CHANNEL_PADDING, Step, epilogue
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source, specialise


class Offer(NamedTuple):
    """A candidate, and the microseconds that it is expected to take."""

    cost: float
    name: str
    launches: Callable[[], list[Launch]]


def has_ptx(device: Capabilities) -> bool:
    """Whether there are asynchronous copies, and matrix units for tf32 and halves."""
    return device.ptx_level >= 80


def has_half_matrix_units(device: Capabilities) -> bool:
    return device.ptx_level >= 75


def program(
    file: str,
    steps: Sequence[Step],
    width: int,
    device: Capabilities,
    options: tuple[str, ...] = (),
    **defines: bool | int | str,
) -> tuple[Source, list[Argument]]:
    """The program, and the arguments of its epilogue."""
    generated, operands = epilogue(steps, width)
    source = specialise(file, generated=generated, options=options, PTX=has_ptx(device), WIDTH=width, **defines)
    return source, operands


def divisor(value: int) -> tuple[int, int, int, int]:
    """A `Divisor`: for any n below 2**31, `n // value == ((n * multiplier >> 32) + n) >> shift`."""
    shift = (value - 1).bit_length()
    multiplier = (((1 << shift) - value) << 32) // value + 1
    return value, multiplier - (multiplier >> 31 << 32), shift, 0


def padded_bias(op: ConvolutionSpec) -> Tensor:
    return Tensor.of(zero_padded(op.bias, CHANNEL_PADDING))


def block_counts(op: ConvolutionSpec, block: tuple[int, int]) -> tuple[int, int]:
    """How many blocks of outputs cover the height and the width. The outputs of one lie `dilation` apart."""
    down, across = (
        ceil_div(size, length * step) * step
        for size, length, step in zip(op.target.shape[2:], block, op.dilation, strict=True)
    )
    return down, across


def axis_defines(**pairs: tuple[int, int]) -> dict[str, int]:
    return {f"{name}_{axis}": value for name, pair in pairs.items() for axis, value in zip("YX", pair, strict=True)}
