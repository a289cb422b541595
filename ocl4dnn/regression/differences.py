"""How far two arrays are apart, and where."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ocl4dnn.files.archives import Array
from ocl4dnn.ops.tensor import Shape, format_shape

LEAST_SCORE = 0.1
"""Detections below this score are not compared."""
HUGE = 1e3
FAR_ABOVE = 100
"""Magnitudes from `HUGE` on that are this many times all smaller ones are outliers."""
_SCORE = 2


@dataclass(frozen=True)
class Difference:
    error: float
    index: Shape | None = None
    """Of the worst element, if one is to blame."""
    expected: float | None = None
    actual: float | None = None
    note: str = ""

    def __str__(self) -> str:
        if self.index is None:
            return self.note
        place = f"at [{', '.join(map(str, self.index))}]"
        values = f"expected {self.expected:.9g}, got {self.actual:.9g}"
        return f"{place}: {values}" + (f" ({self.note})" if self.note else "")


def scales(values: Array, among: Array | None = None) -> Array | float:
    """What the errors of `values` are relative to: the largest finite magnitude in the blob that they are `among`.

    Huge values that stand far above all the rest, such as an empty window's -FLT_MAX, set only their own scale.
    """
    blob = values if among is None else among
    sizes = np.abs(blob[np.isfinite(blob)], dtype=np.float64)
    if sizes.max(initial=0) < HUGE:
        return max(float(sizes.max(initial=0)), 1e-30)
    steps = np.unique(np.append(sizes[sizes >= HUGE], sizes[sizes < HUGE].max(initial=0)))
    ends_tier = np.append(steps[1:] > FAR_ABOVE * steps[:-1], True)
    tiers = steps[ends_tier]
    tiers[tiers == 0] = 1  # zeros beside a huge value have no size of their own
    later_starts = steps[1:][ends_tier[:-1]]
    return np.asarray(tiers[np.searchsorted(later_starts, np.nan_to_num(np.abs(values), posinf=0), side="right")])


def gaps(actual: Array, expected: Array) -> Array:
    """Absolute differences: 0 where NaN or an infinity is matched, and infinite where one is not."""
    with np.errstate(invalid="ignore"):
        gap = np.abs(np.subtract(actual, expected, dtype=np.float64))
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    return np.where(same, 0, np.where(np.isnan(gap), np.inf, gap))


def shape_difference(actual: Shape, expected: Shape) -> Difference:
    return Difference(math.inf, note=f"is {format_shape(actual)}, but {format_shape(expected)} was expected")


def elementwise(actual: Array, expected: Array) -> Difference:
    """The largest `abs(actual - expected) / scales(expected)`."""
    if actual.shape != expected.shape:
        return shape_difference(actual.shape, expected.shape)
    return worst_of(gaps(actual, expected) / scales(expected), actual, expected)


def worst_of(errors: Array, actual: Array, expected: Array) -> Difference:
    if not errors.size:
        return Difference(0.0)
    index = tuple(map(int, np.unravel_index(errors.argmax(), errors.shape)))
    return Difference(float(errors[index]), index, float(expected[index]), float(actual[index]))


def detections(actual: Array, expected: Array, tolerance: float) -> Difference:
    """SSD rows in any order. A row whose score is within the tolerance of the least may be there or not."""
    if actual.size % 7 or expected.size % 7:
        shapes = f"is {format_shape(actual.shape)} and was {format_shape(expected.shape)}"
        return Difference(math.inf, note=f"{shapes}, but detections are rows of 7")
    got, want = actual.reshape(-1, 7), expected.reshape(-1, 7)
    if np.isfinite(want).all() and not np.isfinite(got).all():
        return Difference(math.inf, note="holds NaN or an infinity")
    compared = np.append(want[want[:, _SCORE] > LEAST_SCORE, _SCORE:], LEAST_SCORE)
    slack = min(tolerance * float(scales(np.array(LEAST_SCORE), compared)), LEAST_SCORE / 2)
    sure, maybe = ([rows[:, _SCORE] > LEAST_SCORE + margin for rows in (got, want)] for margin in (slack, -slack))
    if sure[0].sum() > maybe[1].sum() or sure[1].sum() > maybe[0].sum():
        note = f"has {sure[0].sum()} detection(s) above a score of {LEAST_SCORE}, but {sure[1].sum()} were expected"
        return Difference(math.inf, note=note)
    return _nearest_rows(got, want, sure, scales(want, compared), actual.shape)


def unordered_rows(actual: Array, expected: Array) -> Difference:
    if actual.shape != expected.shape or not actual.size:
        return elementwise(actual, expected)
    got, want = actual.reshape(len(actual), -1), expected.reshape(len(expected), -1)
    return _nearest_rows(got, want, [np.ones(len(got), bool)] * 2, scales(want), actual.shape)


def _nearest_rows(got: Array, want: Array, chosen: list[Array], scale: Array | float, shape: Shape) -> Difference:
    """The worst distance from a chosen row of either side to the nearest row of the other."""
    scale = np.broadcast_to(scale, want.shape)
    pairs = [(row, (gaps(want, got[row]) / scale).max(axis=1).argmin()) for row in np.flatnonzero(chosen[0])]
    pairs += [((gaps(got, want[row]) / scale[row]).max(axis=1).argmin(), row) for row in np.flatnonzero(chosen[1])]
    if not pairs:
        return Difference(0.0)
    ours, theirs = np.array(pairs).T
    worst = worst_of(gaps(got[ours], want[theirs]) / scale[theirs], got[ours], want[theirs])
    assert worst.index
    index = np.unravel_index(ours[worst.index[0]] * got.shape[1] + worst.index[1], shape)
    return replace(worst, index=tuple(map(int, index)), note="the nearest row")
