"""What a convolution computes. The kernels' files read this description, and op.py lists their candidates."""

import math
from collections.abc import Callable
from dataclasses import field
from typing import ClassVar, TypeVar

import numpy as np

from ocl4dnn.ops.base import Layout, Op
from ocl4dnn.ops.constant import Array, Constant, Derived
from ocl4dnn.ops.steps import Step, operand_tensors
from ocl4dnn.ops.tensor import Tensor

Pair = tuple[int, int]
AnySpec = TypeVar("AnySpec", bound="ConvolutionSpec")


class ConvolutionSpec(Op):
    """`target = steps(source * weights + bias)`, for N x C x H x W tensors.

    Candidates get a target, residual operands and (unless `reads_any_strides`) a source that are channels-last in
    whole vectors: of the device's width, and of 8 halves at least. Spare channels of the source may hold NaN.
    """

    source: Tensor
    target: Tensor
    weights: Constant
    """Outputs x inputs of a group x height x width, also when `transposed`."""
    bias: Constant
    stride: Pair = (1, 1)
    pad: Pair = (0, 0)
    dilation: Pair = (1, 1)
    groups: int = 1
    transposed: bool = False
    """Deconvolution: input pixel `i` adds to output `i * stride - pad + tap * dilation`."""
    steps: tuple[Step, ...] = ()
    precision: str = "fp32"
    rectified: bool = field(default=False, repr=False)
    """The source comes from a ReLU, so much of it is zero. Only the choice of a kernel depends on this."""

    layout: ClassVar[Layout] = Layout.CHANNELS_LAST

    @property
    def window(self) -> Pair:
        return self.weights.shape[2], self.weights.shape[3]

    @property
    def is_depthwise(self) -> bool:
        return self.groups == self.source.shape[1] == self.target.shape[1] and self.groups > 1

    @property
    def is_flat(self) -> bool:
        """Whether the pixels of the source and the target correspond one to one."""
        return (self.window, self.stride, self.pad) == ((1, 1), (1, 1), (0, 0))

    @property
    def reads_any_strides(self) -> bool:
        """A picture's few channels are read where they lie, in float32 or the plan's type."""
        return self.source.shape[1] <= 4 and self.groups == 1 and not self.transposed

    @property
    def flops(self) -> int:
        batch, _, height, width = (self.source if self.transposed else self.target).shape
        return 2 * batch * height * width * math.prod(self.weights.shape)

    @property
    def inputs(self) -> list[Tensor]:
        return [self.source, *operand_tensors(self.steps)]

    def map_tensors(
        self: AnySpec, on_input: Callable[[Tensor], Tensor], on_output: Callable[[Tensor], Tensor]
    ) -> AnySpec:
        steps = tuple(step.map_tensors(on_input) for step in self.steps)
        return self.changed(source=on_input(self.source), target=on_output(self.target), steps=steps)


def swap_sides(weights: Constant, groups: int) -> Constant:
    """Weights of outputs x inputs of a group x window as inputs x outputs of a group x window, or the reverse."""
    first, second, *window = weights.shape
    return Derived((second * groups, first // groups, *window), _swapped, (weights, groups))


def _swapped(weights: Array, groups: int) -> Array:
    return np.ascontiguousarray(weights.reshape(groups, len(weights) // groups, weights.shape[1], -1).swapaxes(1, 2))
