"""Turns pixels into the values of an input blob, and back."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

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
        """Returns the blob's values for one picture, as channels x height x width."""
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
        """Returns the picture that `apply` would turn into these values."""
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
    """Reads the mean in a .binaryproto or .npy file."""
    return as_mean(read_array(path) if path.lower().endswith(".npy") else read_blob(path), path)


def as_mean(given: Floats, origin: str) -> Floats:
    """Returns it as `Preprocessing.mean` holds it. People keep a value a channel as 3, 1x3, 1x1x3 or 1x3x1x1."""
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
