"""Reads label sequences out of a net that was trained with CTC."""

from collections.abc import Iterator
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Op, per_element
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


class DecodeGreedily(Op):
    scores: Tensor
    """Steps x sequences x classes."""
    going: Tensor
    """Steps x sequences. A 0 after the first step ends a sequence."""
    labels: Tensor
    """Sequences x steps, filled up with -1."""
    costs: Tensor
    """For each sequence, minus the sum of the chosen scores."""
    blank: int
    merge_repeats: bool

    writes: ClassVar[tuple[str, ...]] = ("labels", "costs")

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        tensors = (self.scores, self.going, self.labels, self.costs)
        arguments: list[Argument] = [*self.scores.shape, self.blank, int(self.merge_repeats), *tensors]
        launch = per_element(specialise("ctc_decode.cl"), "ctc_decode", arguments, self.costs.size, device)
        yield Candidate("universal", lambda: [launch])
