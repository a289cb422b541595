"""Two ops that the planner has made one, so that a single kernel may compute both."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from ocl4dnn.ops.base import Candidate, Launch, Op
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities

AnyJoined = TypeVar("AnyJoined", bound="Joined")


class Joined(Op):
    """The result of `first` is the source of `second`, and nothing else reads it. One of them is a convolution."""

    first: Op
    second: Op

    @property
    def flops(self) -> int:
        return self.first.flops + self.second.flops

    @property
    def inputs(self) -> list[Tensor]:
        return self.first.inputs + self.second.inputs[1:]

    @property
    def outputs(self) -> list[Tensor]:
        return self.second.outputs

    def map_tensors(
        self: AnyJoined, on_input: Callable[[Tensor], Tensor], on_output: Callable[[Tensor], Tensor]
    ) -> AnyJoined:
        first = self.first.map_tensors(on_input, on_input)
        return self.changed(first=first, second=self.second.map_tensors(on_input, on_output))

    def fallbacks(self, device: Capabilities) -> tuple[Candidate, Candidate]:
        """One op after the other: by the best candidate of each, and by the universal ones."""
        apart = partial(self._apart, device)
        return Candidate("separately", partial(apart, 0)), Candidate("universal", partial(apart, -1))

    def _apart(self, device: Capabilities, rank: int) -> list[Launch]:
        return [launch for op in (self.first, self.second) for launch in list(op.candidates(device))[rank].launches()]


def parts_of(op: Op) -> list[Op]:
    """The ops that were joined, in order, or else this one alone."""
    return parts_of(op.first) + parts_of(op.second) if isinstance(op, Joined) else [op]
