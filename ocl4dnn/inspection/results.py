"""What a blob's values mean to a person: classes, detections, or just numbers."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from ocl4dnn.files.archives import Array
from ocl4dnn.inspection.labels import Labels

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
    """The type of the layer that wrote the blob."""
    labels: Labels
    index_count: int = 0
    """The number of classes, if the blob holds their indices."""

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
