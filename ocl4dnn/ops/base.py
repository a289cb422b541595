"""What every op has: tensors that it reads and writes, and kernel candidates that compute it."""

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, TypeVar

from ocl4dnn.ops.tensor import Tensor, round_up
from ocl4dnn.record import Record
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import Source

AnyOp = TypeVar("AnyOp", bound="Op")
Argument = Tensor | int | float | tuple[int, ...]
"""A Tensor becomes a buffer and an offset (`TENSOR` in common.h), and a tuple of n ints becomes an `intn`."""


@dataclass(slots=True)
class Launch:
    source: Source
    kernel: str
    arguments: Sequence[Argument]
    """A tensor that the op does not hold is scratch space, or a constant if made by `Tensor.of`."""
    grid: tuple[int, ...]
    group: tuple[int, ...]
    can_turn: bool = False


class Candidate(NamedTuple):
    name: str
    launches: Callable[[], list[Launch]]


class Origin(NamedTuple):
    """The layer that an op stands for."""

    position: int
    where: str


class Layout(enum.Enum):
    """What an op's kernels need of memory. The planner inserts copies wherever a tensor does not comply."""

    DENSE = enum.auto()
    """Every tensor is row-major without gaps, in the type that the layer gave it."""
    STRIDED = enum.auto()
    """Any strides and any float type."""
    FOLLOWS = enum.auto()
    """`source` and `target` are both dense, or both channels-last, in one float type. Other tensors are dense."""
    CHANNELS_LAST = enum.auto()
    """All but constants are channels-last in whole vectors, in the plan's float type."""


class Op(Record):
    """The Tensor fields of a subclass are inputs, unless `writes` names them."""

    origins: tuple[Origin, ...] = field(default=(), kw_only=True, repr=False)
    apart: tuple["Op", ...] = field(default=(), kw_only=True, repr=False)
    """The ops that a GPU's join has made into this one."""

    writes: ClassVar[tuple[str, ...]] = ("target",)
    layout: ClassVar[Layout] = Layout.DENSE
    positions: ClassVar[tuple[str, ...]] = ()
    """The fields that hold masks, indices or coordinates, which a net keeps out of half precision."""

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        """Those that fit these tensors and this device, best first. The last, "universal", is plain OpenCL C 1.2."""
        raise NotImplementedError

    @property
    def flops(self) -> int:
        """Floating-point operations, a multiply-add counting as two."""
        return sum(tensor.size for tensor in self.outputs)

    @property
    def inputs(self) -> list[Tensor]:
        return [tensor for name, value in vars(self).items() if name not in self.writes for tensor in _tensors(value)]

    @property
    def outputs(self) -> list[Tensor]:
        return [tensor for name in self.writes for tensor in _tensors(getattr(self, name))]

    def map_tensors(self: AnyOp, on_input: Callable[[Tensor], Tensor], on_output: Callable[[Tensor], Tensor]) -> AnyOp:
        """This op with each tensor replaced."""
        changes: dict[str, Any] = {}
        for name, value in vars(self).items():
            if _tensors(value):
                change = on_output if name in self.writes else on_input
                changes[name] = change(value) if isinstance(value, Tensor) else tuple(map(change, value))
        return self.changed(**changes)

    def changed(self: AnyOp, **changes: Any) -> AnyOp:
        """`dataclasses.replace`, without the checks that are most of its time."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), **changes)
        return other

    def signature(self) -> str:
        """What kind of work this is and how large, as a key for tuning results."""
        described = (f"{item.name}={_describe(getattr(self, item.name))}" for item in fields(self) if item.repr)
        return f"{type(self).__name__}({', '.join(described)})"


class Following(Op):
    """An op on images that has kernels for dense and for channels-last memory, and keeps whichever it is given."""

    source: Tensor
    target: Tensor

    layout: ClassVar[Layout] = Layout.FOLLOWS

    @property
    def prefers_channels_last(self) -> bool:
        """Whether to leave a channels-last source so. If not, the planner makes it dense first."""
        return True

    @property
    def has_kernel(self) -> bool:
        """Whether a candidate handles the strides of `source` and `target`."""
        both_last = bool(self.source.pitch and self.target.pitch) and self.prefers_channels_last
        return both_last or (self.source.is_dense and self.target.is_dense)


def per_element(source: Source, kernel: str, arguments: Sequence[Argument], count: int, device: Capabilities) -> Launch:
    """A launch of at least `count` work-items in one dimension. The kernel returns early in the surplus ones."""
    group = min(256 if device.is_gpu else 64, device.max_group_size)
    return Launch(source, kernel, arguments, (round_up(count, group),), (group,))


def turnable(launch: Launch) -> Launch:
    """The launch of a kernel that takes `turn` before these arguments: see common.h."""
    return Launch(launch.source, launch.kernel, [0, *launch.arguments], launch.grid, launch.group, can_turn=True)


def _tensors(value: object) -> tuple[Tensor, ...]:
    if isinstance(value, Tensor):
        return (value,)
    return value if isinstance(value, tuple) and value and isinstance(value[0], Tensor) else ()


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.ctype}{list(value.shape)}/{list(value.strides)}"
    if isinstance(value, tuple):
        return f"({','.join(map(_describe, value))})"
    if hasattr(value, "signature"):
        return str(value.signature())
    return str(getattr(value, "shape", value))
