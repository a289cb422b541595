"""Chains of elementwise steps, which run as a kernel of their own or as the epilogue of another."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence

from ocl4dnn.ops.base import Argument
from ocl4dnn.ops.constant import Constant, zero_padded
from ocl4dnn.ops.functions import RELU, Function
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.record import Record
from ocl4dnn.runtime.source import float_literal

MOST_OPERANDS = 12
"""Tensors in one chain, so that a kernel's arguments stay within OpenCL's 1024 bytes."""
CHANNEL_PADDING = 256
"""An epilogue's per-channel operands can be read up to a multiple of this."""

_OPERAND_NAMES = "abcdefgh"
_MOST_CHAINS = 1024
_chains: dict[object, str] = {}
"""Each new size of a net asks for the same texts again."""


class Step(Record):
    """One function, applied to the result of the step before it."""

    function: Function
    operands: tuple[Tensor | float, ...] = ()
    """A tensor has the shape of `x`: use `Tensor.broadcast`. A float is built into the program."""

    def map_tensors(self, change: Callable[[Tensor], Tensor]) -> "Step":
        if not self.operands:
            return self
        return Step(self.function, tuple(change(x) if isinstance(x, Tensor) else x for x in self.operands))

    def signature(self) -> str:
        return self.function.signature()


def operand_tensors(steps: Iterable[Step]) -> list[Tensor]:
    return [operand for step in steps for operand in step.operands if isinstance(operand, Tensor)]


def channel_constant(operand: Tensor) -> Constant | None:
    """The constant, if the operand is one with a value for each channel (axis 1)."""
    constant = operand.storage.constant
    if constant is None or len(operand.shape) < 2 or operand.offset or operand.storage.nbytes != 4 * operand.shape[1]:
        return None
    moving = [(axis, stride) for axis, stride in enumerate(operand.strides) if stride and operand.shape[axis] > 1]
    return constant if moving in ([], [(1, 1)]) and (moving or operand.shape[1] == 1) else None


def chain_code(steps: Sequence[Step], kinds: Sequence[str], widths: Collection[int]) -> str:
    """The text of `generated.h`: for each width a function `steps<width>(x, operands...)`, and a macro
    `EACH_OPERAND(DO)` that expands to `DO(name, type, kind)` for each tensor operand."""
    forms = [(step.function, *(x.ctype if isinstance(x, Tensor) else repr(x) for x in step.operands)) for step in steps]
    key = (*forms, *kinds, *widths)
    if (code := _chains.get(key)) is None:
        if len(_chains) >= _MOST_CHAINS:
            _chains.clear()
        code = _chains[key] = _chain_code(steps, kinds, widths)
    return code


def _chain_code(steps: Sequence[Step], kinds: Sequence[str], widths: Collection[int]) -> str:
    tensors = operand_tensors(steps)
    each = " ".join(f"DO(operand{index}, {tensor.ctype}, {kinds[index]})" for index, tensor in enumerate(tensors))
    functions = [_function(f"steps{width}", steps, len(tensors), width) for width in sorted(set(widths))]
    return "\n".join([f"#define EACH_OPERAND(DO) {each}", *functions])


def constant_chain(function: str, steps: Sequence[Step], width: int) -> str:
    """A function of one vector, for steps without tensor operands."""
    return _function(function, steps, 0, width)


def _function(function: str, steps: Sequence[Step], tensor_count: int, width: int) -> str:
    vector = f"vector{width}"
    names = (f"operand{index}" for index in range(tensor_count))
    lines = [f"INLINE {vector} {function}({vector} x{''.join(f', {vector} {name}' for name in names)}) {{"]
    indices = iter(range(tensor_count))
    for step in steps:
        values = [f"operand{next(indices)}" if isinstance(x, Tensor) else float_literal(x) for x in step.operands]
        named = list(zip(_OPERAND_NAMES[: len(values)], values, strict=True))
        expression = step.function.expression
        if step.function.scalar_only and width > 1:
            lines.append(f"    {{ {vector} lanes = x;")
            for lane in "0123456789abcdef"[:width]:
                bound = "".join(f", {name} = (({vector})({value})).s{lane}" for name, value in named)
                lines.append(f"      {{ const float x = lanes.s{lane}{bound}; lanes.s{lane} = {expression}; }}")
            lines.append("      x = lanes; }")
        else:
            bound = "".join(f"const {vector} {name} = {value}; " for name, value in named)
            lines.append(f"    {{ {bound}x = {expression}; }}")
    return "\n".join([*lines, "    return x;", "}"])


def epilogue(steps: Sequence[Step], width: int, *, shares_program: bool = False) -> tuple[str, list[Argument]]:
    """The generated code and the trailing arguments of a kernel that includes `epilogue.h`.

    Each tensor operand is a per-channel constant, or channels-last in vectors of `width`. Most nets have a ReLU
    after some convolutions and nothing after others. With `shares_program` one build serves both.
    """
    if shares_program and all(step.function is RELU for step in steps):
        return f"#define EPILOGUE_WIDTH {width}\n#define FLOORED", [0.0 if steps else -math.inf]
    kinds: list[str] = []
    arguments: list[Argument] = []
    for operand in operand_tensors(steps):
        constant = channel_constant(operand)
        kinds.append("PER_CHANNEL" if constant else "PER_PIXEL")
        arguments += [Tensor.of(zero_padded(constant, CHANNEL_PADDING)), 0] if constant else [operand, operand.pitch]
    return f"#define EPILOGUE_WIDTH {width}\n{chain_code(steps, kinds, [width])}", arguments
