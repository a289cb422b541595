"""Decodes picture files with Pillow, without changing any of Pillow's global settings."""

import contextlib
import io
import os
import struct
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from ocl4dnn.errors import Error
from ocl4dnn.pictures.metadata import (
    JPEG_END,
    JPEG_START,
    PNG_START,
    exif_orientation,
    has_every_scan,
    split_jpeg,
    split_png,
)
from ocl4dnn.pictures.values import MODES, Pixels, Preprocessing, as_mean, read_mean

__all__ = ["FAULTS", "MODES", "Preprocessing", "as_mean", "decode", "open_picture", "read_mean", "to_pixels"]

File = str | os.PathLike[str] | IO[bytes]

MOST_PIXELS = 500_000_000
"""The largest cameras make 400 million, by shifting their sensor."""
FAULTS = (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError)
"""What `decode` raises for a bad file."""

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TO_STORED = _TO_UPRIGHT | {6: _TO_UPRIGHT[8], 8: _TO_UPRIGHT[6]}
_TIFF_WIDTH, _TIFF_HEIGHT, _TIFF_ORIENTATION, _TIFF_XMP = 256, 257, 274, 700


def open_picture(source: File, channels: int = 3) -> Image.Image:
    """Returns the picture upright and 8 bits deep. As in OpenCV, alpha is dropped unless there are four channels."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "name", "<picture>")
    try:
        return _converted(decode(source, upright=True), MODES[channels])
    except UnidentifiedImageError:
        raise Error(f"{name}: is not a picture of a known format") from None
    except FAULTS as error:
        raise Error(f"{name}: cannot be read: {getattr(error, 'strerror', None) or error}") from error


def to_pixels(image: Image.Image, size: tuple[int, int] | None = None) -> Pixels:
    """Resizes to (height, width) with Pillow's bilinear filter, if a size is given."""
    if size and size != (image.height, image.width):
        if image.mode == "RGBA":  # Pillow would weigh the colours by the alpha, and lose those under a low one
            return np.dstack([to_pixels(band, size) for band in image.split()])
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(image.height, image.width, -1)


def decode(source: File, *, upright: bool) -> Image.Image:
    """Returns the pixels in the file's own mode: turned by its orientation tag, or else as they are stored."""
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(open(source, "rb")) if isinstance(source, str | os.PathLike) else source
        file = file if file.seekable() else io.BytesIO(file.read())
        file.seek(0)
        start = file.read(16)
        if start.startswith(JPEG_START + b"\xff"):
            content, exif = split_jpeg(start + file.read())
            image = _jpeg(content)
        elif start.startswith(PNG_START):
            content, exif = split_png(start + file.read())
            image = _loaded(PngImagePlugin.PngImageFile(io.BytesIO(content)))
        elif (other := _identify(file, start)).format == "TIFF":
            return _tiff(other, upright)
        else:
            image = _loaded(other)
            exif = image.info.get("exif") or b""
    turn = _TO_UPRIGHT.get(exif_orientation(exif)) if upright else None
    return image if turn is None else image.transpose(turn)


def _identify(file: IO[bytes], start: bytes) -> ImageFile.ImageFile:
    """Does what `Image.open` does, but for its limit, which real photos pass."""
    Image.init()
    for reader, accepts in map(Image.OPEN.__getitem__, Image.ID):
        with contextlib.suppress(SyntaxError, IndexError, TypeError, struct.error):
            if accepts is None or accepts(start) is True:
                file.seek(0)
                return reader(file, "")
    raise UnidentifiedImageError("its format is unknown")


def _require_size(image: Image.Image) -> None:
    if image.width * image.height > MOST_PIXELS:
        raise ValueError(f"it has {image.width}x{image.height} pixels, and the limit is {MOST_PIXELS:,}")


def _loaded(image: Image.Image) -> Image.Image:
    _require_size(image)
    image.load()
    return image


def _jpeg(content: bytes) -> Image.Image:
    try:
        return _loaded(JpegImagePlugin.JpegImageFile(io.BytesIO(content)))
    except OSError:
        # A file that lacks only its end marker gives the same pixels whatever follows it. One that is cut does not.
        content = content.removesuffix(JPEG_END[:1])
        endings = (filler * 64 + JPEG_END for filler in (b"\x00", b"\xb5"))
        with contextlib.suppress(*FAULTS):
            first, second = (_loaded(JpegImagePlugin.JpegImageFile(io.BytesIO(content + end))) for end in endings)
            if has_every_scan(content, len(first.getbands())) and first.tobytes() == second.tobytes():
                return first
        raise


def _tiff(image: Any, upright: bool) -> Image.Image:
    """Pillow turns a TIFF upright as it loads it, and applies its own limit unless the memory is there already."""
    _require_size(image)
    tags = image.tag_v2
    image.info.pop("xmp", None)
    tags.pop(_TIFF_XMP, None)
    turn = None if upright else _TO_STORED.get(tags.get(_TIFF_ORIENTATION))
    image.im = Image.new(image.mode, (tags[_TIFF_WIDTH], tags[_TIFF_HEIGHT]), None).im
    loaded = _loaded(image)
    return loaded if turn is None else loaded.transpose(turn)


def _converted(image: Image.Image, mode: str) -> Image.Image:
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("its pixels are floating-point, signed or 32-bit numbers of no known range; save them as .npy")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        deep: NDArray[Any] = np.asarray(image)
        image = Image.fromarray((deep.clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)
