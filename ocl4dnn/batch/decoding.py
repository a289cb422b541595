"""One picture as the values of an input blob, or the reason why it cannot be."""

import io
import os
import stat

import numpy as np
from PIL import Image

from ocl4dnn.batch.arrangement import Arrangement
from ocl4dnn.errors import Error
from ocl4dnn.files.archives import Array
from ocl4dnn.pictures.decoding import open_picture, to_pixels
from ocl4dnn.pictures.values import MODES, Preprocessing

Picture = str | bytes | Array
"""A path, the content of a file, or pixels of height x width x channels."""


def decode(picture: Picture, arrangement: Arrangement, steps: Preprocessing, out: Array | None = None) -> Array | str:
    channels, height, width = arrangement.shape
    try:
        pixels = to_pixels(_opened(picture, channels), None if arrangement.keep_size else (height, width))
    except MemoryError:
        raise  # no fault of the picture's, and another run may have room
    except Error as error:
        return str(error).removeprefix(f"{picture if isinstance(picture, str) else '<picture>'}: ")
    except Exception as error:  # decoders raise all sorts on damaged files, and one file must not end the run
        return f"cannot be read: {getattr(error, 'strerror', None) or error}"
    return steps.apply(pixels, out)


def _opened(picture: Picture, channels: int) -> Image.Image:
    if isinstance(picture, bytes):
        return open_picture(io.BytesIO(picture), channels)
    if isinstance(picture, str):
        mode = os.stat(picture).st_mode
        if not stat.S_ISREG(mode):  # a pipe would keep us waiting for ever
            raise Error("is a folder that cannot be read" if stat.S_ISDIR(mode) else "is not a regular file")
        return open_picture(picture, channels)
    if getattr(picture, "dtype", None) != np.uint8:
        raise Error("is neither a path, nor the bytes of a file, nor an array of uint8")
    return Image.fromarray(picture[..., 0] if picture.shape[2:] == (1,) else picture).convert(MODES[channels])
