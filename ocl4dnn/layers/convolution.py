"""Convolution and Deconvolution."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Count, Layer, Param
from ocl4dnn.layers.registry import register
from ocl4dnn.ops import convolution
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.tensor import Shape, Tensor


@register("Convolution")
class Convolution(Layer):
    param_field = "convolution_param"
    bottoms = tops = Count(least=1)

    def _pair(self, name: str, short: str, default: int) -> tuple[int, int]:
        values = list(getattr(self.param, name)) or [default]
        if short and self.param.HasField(f"{short}_h"):
            return getattr(self.param, f"{short}_h"), getattr(self.param, f"{short}_w")
        return values[0], values[-1]

    def setup(self) -> None:
        self.window = self._pair("kernel_size", "kernel", 0)
        self.stride = self._pair("stride", "stride", 1)
        self.pad = self._pair("pad", "pad", 0)
        self.dilation = self._pair("dilation", "", 1)

    def params(self, bottom: Sequence[Shape]) -> list[Param]:
        outputs = self.param.num_output
        shape = (outputs, bottom[0][1] // self.param.group, *self.window)
        params = [Param("weights", shape, self.stated("weight_filler"))]
        return [*params, Param("bias", (outputs,), self.stated("bias_filler"))] if self.param.bias_term else params

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        axes = zip(bottom[0][2:], self.window, self.stride, self.pad, self.dilation, strict=True)
        return [
            (bottom[0][0], self.param.num_output, *((n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes))
        ]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        bias = self.weights(1) if self.param.bias_term else filled((self.param.num_output,), 0.0)
        geometry = self.stride, self.pad, self.dilation, self.param.group
        return [convolution.Convolution(bottom[0], top[0], self.weights(0), bias, *geometry)]
