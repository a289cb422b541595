"""Turns what a detector predicts into the corners of boxes."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar

from ocl4dnn.ops.base import Argument, Candidate, Launch, Layout, Op, per_element
from ocl4dnn.ops.tensor import Tensor, ceil_div
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

_CPU_RUN = 1024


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
        if not device.is_gpu:
            together = device.vector_width // 4 if self.offsets.shape[2] == 1 else 1
            yield Candidate("cpu_vector", partial(self._launches, device, together, _CPU_RUN))
        yield Candidate("universal", partial(self._launches, device, 1, 1))

    def _launches(self, device: Capabilities, together: int, run: int) -> list[Launch]:
        images, priors, sets, _ = self.offsets.shape
        source = specialise(
            "decode_boxes.cl",
            WIDTH=4 * together,
            RUN=run,
            CODING=self.coding,
            PIXEL=float(self.in_pixels),
            SCALED=self.variances is not None,
            CLIP=self.clip_to is not None,
        )
        count = images * sets * ceil_div(priors, run)
        arguments: list[Argument] = [
            *(count, sets, priors, self.offsets, self.priors, priors if self.priors.shape[0] > 1 else 0),
            *(self.variances or self.priors, self.target, *(self.clip_to or (0.0, 0.0))),
        ]
        if run > 1:
            return [Launch(source, "decode_boxes", arguments, (count,), (1,))]
        return [per_element(source, "decode_boxes", arguments, count, device)]


class YoloBoxes(Op):
    """YOLO's boxes for one grid, each with its likeliest class. They go by row, column and anchor."""

    source: Tensor
    """Images x (anchors x (x, y, width, height, objectness, classes...)) x rows x columns."""
    anchors: Tensor
    """Anchors x (width, height), in cells."""
    scores: Tensor
    """Images x boxes."""
    boxes: Tensor
    """Images x boxes x (x1, y1, x2, y2, class)."""
    softmax: bool
    """Whether classes exclude each other. If not, each has a sigmoid."""

    writes: ClassVar[tuple[str, ...]] = ("scores", "boxes")
    layout: ClassVar[Layout] = Layout.STRIDED

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        source = specialise("yolo_boxes.cl", TYPE=self.source.ctype, SOFTMAX=self.softmax)
        arguments: list[Argument] = [
            *(self.source, self.source.shape, self.source.strides, self.anchors, self.anchors.shape[0]),
            *(self.scores, self.scores.strides[0], self.boxes, self.boxes.strides[0]),
        ]
        yield Candidate("universal", lambda: [per_element(source, "yolo_boxes", arguments, self.scores.size, device)])
