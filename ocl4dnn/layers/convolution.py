"""Convolution over any number of axes, its transpose, and the layers that are special cases of it."""

import math
from collections.abc import Sequence
from typing import ClassVar

from ocl4dnn.layers.base import Count, Layer, Param
from ocl4dnn.layers.lowering import Ops
from ocl4dnn.layers.registry import register
from ocl4dnn.layers.window import Window, unfold
from ocl4dnn.ops import convolution
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import Constant, filled, reshaped
from ocl4dnn.ops.convolution.spec import swap_sides
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape
from ocl4dnn.ops.window import Axis


class Linear(Layer):
    """A layer with `num_output`, weights and an optional bias."""

    def setup(self) -> None:
        if not self.param.num_output:
            self.fail(f"{self.param_field} needs a num_output of at least 1")

    def weights_and_bias(self, shape: Shape, outputs: int) -> list[Param]:
        weights = Param("weights", shape, self.stated("weight_filler"))
        return [weights, Param("bias", (outputs,), self.stated("bias_filler"))] if self.param.bias_term else [weights]

    def bias(self, outputs: int) -> Constant:
        return self.weights(1) if self.param.bias_term else filled((outputs,), 0.0)


@register("Convolution", "NdConvolution")
class Convolution(Linear):
    """Axes before `axis` are batch, and those after it are spatial. Several bottoms share the weights."""

    param_field = "convolution_param"
    bottoms = tops = Count(least=1)
    transposed: ClassVar[bool] = False

    def setup(self) -> None:
        super().setup()
        self.window = Window(self, self.transposed)

    def outputs_and_groups(self, channels: int) -> tuple[int, int]:
        return self.param.num_output, self.param.group

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        channels = bottom[0][self.param.axis]
        outputs, groups = self.outputs_and_groups(channels)
        leading = (channels, outputs // groups) if self.transposed else (outputs, channels // groups)
        return self.weights_and_bias((*leading, *(axis.kernel for axis in self.window.axes(bottom[0]))), outputs)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        if len(bottom) != self.top_count:
            self.fail(f"it needs a top for each bottom, but has {self.top_count} for {len(bottom)}")
        self.require_equal_shapes(bottom)
        axes = self.window.axes(bottom[0])
        channels = bottom[0][self.param.axis]
        if not channels:
            self.fail(f"the bottom of {format_shape(bottom[0])} has no channels")
        outputs, groups = self.outputs_and_groups(channels)
        if not groups or channels % groups or outputs % groups:
            self.fail(f"group: {groups} must divide both the bottom's {channels} channels and num_output: {outputs}")
        return [(*bottom[0][: self.param.axis], outputs, *(axis.output for axis in axes))] * len(bottom)

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops = Ops()
        shape = bottom[0].shape
        batch, channels = math.prod(shape[: self.param.axis]), shape[self.param.axis]
        axes = self.window.axes(shape)
        *depths, rows, columns = [Axis()] * (2 - len(axes)) + axes
        for source, target in zip(bottom, top, strict=True):
            if depths:
                self._in_depth(ops, source.reshape(batch, channels, *(axis.size for axis in axes)), target, axes)
            else:
                images = source.reshape(batch, channels, rows.size, columns.size)
                results = target.reshape(batch, target.shape[self.param.axis], rows.output, columns.output)
                ops.append(self._planar(images, results, channels, rows, columns))
        return ops

    def _planar(self, source: Tensor, target: Tensor, channels: int, rows: Axis, columns: Axis) -> Op:
        outputs, groups = self.outputs_and_groups(channels)
        shape = (outputs, source.shape[1] // groups, rows.kernel, columns.kernel)
        stored = self.weights(0)
        weights = reshaped(swap_sides(stored, groups) if self.transposed else stored, shape)
        geometry = (rows.stride, columns.stride), (rows.pad, columns.pad), (rows.dilation, columns.dilation)
        return convolution.Convolution(source, target, weights, self.bias(outputs), *geometry, groups, self.transposed)

    def _in_depth(self, ops: Ops, source: Tensor, target: Tensor, axes: Sequence[Axis]) -> None:
        """Along all axes but the last two, taps become channels and outputs become images of a 2-D convolution."""
        *depths, rows, columns = axes
        batch, channels = source.shape[:2]
        outputs = target.shape[self.param.axis]
        stacked = channels * math.prod(axis.kernel for axis in depths)
        slices, plane = math.prod(axis.output for axis in depths), rows.size * columns.size
        planes = source.reshape(batch * channels, math.prod(axis.size for axis in depths), plane)
        unfolded = unfold(ops, planes, depths).reshape(batch, stacked, slices * plane)
        pixels = ops.map(unfolded.transpose(0, 2, 1)).reshape(batch * slices, rows.size, columns.size, stacked)
        results = Tensor.new((batch * slices, outputs, rows.output, columns.output))
        ops.append(self._planar(pixels.transpose(0, 3, 1, 2), results, channels, rows, columns))
        ops.map(
            results.reshape(batch, slices, outputs, rows.output * columns.output).transpose(0, 2, 1, 3), into=target
        )


@register("Deconvolution")
class Deconvolution(Convolution):
    transposed = True


@register("DepthwiseConvolution")
class DepthwiseConvolution(Convolution):
    """Each channel is a group, unless `group` is stated."""

    def outputs_and_groups(self, channels: int) -> tuple[int, int]:
        return self.param.num_output, self.param.group if self.param.HasField("group") else channels


@register("ConvolutionDepthwise")
class ConvolutionDepthwise(Convolution):
    """Each channel is a group, whatever `group` says."""

    def setup(self) -> None:
        self.window = Window(self)

    def outputs_and_groups(self, channels: int) -> tuple[int, int]:
        return self.param.num_output or channels, channels


@register("Im2col")
class Im2col(Layer):
    """What each tap of a convolution would see, as channels."""

    param_field = "convolution_param"

    def setup(self) -> None:
        self.window = Window(self)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        axes = self.window.axes(bottom[0])
        channels = bottom[0][self.param.axis] * math.prod(axis.kernel for axis in axes)
        return [(*bottom[0][: self.param.axis], channels, *(axis.output for axis in axes))]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        ops, axes = Ops(), self.window.axes(bottom[0].shape)
        plane = math.prod(axis.size for axis in axes)
        unfold(ops, bottom[0].reshape(bottom[0].size // plane, plane, 1), axes, into=top[0])
        return ops


@register("InnerProduct")
class InnerProduct(Linear):
    """Axes from `axis` on are one vector of inputs."""

    param_field = "inner_product_param"

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        outputs, inputs = self.param.num_output, math.prod(bottom[0][self.param.axis :])
        return self.weights_and_bias((inputs, outputs) if self.param.transpose else (outputs, inputs), outputs)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        axis = self.require_axis(self.param.axis, bottom[0])
        if 0 in bottom[0][axis:]:
            self.fail(f"the items of a bottom of {format_shape(bottom[0])} are empty")
        return [(*bottom[0][:axis], self.param.num_output)]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        weights = self.weights(0)
        if self.param.transpose:
            weights = swap_sides(weights, 1)
        return [product(bottom[0], top[0], weights, self.bias(self.param.num_output))]


def product(source: Tensor, target: Tensor, weights: Constant, bias: Constant) -> Op:
    """Rows of the source times weights of outputs x inputs, as a convolution of 1x1 images."""
    outputs, inputs = weights.shape
    rows = target.size // outputs
    images, results = source.reshape(rows, inputs, 1, 1), target.reshape(rows, outputs, 1, 1)
    return convolution.Convolution(images, results, reshaped(weights, (outputs, inputs, 1, 1)), bias)
