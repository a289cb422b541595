"""Elementwise arithmetic between strided tensors. With no steps it is the one strided copy."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import ClassVar

from ocl4dnn.errors import Error
from ocl4dnn.ops.base import Argument, Candidate, Launch, Layout, Op, per_element
from ocl4dnn.ops.interleave import interleaving
from ocl4dnn.ops.steps import Step, chain_code, operand_tensors
from ocl4dnn.ops.tensor import ITEM_SIZES, Shape, Tensor, ceil_div
from ocl4dnn.ops.transpose import transposing
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

_MOST_AXES = 8
_CPU_TILE = 4096
_CPU_GATHER_COLUMNS = 256
_GPU_ROWS = 16
_LEAST_IN_ROWS = 4096
"""Values for each compute unit. With fewer, each is better off with a work-item of its own."""


class Pointwise(Op):
    """`target = steps(source)`. The source, the target and every operand have one shape."""

    source: Tensor
    target: Tensor
    steps: tuple[Step, ...] = ()

    layout: ClassVar[Layout] = Layout.STRIDED

    @property
    def flops(self) -> int:
        return self.target.size * len(self.steps)

    @property
    def inputs(self) -> list[Tensor]:
        return [self.source, *operand_tensors(self.steps)]

    def map_tensors(self, on_input: Callable[[Tensor], Tensor], on_output: Callable[[Tensor], Tensor]) -> "Pointwise":
        steps = tuple(step.map_tensors(on_input) for step in self.steps)
        return self.changed(source=on_input(self.source), target=on_output(self.target), steps=steps)

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        tensors = [self.target, *self.inputs]
        sizes, strides = _walk(tensors)
        launch = partial(self._launches, sizes, strides, device)
        gathers = any(steps[0] not in (0, 1) for steps in strides)
        if not device.is_gpu:
            if not self.steps:
                yield from interleaving(self.source, self.target, sizes, strides, device)
                yield from transposing(self.source, self.target, sizes, strides, device)
            columns = min(sizes[0], _CPU_GATHER_COLUMNS if gathers else _CPU_TILE)
            width = device.vector_width if strides[0][0] == 1 else 1
            yield Candidate("cpu_vector", partial(launch, width, (columns, _CPU_TILE // columns), tiled=True))
        elif strides[0][0] == 1 and sizes[0] % 4 == 0 and all(map(_aligned_to_four, tensors, strides)):
            yield Candidate("gpu_vector", partial(launch, 4, (4, 1)))
        elif sizes[1] >= _GPU_ROWS and self.target.size >= _LEAST_IN_ROWS * device.compute_units:
            yield Candidate("gpu_rows", partial(launch, 1, (1, _GPU_ROWS)))
        yield Candidate("universal", partial(launch, 1, (1, 1)))

    def _launches(
        self,
        sizes: Shape,
        strides: list[Shape],
        device: Capabilities,
        width: int,
        tile: tuple[int, int],
        tiled: bool = False,
    ) -> list[Launch]:
        kinds = [{0: "REPEATED", 1: "ADJACENT"}.get(steps[0], "SCATTERED") for steps in strides]
        exact_ints = self.source.dtype == self.target.dtype == "int32"  # copied as bits
        source = specialise(
            "pointwise.cl",
            generated=chain_code(self.steps, kinds[2:], {1, width}),
            SOURCE_TYPE="float" if exact_ints else self.source.ctype,
            TARGET_TYPE="float" if exact_ints else self.target.ctype,
            BYTES=any(ITEM_SIZES[tensor.dtype] == 1 for tensor in (self.source, self.target)),
            SOURCE_KIND=kinds[1],
            WIDTH=width,
            ROWS=1 if tiled else tile[1],
            SPREAD=not tiled and tile[1] > 1 and "SCATTERED" not in kinds,
            TILED=tiled,
        )
        count = ceil_div(sizes[0], tile[0]) * ceil_div(sizes[1], tile[1]) * math.prod(sizes[2:])
        arguments: list[Argument] = [count, _eight(sizes, 1), *tile]
        for tensor, steps in zip([self.target, *self.inputs], strides, strict=True):
            arguments += [tensor, _eight(steps, 0)]
        if tiled:
            return [Launch(source, "pointwise", arguments, (count,), (1,))]
        return [per_element(source, "pointwise", arguments, count, device)]


def copy(source: Tensor, target: Tensor) -> Pointwise:
    """A copy in row-major order. Where the shapes differ, one side must be dense."""
    view = target.try_reshape(source.shape)
    return Pointwise(source, view) if view else Pointwise(source.reshape(*target.shape), target)


def _walk(tensors: list[Tensor]) -> tuple[Shape, list[Shape]]:
    """Sizes, and each tensor's strides, over the fewest axes (two at least), the target's fastest first."""
    target = tensors[0]
    axes = sorted((axis for axis, size in enumerate(target.shape) if size != 1), key=lambda a: abs(target.strides[a]))
    sizes: list[int] = []
    columns: list[Shape] = []
    for axis in axes:
        column = tuple(tensor.strides[axis] for tensor in tensors)
        if sizes and column == tuple(stride * sizes[-1] for stride in columns[-1]):
            sizes[-1] *= target.shape[axis]
        else:
            sizes.append(target.shape[axis])
            columns.append(column)
    if len(sizes) > _MOST_AXES:
        raise Error(f"this needs {len(sizes)} separate axes, and the limit is {_MOST_AXES}")
    while len(sizes) < 2:
        columns.append((0 if sizes else 1,) * len(tensors))
        sizes.append(1)
    return tuple(sizes), list(zip(*columns, strict=True))


def _aligned_to_four(tensor: Tensor, strides: Shape) -> bool:
    return strides[0] != 1 or all(value % 4 == 0 for value in (tensor.offset, *strides[1:]))


def _eight(values: Shape, filler: int) -> Shape:
    return values + (filler,) * (_MOST_AXES - len(values))
