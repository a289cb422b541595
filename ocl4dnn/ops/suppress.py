"""Non-maximum suppression, which every detector ends with."""

from collections.abc import Iterator
from functools import partial

from ocl4dnn.ops.base import Argument, Candidate, Launch, Op
from ocl4dnn.ops.shares import group_size
from ocl4dnn.ops.tensor import Tensor, round_up
from ocl4dnn.runtime.capabilities import Capabilities
from ocl4dnn.runtime.source import specialise

_BATCH = 256
_LISTING_GROUP = 512


class Suppress(Op):
    """For each image and class, the best boxes that no better kept box overlaps too much. Rows left over are NaN."""

    scores: Tensor
    """Images x boxes x classes."""
    boxes: Tensor
    """Images x (1 or classes) x boxes x 4 or more: x1, y1, x2, y2, and values that are only passed on."""
    target: Tensor
    """Images x classes x the most boxes to keep x a score and a box."""
    overlap: float
    """The largest intersection over union that is allowed."""
    most_ranked: int
    least_score: float = float("-inf")
    """Only scores above it count."""
    eta: float = 1.0
    """Multiplies `overlap` after each kept box, while that is above a half."""
    skipped_class: int = -1
    in_pixels: bool = False
    """A box is `x2 - x1 + 1` wide."""

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if device.is_gpu:
            yield Candidate("gpu_group", partial(self._launches, min(_BATCH, device.max_group_size), 1))
        else:
            yield Candidate("cpu_vector", partial(self._launches, 1, device.vector_width))
        yield Candidate("universal", partial(self._launches, 1, 1))

    def _launches(self, group: int, width: int) -> list[Launch]:
        images, count, classes = self.scores.shape
        _, sets, _, box_size = self.boxes.shape
        keys_per_list = round_up(count + 1, width)
        keys = Tensor.new((images * classes, keys_per_list, 2), "int32")  # 64 bits each
        arguments: list[Argument] = [
            *(self.scores, count, classes, self.boxes, sets, box_size, self.target, self.target.shape[2]),
            *(keys, keys_per_list, self.skipped_class, min(self.most_ranked, count)),
            *(float(self.least_score), float(self.overlap), float(self.eta), float(self.in_pixels)),
        ]
        in_words = group == _BATCH and self.eta == 1
        source = specialise("suppress.cl", GROUP=group, WIDTH=width, BATCH=_BATCH, IN_WORDS=in_words)
        return [Launch(source, "suppress", arguments, (images * classes * group,), (group,))]


class ListBest(Op):
    """Lists the best of each image's kept boxes, by class and then by falling score."""

    kept: Tensor
    """The target of a `Suppress`, for boxes of four values."""
    target: Tensor
    """Images x (1 + the most rows) x 7. The first row begins with the count of the others: image, class, score, box."""

    def candidates(self, device: Capabilities) -> Iterator[Candidate]:
        if device.is_gpu and 16 * self.kept.shape[1] < device.local_memory:
            group = group_size(device, min(_LISTING_GROUP, device.largest_team))
            yield Candidate("gpu_group", partial(self._launches, group))
        yield Candidate("universal", partial(self._launches, 1))

    def _launches(self, group: int) -> list[Launch]:
        images, classes, depth, _ = self.kept.shape
        source = specialise("list_best.cl", GROUP=group, CLASSES=classes)
        arguments: list[Argument] = [self.kept, depth, self.target, self.target.shape[1] - 1]
        return [Launch(source, "list_best", arguments, (images * group,), (group,))]
