"""`blobFromImage` with OpenCV's numbers, down to how it rounds when it resizes bytes."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import format_shape

CV_8U = 0
CV_32F = 5

_WEIGHT_ONE = 2048
"""Bytes are resized in fixed point, with weights of eleven bits."""
_BAND_VALUES = 24_000


def blobFromImage(
    image: Array,
    scalefactor: float | None = 1.0,
    size: Sequence[int] | None = None,
    mean: Any = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """1 x C x H x W from an H x W x C picture: resized to `size` (width, height), swapped, minus `mean`, scaled."""
    return blobFromImages([image], scalefactor, size, mean, swapRB, crop, ddepth)


def blobFromImages(
    images: Sequence[Array] | Array,
    scalefactor: float | None = 1.0,
    size: Sequence[int] | None = None,
    mean: Any = None,
    swapRB: bool = False,
    crop: bool = False,
    ddepth: int = CV_32F,
) -> Array:
    """As `blobFromImage`, for a batch. Without `size`, all pictures take that of the first."""
    pictures = [_picture(image) for image in images]
    if len({picture.shape[2] for picture in pictures}) != 1:
        raise Error("blobFromImages takes one or more pictures, all with the same number of channels")
    if ddepth not in (CV_32F, CV_8U):
        raise Error(f"ddepth must be CV_32F or CV_8U, not {ddepth!r}")
    height, width = _height_and_width(size) or pictures[0].shape[:2]
    channels = pictures[0].shape[2]
    blob = np.empty((len(pictures), channels, height, width), np.float32 if ddepth == CV_32F else np.uint8)
    order = [2, 1, 0, *range(3, channels)] if swapRB and channels >= 3 else slice(None)
    for item, picture in zip(blob, pictures, strict=True):
        if ddepth == CV_8U and picture.dtype != np.uint8:
            raise Error(f"ddepth=CV_8U needs pictures of uint8, not {picture.dtype}")
        item[...] = _fitted(picture, height, width, crop).transpose(2, 0, 1)[order]
    normalise(blob, scalefactor, mean)
    return blob


def normalise(blob: Array, scalefactor: float | None, mean: Any) -> None:
    """`(blob - mean) * scalefactor`, in place. A mean is padded with zeros, so one number is the first channel's."""
    try:
        means = np.array(() if mean is None else mean, np.float32, ndmin=1)
        scale = np.float32(1 if scalefactor is None else float(scalefactor))
    except (TypeError, ValueError):
        raise Error(f"scalefactor and mean must be numbers, not {scalefactor!r:.80} and {mean!r:.80}") from None
    if means.ndim != 1 or len(means) > 4:
        raise Error(f"mean holds up to four numbers, one for each channel, not {format_shape(means.shape)}")
    if blob.dtype == np.uint8 and (scale != 1 or means.any()):
        raise Error("a blob of CV_8U takes neither a scalefactor nor a mean")
    if means.any():
        if blob.ndim < 2:
            raise Error(f"a mean needs a blob with channels, not {format_shape(blob.shape)}")
        for channel, value in enumerate(means[: blob.shape[1]]):
            blob[:, channel] -= value
    if scale != 1:
        blob *= scale


def _picture(image: Any) -> Array:
    if image is None:
        raise Error("the picture is None; cv2.imread returns that for a file that it cannot read")
    picture = np.asarray(image)
    if picture.ndim not in (2, 3) or not picture.size or picture.dtype.kind not in "uif":
        raise Error(f"a picture is H x W or H x W x C numbers, not {picture.dtype} of {format_shape(picture.shape)}")
    return np.atleast_3d(picture)


def _height_and_width(size: Sequence[int] | None) -> tuple[int, int] | None:
    try:
        width, height = (0, 0) if size is None else map(operator.index, size)
    except (TypeError, ValueError):
        width = height = -1
    if (width, height) != (0, 0) and min(width, height) < 1:
        raise Error(f"size must be a positive whole width and height, not {size!r:.80}")
    return (height, width) if width else None


def _fitted(picture: Array, height: int, width: int, crop: bool) -> Array:
    """Stretched to the size, or with `crop` scaled until it covers the size and cut around its centre."""
    old = picture.shape[:2]
    if old == (height, width):
        return picture
    if not crop:
        return _resample(picture, np.arange(height), np.arange(width), (height / old[0], width / old[1]))
    factor = float(max(np.float32(height / old[0]), np.float32(width / old[1])))
    scaled = [round(length * factor) for length in old]
    top, left = (scaled[0] - height) // 2, (scaled[1] - width) // 2
    if tuple(scaled) == old:
        return picture[top : top + height, left : left + width]
    return _resample(picture, top + np.arange(height), left + np.arange(width), (factor, factor))


def _neighbours(places: Array, factor: float, length: int) -> tuple[Array, Array, Array]:
    """The two pixels around each place, and the weight of the second."""
    exact = ((places + 0.5) * (1 / factor) - 0.5).astype(np.float32)
    before = np.floor(exact)
    first = before.astype(np.intp)
    return first.clip(0, length - 1), (first + 1).clip(0, length - 1), exact - before


def _resample(picture: Array, rows: Array, columns: Array, factors: tuple[float, float]) -> Array:
    """These rows and columns of what INTER_LINEAR would make."""
    upper, lower, down = _neighbours(rows, factors[0], picture.shape[0])
    left, right, across = _neighbours(columns, factors[1], picture.shape[1])
    # Rows are kept flat, since NumPy is slow on an innermost axis of three, and go in bands that stay in the cache.
    channels = picture.shape[2]
    lines = picture.reshape(len(picture), -1)
    left, right = ((pixel[:, None] * channels + np.arange(channels)).ravel() for pixel in (left, right))
    is_bytes = picture.dtype == np.uint8
    sideways, downwards = (_shares(second, is_bytes) for second in (np.repeat(across, channels), down[:, None]))
    result = np.empty((len(rows), len(left)), np.uint8 if is_bytes else np.float32)
    step = max(_BAND_VALUES // len(left), 1)
    for band in (slice(top, top + step) for top in range(0, len(rows), step)):
        above, below = (
            source.take(left, axis=1) * sideways[0] + source.take(right, axis=1) * sideways[1]
            for source in (lines[upper[band]], lines[lower[band]])
        )
        first, second = (share[band] for share in downwards)
        if is_bytes:
            result[band] = (((above >> 4) * first >> 16) + ((below >> 4) * second >> 16) + 2) >> 2
        else:
            result[band] = above * first + below * second
    return (result.round() if picture.dtype.kind != "f" and not is_bytes else result).reshape(len(rows), -1, channels)


def _shares(second: Array, fixed_point: bool) -> list[Array]:
    """The weights of two neighbours."""
    return [np.rint(share * _WEIGHT_ONE).astype(np.int32) if fixed_point else share for share in (1 - second, second)]
