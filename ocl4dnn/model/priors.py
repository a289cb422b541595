"""Whose PriorBox a detector was trained with. TextBoxes and FaceBoxes make more boxes than SSD from the same fields."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from ocl4dnn.model.layer_spec import LayerSpec
from ocl4dnn.model.schema import Message

MOST_BOXES_PER_CELL = 1024
FACEBOXES_SPREADS = {32: (-16, -8, 0, 8), 64: (-16, 0)}
"""FaceBoxes repeats the squares of these sizes at these distances from the centre, in pixels along each axis."""

_FORKS = {"denser_prior_boxes": "TextBoxes", "faceboxes": "FaceBoxes"}
_KEEP_COUNT = {"Flatten", "Permute", "Reshape", "BatchNorm", "Scale"}


def other_ratios(param: Message) -> list[float]:
    """The aspect ratios beside 1, in SSD's order."""
    ratios = [1.0]
    for ratio in param.aspect_ratio:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if param.flip else [ratio]
    return ratios[1:]


def choose_prior_rules(layers: list[LayerSpec]) -> list[LayerSpec]:
    """Gives PriorBox layers a fork's rule if only that makes as many boxes as the convolutions beside them predict."""
    layers = list(layers)
    writers: dict[str, int] = {}
    for index, spec in enumerate(layers):
        if spec.type == "DetectionOutput" and len(spec.bottoms) >= 3:
            offsets, priors = (_pieces(spec.bottoms[side], layers, writers) for side in (0, 2))
            if field := _proven_rule(spec, [layers[at] for at in offsets], [layers[at] for at in priors]):
                for at in priors:
                    layers[at] = layers[at].with_fields(prior_box_param={field: True})
                remark = (
                    f"its box offsets are too many for SSD's priors and fit those of {_FORKS[field]}, which are used; "
                    f"write {field}: true in each prior_box_param to say so without this warning"
                )
                layers[index] = replace(spec, remark=remark)
        for top in spec.tops:
            keeps_count = spec.type in _KEEP_COUNT and spec.bottoms
            writers[top] = writers.get(spec.bottoms[0], index) if keeps_count else index
    return layers


def _pieces(blob: str, layers: Sequence[LayerSpec], writers: Mapping[str, int]) -> list[int]:
    """The positions of the layers whose results are joined in a blob."""
    joined = layers[writers[blob]].bottoms if blob in writers and layers[writers[blob]].type == "Concat" else [blob]
    return [writers[name] for name in joined if name in writers]


def _proven_rule(output: LayerSpec, offsets: Sequence[LayerSpec], priors: Sequence[LayerSpec]) -> str | None:
    if not priors or [spec.type for spec in (*offsets, *priors)] != [
        kind for kind in ("Convolution", "PriorBox") for _ in priors
    ]:
        return None
    messages = [spec.message_if_valid() for spec in (output, *offsets, *priors)]
    if None in messages or not messages[0].detection_output_param.share_location:
        return None
    predicted = [layer.convolution_param.num_output / 4 for layer in messages[1 : -len(priors)]]
    params = [layer.prior_box_param for layer in messages[-len(priors) :]]
    if not all(map(_is_plain, params)):
        return None
    plain = [len(param.min_size) * (1 + len(other_ratios(param))) + len(param.max_size) for param in params]
    repeats = [sum(len(FACEBOXES_SPREADS.get(size, (0,))) ** 2 - 1 for size in param.min_size) for param in params]
    counts = {
        "denser_prior_boxes": [2 * count for count in plain],
        "faceboxes": [count + more for count, more in zip(plain, repeats, strict=True)],
    }
    fitting = [field for field, made in counts.items() if made == predicted != plain]
    return fitting[0] if len(fitting) == 1 else None


def _is_plain(param: Message) -> bool:
    """Whether it is valid enough to be counted, and has only the fields that the forks share with SSD."""
    ratios = param.aspect_ratio
    is_countable = len(ratios) <= MOST_BOXES_PER_CELL and all(0 < ratio < math.inf for ratio in ratios)
    return is_countable and not (param.width or param.offset_h or any(map(param.HasField, _FORKS)))
