"""Prints a blob as classes, detections, or just numbers."""

import numpy as np

from ocl4dnn.cli import printing
from ocl4dnn.files.archives import Array
from ocl4dnn.inspection.results import Detection, Result
from ocl4dnn.ops.tensor import format_shape

TOP = 5
THRESHOLD = 0.5
_MOST_ROWS_SHOWN = 10
_MOST_DETECTIONS_SHOWN = 20
_MOST_VALUES_SHOWN = 64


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
