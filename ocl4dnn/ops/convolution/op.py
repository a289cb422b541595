"""The convolution op: its description, and the list of its kernel candidates."""

from collections.abc import Iterator

from ocl4dnn.ops.base import Candidate
from ocl4dnn.ops.convolution import cpu, universal
from ocl4dnn.ops.convolution.spec import ConvolutionSpec
from ocl4dnn.runtime.capabilities import Capabilities


class Convolution(ConvolutionSpec):
    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if device.is_gpu:
            from ocl4dnn.ops.convolution import gpu  # with YAML, which a program on a CPU need not wait for

            yield from gpu.candidates(self, device)
        else:
            yield from cpu.candidates(self, device)
        yield universal.candidate(self, device)
