"""Turns what a detector predicts into the corners of boxes."""

from collections.abc import Iterator
from dataclasses import dataclass

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op, per_element
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise


@dataclass(frozen=True)
class DecodeBoxes(Op):
    """SSD's boxes, from priors and offsets to them."""

    offsets: Tensor
    """Images x priors x sets x 4."""
    priors: Tensor
    """(1 or images) x priors x 4."""
    variances: Tensor | None
    """Priors x 4, which multiply the offsets."""
    target: Tensor
    """Images x sets x priors x 4."""
    coding: str
    """CORNER, CENTER_SIZE or CORNER_SIZE."""
    in_pixels: bool = False
    """A prior is `x2 - x1 + 1` wide."""
    clip_to: tuple[float, float] | None = None
    """The largest x and y."""

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        yield Candidate("universal", lambda: self._launches(device))

    def _launches(self, device: Capabilities) -> list[Launch]:
        images, priors, sets, _ = self.offsets.shape
        source = specialise(
            "decode_boxes.cl",
            CODING=self.coding,
            PIXEL=float(self.in_pixels),
            SCALED=self.variances is not None,
            CLIP=self.clip_to is not None,
        )
        count = images * sets * priors
        arguments: list[Argument] = [
            *(count, sets, priors, self.offsets, self.priors, priors if self.priors.shape[0] > 1 else 0),
            *(self.variances or self.priors, self.target, *(self.clip_to or (0.0, 0.0))),
        ]
        return [per_element(source, "decode_boxes", arguments, count, device)]
