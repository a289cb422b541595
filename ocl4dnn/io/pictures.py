"""Reading a picture, and cutting the ten usual crops from it."""

import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.io.resize import height_and_width
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import format_shape

_LUMA = np.array([0.2125, 0.7154, 0.0721])  # scikit-image's


def load_image(filename: str | os.PathLike[str] | IO[bytes], color: bool = True) -> Array:
    """float32 from 0 to 1: H x W x 3 in RGB order, or H x W x 1 if not `color`. As in Caffe, EXIF is ignored."""
    pixels = _read(filename, np.float32 if color else np.float64)
    if pixels.ndim == 3:
        return (pixels if color else (pixels @ _LUMA)[:, :, None]).astype(np.float32, copy=False)
    return np.repeat(pixels[:, :, None].astype(np.float32), 3 if color else 1, axis=2)


def _read(source: str | os.PathLike[str] | IO[bytes], dtype: type) -> Array:
    from ocl4dnn.pictures.decoding import FAULTS, decode

    try:
        picture = decode(source, upright=False)
        if picture.mode.startswith(("I", "F")):
            return np.asarray(np.asarray(picture) / (1 if picture.mode == "F" else 65535))
        picture.info.pop("transparency", None)
        mode = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        return np.asarray(np.divide(np.asarray(picture.convert(mode)), 255, dtype=dtype))
    except FAULTS as error:
        raise Error(f"{source}: cannot be read as a picture: {getattr(error, 'strerror', None) or error}") from error


def oversample(images: Sequence[Array] | Array, crop_dims: Any) -> Array:
    """For each H x W x C picture its four corners and its centre, then those five mirrored: 10N x h x w x C."""
    height, width = height_and_width(crop_dims)
    crops = []
    for picture in map(np.asarray, images):
        if picture.ndim != 3 or picture.shape[0] < height or picture.shape[1] < width:
            raise Error(f"crops of {height}x{width} cannot be cut from {format_shape(picture.shape)} (H x W x C)")
        low, right = picture.shape[0] - height, picture.shape[1] - width
        corners = (0, 0), (0, right), (low, 0), (low, right), (low // 2, right // 2)
        five = [picture[y : y + height, x : x + width] for y, x in corners]
        crops += five + [crop[:, ::-1] for crop in five]
    if len({crop.shape for crop in crops}) != 1:
        raise Error("oversample takes one or more pictures, all with the same number of channels")
    return np.array(crops, np.float32)
