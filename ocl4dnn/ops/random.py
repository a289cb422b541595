"""The random factors of a Dropout that samples."""

from collections.abc import Iterator
from dataclasses import field
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Op, per_element
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


class KeepAtRandom(Op):
    """Each value of `target` is `kept`, or with probability `ratio` zero.

    The draws follow from the seed and the count of passes, so a blob that is computed afterwards sees the same ones.
    """

    passes: Tensor
    next_passes: Tensor
    target: Tensor
    ratio: float
    kept: float
    seed: int = field(repr=False)

    writes: ClassVar[tuple[str, ...]] = ("target", "next_passes")

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        source, count = specialise("keep_at_random.cl"), self.target.size
        arguments: list[Argument] = [
            self.passes,
            self.next_passes,
            self.target,
            count,
            self.seed,
            self.ratio,
            self.kept,
        ]
        yield Candidate("universal", lambda: [per_element(source, "keep_at_random", arguments, max(count, 1), device)])
