"""Picture files as the values of an input blob. Pillow releases the GIL, so threads decode side by side."""

import os
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from ocl4dnn.errors import Error
from ocl4dnn.files.archives import read_array
from ocl4dnn.model import read_blob
from ocl4dnn.ops.tensor import format_shape

Floats = NDArray[np.float32]
Pixels = NDArray[np.uint8]
"""Height x width x channels: grey, RGB or RGBA."""

MODES = {1: "L", 3: "RGB", 4: "RGBA"}
"""The channel counts that a picture can fill."""


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """`(pixel - mean) * scale` for pixels from 0 to 255. `mean` and `scale` are in the blob's channel order."""

    order: str = "BGR"
    mean: Floats = field(default_factory=lambda: np.zeros(1, np.float32))
    """One value, one for each channel, or a picture of channels x height x width."""
    scale: Floats = field(default_factory=lambda: np.ones(1, np.float32))
    """One value, or one for each channel."""

    def apply(self, pixels: Pixels, out: Floats | None = None) -> Floats:
        """The blob's values for one picture, as channels x height x width."""
        height, width, channels = pixels.shape
        out = np.empty((channels, height, width), np.float32) if out is None else out
        for plane, channel in zip(out, self._channel_order(channels), strict=True):
            plane[...] = pixels[:, :, channel]
        mean, scale = self._factors(out.shape)
        if mean.any():
            out -= mean
        if (scale != 1).any():
            out *= scale
        return out

    def undo(self, values: Floats) -> Pixels:
        """The picture that `apply` would turn into these values."""
        mean, scale = self._factors(values.shape)
        planes = np.nan_to_num(values / scale + mean).round().clip(0, 255).astype(np.uint8)
        return np.ascontiguousarray(planes[self._channel_order(len(planes))].transpose(1, 2, 0))

    def _channel_order(self, channels: int) -> list[int]:
        return [2, 1, 0, 3][:channels] if self.order == "BGR" and channels >= 3 else list(range(channels))

    def _factors(self, shape: tuple[int, ...]) -> tuple[Floats, Floats]:
        for name, values in (("mean", self.mean), ("scale", self.scale)):
            if len(values) not in (1, shape[0]):
                raise Error(f"the {name} has {len(values)} channels, but the input has {shape[0]}")
        mean = self.mean
        if mean.shape[1:] != shape[1:]:  # a mean picture of another size counts as its channels' means, as in Caffe
            mean = (mean if mean.ndim == 1 else mean.reshape(len(mean), -1).mean(axis=1)).reshape(-1, 1, 1)
        return mean, self.scale.reshape(-1, 1, 1)


def read_mean(path: str) -> Floats:
    """The mean in a .binaryproto or .npy file."""
    return as_mean(read_array(path) if path.lower().endswith(".npy") else read_blob(path), path)


def as_mean(given: Floats, origin: str) -> Floats:
    """In the form of `Preprocessing.mean`. People keep a value a channel as 3, 1x3, 1x1x3 or 1x3x1x1."""
    if not np.isfinite(given).all():
        raise Error(f"{origin}: a mean cannot hold NaN or an infinity")
    if given.size in MODES and given.squeeze().ndim <= 1:
        return given.ravel()
    mean = given[0] if given.ndim == 4 and len(given) == 1 else given[None] if given.ndim == 2 else given
    if mean.ndim != 3 or len(mean) not in MODES or not mean.size:
        raise Error(
            f"{origin}: a mean is channels x height x width, or a value a channel, not {format_shape(given.shape)}"
        )
    return mean


def open_picture(source: str | os.PathLike[str] | IO[bytes], channels: int = 3) -> Image.Image:
    """Decoded, upright, and 8 bits deep. Alpha is dropped unless there are four channels, as in Caffe and OpenCV."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else getattr(source, "name", "<picture>")
    try:
        with Image.open(source) as image:
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _converted(image, MODES[channels])
    except UnidentifiedImageError:
        raise Error(f"{name}: is not a picture of a known format") from None
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise Error(f"{name}: cannot be read: {getattr(error, 'strerror', None) or error}") from error


def to_pixels(image: Image.Image, size: tuple[int, int] | None = None) -> Pixels:
    """Resized to (height, width) with Pillow's bilinear filter, if a size is given."""
    if size and size != (image.height, image.width):
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.asarray(image).reshape(image.height, image.width, -1)


def _converted(image: Image.Image, mode: str) -> Image.Image:
    if image.mode == "F" or (image.mode == "I" and image.format == "TIFF"):
        raise ValueError("its pixels are floating-point, signed or 32-bit numbers of no known range; save them as .npy")
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255
        deep: NDArray[Any] = np.asarray(image)
        image = Image.fromarray((deep.clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")
    return image if image.mode == mode else image.convert(mode)
