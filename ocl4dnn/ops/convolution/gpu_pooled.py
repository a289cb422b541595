"""A picture's convolution and the pooling after it, in one launch on a GPU."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ocl4dnn.ops.base import Candidate, Op
from ocl4dnn.ops.convolution import gpu_picture
from ocl4dnn.ops.convolution.gpu_program import Offer
from ocl4dnn.ops.convolution.gpu_separable import one_after_the_other
from ocl4dnn.ops.convolution.op import Convolution
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities


@dataclass(frozen=True)
class Pooled(Op):
    """The convolution's result is the largest tensor of most nets, and here it is never stored."""

    convolution: Convolution
    pool: Pool

    @property
    def precision(self) -> str:
        return self.convolution.precision

    @property
    def flops(self) -> int:
        return self.convolution.flops + self.pool.flops

    @property
    def inputs(self) -> list[Tensor]:
        return self.convolution.inputs

    @property
    def outputs(self) -> list[Tensor]:
        return self.pool.outputs

    def map_tensors(self, on_input: Callable[[Tensor], Tensor], on_output: Callable[[Tensor], Tensor]) -> "Pooled":
        convolution = self.convolution.map_tensors(on_input, on_input)
        return self.changed(convolution=convolution, pool=self.pool.map_tensors(on_input, on_output))

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        yield from (Candidate(offer.name, offer.launches) for offer in self.offers(device))
        yield from one_after_the_other(self.convolution, self.pool, device)

    def offers(self, device: Capabilities) -> Iterator[Offer]:
        return gpu_picture.offers(self.convolution, device, self.pool)
