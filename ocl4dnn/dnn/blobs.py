"""`blobFromImage` with OpenCV's numbers, down to how it rounds when it resizes bytes."""

import contextlib
import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ocl4dnn.engine.stream import Stream
from ocl4dnn.errors import Error, OutOfMemory
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.picture import MOST_CHANNELS
from ocl4dnn.ops.tensor import MOST_ELEMENTS, format_shape
from ocl4dnn.pictures.converter import Conversion, Converter, per_channel
from ocl4dnn.pictures.resampling import fitting_axes, resample
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.discovery import device_in_use

CV_8U = 0
CV_32F = 5

_LEAST_KERNEL_PIXELS = 2000
"""NumPy converts a smaller picture in the time that it takes to bind and launch a kernel."""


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
    # No device is opened for this, since a program that only prepares pictures may fork afterwards.
    if ddepth == CV_32F and _suits_kernel(pictures, height, width) and (device := device_in_use()):
        scale, means = _factors(scalefactor, mean)
        centres = per_channel([*means.tolist(), *[0.0] * channels][:channels])
        conversion = Conversion((height, width), bool(crop), bool(swapRB), centres, per_channel([scale] * channels))
        with contextlib.suppress(OutOfMemory):  # the host may have room where the device has none
            return _converter(device).to_host([picture[None] for picture in pictures], conversion)
    blob = np.empty((len(pictures), channels, height, width), np.float32 if ddepth == CV_32F else np.uint8)
    order = [2, 1, 0, *range(3, channels)] if swapRB and channels >= 3 else slice(None)
    for item, picture in zip(blob, pictures, strict=True):
        if ddepth == CV_8U and picture.dtype != np.uint8:
            raise Error(f"ddepth=CV_8U needs pictures of uint8, not {picture.dtype}")
        item[...] = resample(picture, *fitting_axes(picture.shape[:2], (height, width), crop)).transpose(2, 0, 1)[order]
    normalise(blob, scalefactor, mean)
    return blob


def _suits_kernel(pictures: list[Array], height: int, width: int) -> bool:
    channels = pictures[0].shape[2]
    largest = max(len(pictures) * channels * height * width, *(picture.size for picture in pictures))
    are_bytes = all(picture.dtype == np.uint8 for picture in pictures)
    return (
        are_bytes and channels <= MOST_CHANNELS and height * width >= _LEAST_KERNEL_PIXELS and largest <= MOST_ELEMENTS
    )


@functools.lru_cache(1)
def _converter(device: Device) -> Converter:
    return Converter(Stream(device))


def normalise(blob: Array, scalefactor: float | None, mean: Any) -> None:
    """`(blob - mean) * scalefactor`, in place. A mean is padded with zeros, so one number is the first channel's."""
    scale, means = _factors(scalefactor, mean)
    if blob.dtype == np.uint8 and (scale != 1 or means.any()):
        raise Error("a blob of CV_8U takes neither a scalefactor nor a mean")
    if means.any():
        if blob.ndim < 2:
            raise Error(f"a mean needs a blob with channels, not {format_shape(blob.shape)}")
        for channel, value in enumerate(means[: blob.shape[1]]):
            blob[:, channel] -= value
    if scale != 1:
        blob *= scale


def _factors(scalefactor: float | None, mean: Any) -> tuple[float, Array]:
    try:
        means = np.array(() if mean is None else mean, np.float32, ndmin=1)
        scale = np.float32(1 if scalefactor is None else float(scalefactor))
    except (TypeError, ValueError):
        raise Error(f"scalefactor and mean must be numbers, not {scalefactor!r:.80} and {mean!r:.80}") from None
    if means.ndim != 1 or len(means) > 4:
        raise Error(f"mean holds up to four numbers, one for each channel, not {format_shape(means.shape)}")
    return float(scale), means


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
