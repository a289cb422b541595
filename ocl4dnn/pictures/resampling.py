"""OpenCV's bilinear resizing: where it samples, and its result in NumPy for when no kernel can be used."""

from typing import NamedTuple

import numpy as np

from ocl4dnn.ops.constant import Array

_WEIGHT_ONE = 2048
"""Bytes are resized in fixed point, with weights of eleven bits."""
_BAND_VALUES = 24_000


class Axis(NamedTuple):
    """An axis of `length` pixels is scaled by `factor`, and `kept` of the results are kept from `start` on."""

    length: int
    factor: float
    start: int
    kept: int

    def neighbours(self) -> tuple[Array, Array, Array]:
        """Returns the two pixels around each result, and the weight of the second."""
        exact = (np.arange(self.start + 0.5, self.start + self.kept) * (1 / self.factor) - 0.5).astype(np.float32)
        before = np.floor(exact)
        first = before.astype(np.int32)
        last = self.length - 1
        return np.minimum(np.maximum(first, 0), last), np.minimum(first + 1, last), exact - before

    def table(self) -> Array:
        """Returns the neighbours and their weights in fixed point, as `ops.picture.Picture` takes them."""
        first, second, weight = self.neighbours()
        return np.array([first, second, *_shares(weight, fixed_point=True)])


def fitting_axes(old: tuple[int, ...], new: tuple[int, ...], crop: bool) -> tuple[Axis, Axis]:
    """Stretches a height and width to new ones. With `crop`, scales until they are covered and keeps the centre."""
    if not crop:
        return Axis(old[0], new[0] / old[0], 0, new[0]), Axis(old[1], new[1] / old[1], 0, new[1])
    factor = float(np.float32(max(new[0] / old[0], new[1] / old[1])))
    scaled = round(old[0] * factor), round(old[1] * factor)
    rows, columns = (Axis(old[i], 1 if scaled == old else factor, (scaled[i] - new[i]) // 2, new[i]) for i in (0, 1))
    return rows, columns


def resample(picture: Array, rows: Axis, columns: Axis) -> Array:
    """Returns what INTER_LINEAR makes of an H x W x C picture."""
    if rows.factor == columns.factor == 1:
        return picture[rows.start : rows.start + rows.kept, columns.start : columns.start + columns.kept]
    upper, lower, down = rows.neighbours()
    left, right, across = columns.neighbours()
    # Rows are kept flat, since NumPy is slow on an innermost axis of three, and go in bands that stay in the cache.
    channels = picture.shape[2]
    lines = picture.reshape(len(picture), -1)
    left, right = ((pixel[:, None] * channels + np.arange(channels)).ravel() for pixel in (left, right))
    is_bytes = picture.dtype == np.uint8
    sideways, downwards = (_shares(second, is_bytes) for second in (np.repeat(across, channels), down[:, None]))
    result = np.empty((rows.kept, len(left)), np.uint8 if is_bytes else np.float32)
    step = max(_BAND_VALUES // len(left), 1)
    for band in (slice(top, top + step) for top in range(0, rows.kept, step)):
        above, below = (
            source.take(left, axis=1) * sideways[0] + source.take(right, axis=1) * sideways[1]
            for source in (lines[upper[band]], lines[lower[band]])
        )
        first, second = (share[band] for share in downwards)
        if is_bytes:
            result[band] = (((above >> 4) * first >> 16) + ((below >> 4) * second >> 16) + 2) >> 2
        else:
            result[band] = above * first + below * second
    return (result.round() if picture.dtype.kind != "f" and not is_bytes else result).reshape(rows.kept, -1, channels)


def _shares(second: Array, fixed_point: bool) -> list[Array]:
    """Returns the weights of both neighbours."""
    return [np.rint(share * _WEIGHT_ONE).astype(np.int32) if fixed_point else share for share in (1 - second, second)]
