"""The plain convolution that every device can run and every other candidate is compared with."""

from ocl4dnn.ops.base import Argument, Candidate, Launch, per_element
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.ops.steps import epilogue
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


def candidate(op: ConvolutionSpec, device: Capabilities) -> Candidate:
    def launches() -> list[Launch]:
        generated, operands = epilogue(op.steps, 1)
        source = specialise(
            "convolution.cl",
            generated=generated,
            SOURCE_TYPE=op.source.ctype,
            TARGET_TYPE=op.target.ctype,
            TRANSPOSED=op.transposed,
        )
        arguments: list[Argument] = [op.source, op.source.shape, op.source.strides, op.target, op.target.shape]
        arguments += [op.target.pitch, Tensor.of(op.weights), Tensor.of(op.bias), op.groups]
        arguments += [op.window, op.stride, op.pad, op.dilation, *operands]
        return [per_element(source, "convolution", arguments, op.target.size, device)]

    return Candidate("universal", launches)
