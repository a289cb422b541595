"""What a blob's values mean to a person: classes, detections, or just numbers."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ocl4dnn.cli import printing
from ocl4dnn.cli.labels import Labels
from ocl4dnn.files.archives import Array
from ocl4dnn.ops.tensor import format_shape

TOP = 5
THRESHOLD = 0.5
_MOST_ROWS_SHOWN = 10
_MOST_DETECTIONS_SHOWN = 20
_MOST_VALUES_SHOWN = 64
_MOST_VALUES_IN_JSON = 4096


@dataclass(frozen=True)
class Detection:
    image: int
    index: int
    label: str
    score: float
    box: list[float]
    """Left, top, right and bottom, as shares of the picture's width and height."""


@dataclass(frozen=True)
class Result:
    name: str
    values: Array
    layer_type: str
    """Of the layer that wrote it."""
    labels: Labels
    index_count: int = 0
    """If it holds the indices of classes, how many classes there are."""

    @property
    def class_count(self) -> int:
        """The length of the rows, if the blob has the shape of a classifier's scores."""
        shape = self.values.shape
        return shape[1] if len(shape) >= 2 and shape[0] and shape[1] > 1 and set(shape[2:]) <= {1} else 0

    @property
    def holds_probabilities(self) -> bool:
        rows = self.values.reshape(-1, self.class_count)
        return bool(rows.min() >= 0 and np.allclose(rows.sum(axis=1), 1, atol=1e-2))

    @property
    def holds_classes(self) -> bool:
        if not self.class_count or not np.isfinite(self.values).all():
            return False
        return self.class_count == len(self.labels.names) or self.holds_probabilities

    @property
    def holds_detections(self) -> bool:
        return self.layer_type.endswith("DetectionOutput") and self.values.shape[-1:] == (7,)

    def top_classes(self, count: int) -> list[list[tuple[int, str, float]]]:
        labels = self.labels if len(self.labels.names) == self.class_count else Labels()
        return [
            [
                (index, labels.name(index), float(row[index]))
                for index in np.argsort(-row, kind="stable")[:count].tolist()
            ]
            for row in self.values.reshape(-1, self.class_count)
        ]

    def detections(self, threshold: float) -> list[Detection]:
        rows = self.values.reshape(-1, 7)
        rows = rows[np.isfinite(rows).all(axis=1) & (rows[:, 1] >= 0) & (rows[:, 2] >= threshold)]
        return [
            Detection(int(image), int(index), self.labels.name(int(index)), score, box)
            for image, index, score, *box in sorted(rows.tolist(), key=lambda row: (row[0], -row[2]))
        ]

    def statistics(self) -> dict[str, float]:
        if not self.values.size:
            return {}
        with np.errstate(all="ignore"):
            mean = self.values.mean(dtype=np.float64)
        return {"min": float(self.values.min()), "max": float(self.values.max()), "mean": float(mean)}

    def as_json(self, top: int, threshold: float) -> dict[str, Any]:
        content: dict[str, Any] = {"shape": self.values.shape, **self.statistics()}
        if self.holds_detections:
            content["detections"] = [asdict(item) for item in self.detections(threshold)]
        elif self.holds_classes:
            keys = ("index", "label", "score")
            content["top"] = [[dict(zip(keys, item, strict=True)) for item in row] for row in self.top_classes(top)]
        if self.values.size <= _MOST_VALUES_IN_JSON:
            content["values"] = self.values.tolist()
        return content


def show(result: Result, top: int, threshold: float) -> None:
    heading = printing.bold(result.name), printing.dim(f"  {format_shape(result.values.shape)}")
    if result.holds_detections:
        found = result.detections(threshold)
        printing.line(*heading, f"  {printing.counted(len(found), 'detection')} of score {threshold:g} or more")
        _show_detections(found)
    elif result.holds_classes:
        printing.line(*heading)
        _show_classes(result, top)
    elif 0 < result.values.size <= _MOST_VALUES_SHOWN:
        printing.line(*heading)
        _show_values(result.values)
    else:
        printing.line(*heading, *(f"  {name} {value:.5g}" for name, value in result.statistics().items()))


def _show_classes(result: Result, top: int) -> None:
    rows, shares = result.top_classes(top), result.holds_probabilities

    def score(value: float) -> str:
        return f"{value:.2%}" if shares else f"{value:.4g}"

    if len(rows) == 1:
        cells: list[list[printing.Cell]] = [
            [label if rank else printing.bold(label), score(value), printing.bar(value if shares else 0, 30)]
            for rank, (_, label, value) in enumerate(rows[0])
        ]
        printing.table(["", ">", ""], cells, indent=2)
        return
    cells = [
        [printing.dim(f"row {index}"), *(cell for _, label, value in row[:3] for cell in (label, score(value)))]
        for index, row in enumerate(rows[:_MOST_ROWS_SHOWN])
    ]
    printing.table([">", *["", ">"] * len(rows[0][:3])], cells, indent=2)
    _show_rest(len(rows) - _MOST_ROWS_SHOWN)


def _show_detections(found: list[Detection]) -> None:
    if found:
        cells = (
            [str(item.image), item.label, f"{item.score:.3f}", *(f"{side:.3f}" for side in item.box)]
            for item in found[:_MOST_DETECTIONS_SHOWN]
        )
        printing.table([">Image", "Class", ">Score", ">Left", ">Top", ">Right", ">Bottom"], cells, indent=2)
        _show_rest(len(found) - _MOST_DETECTIONS_SHOWN)


def _show_rest(count: int) -> None:
    if count > 0:
        printing.line(printing.dim(f"  and {count:,} more; --json and --output have all"))


def _show_values(values: Array) -> None:
    whole = bool((np.abs(values) < 2**24).all() and (values == values.round()).all())
    shown = values.squeeze().astype(np.int64) if whole else values.squeeze()
    for row in np.array2string(shown, max_line_width=78, precision=4, floatmode="fixed").splitlines():
        printing.line(f"  {row}".rstrip())
