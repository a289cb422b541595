"""pycaffe's resizing, which is scikit-image's for one or three channels and SciPy's `zoom` for other counts."""

from typing import Any

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import format_shape

_BLUR_REACH = 4
"""In standard deviations."""


def height_and_width(dims: Any) -> tuple[int, int]:
    sizes = np.asarray(dims)
    if sizes.shape != (2,) or sizes.dtype.kind not in "iuf" or not (np.isfinite(sizes) & (sizes >= 1)).all():
        raise Error(f"a size is a positive height and width, not {dims!r:.80}")
    return int(sizes[0]), int(sizes[1])


def resize_image(im: Array, new_dims: Any, interp_order: int = 1) -> Array:
    """An H x W x C picture at a new height and width, as float32. The order is 0 (nearest), 1 (linear) or 3 (cubic)."""
    picture, sizes = np.asarray(im), height_and_width(new_dims)
    if picture.ndim not in (2, 3) or not picture.size:
        raise Error(f"a picture is H x W x C, not {format_shape(picture.shape)}")
    is_photo = picture.ndim == 2 or picture.shape[2] in (1, 3)
    if interp_order not in ((0, 1, 3) if is_photo else (0, 1)):
        raise Error(f"interp_order must be 0, 1 or, for one or three channels, 3; got {interp_order!r}")
    if interp_order == 3:
        return _cubic(picture, sizes)
    for axis, size in enumerate(sizes):
        old = picture.shape[axis]
        if old != size:
            places = _centres(old, size) if is_photo else np.linspace(0, old - 1, size)
            first, weights = _interpolation(places, interp_order)
            # Blurring and sampling in one step blurs only the pixels that are sampled.
            picture = _weigh(picture, axis, *(_with_blur(first, weights, old / size) if is_photo else (first, weights)))
    return picture.astype(np.float32)


def _cubic(picture: Array, sizes: tuple[int, int]) -> Array:
    """Overshoot is clipped to the range of the blurred picture, so that must be made in full."""
    for axis, size in enumerate(sizes):
        old = picture.shape[axis]
        picture = _weigh(picture, axis, *_with_blur(np.arange(old), np.ones((old, 1)), old / size))
    low, high = picture.min(), picture.max()
    for axis, size in enumerate(sizes):
        picture = _weigh(picture, axis, *_interpolation(_centres(picture.shape[axis], size), 3))
    return picture.clip(low, high).astype(np.float32)


def _centres(old: int, new: int) -> Array:
    return (np.arange(new) + 0.5) * (old / new) - 0.5


def _interpolation(places: Array, order: int) -> tuple[Array, Array]:
    """For each place, the first pixel that counts and the weights from there on."""
    if order == 0:
        return np.floor(places + 0.5).astype(int), np.ones((len(places), 1))
    left = np.floor(places).astype(int)
    t = places - left
    if order == 1:
        return left, np.stack([1 - t, t], axis=1)
    catmull_rom = [t * (t * (2 - t) - 1), t * t * (3 * t - 5) + 2, t * (t * (4 - 3 * t) + 1), t * t * (t - 1)]
    return left - 1, np.stack(catmull_rom, axis=1) / 2


def _with_blur(first: Array, weights: Array, shrink: float) -> tuple[Array, Array]:
    """The same sampling, of a picture that a Gaussian has freed of what would alias."""
    sigma = (shrink - 1) / 2
    radius = int(_BLUR_REACH * sigma + 0.5)
    if radius <= 0:
        return first, weights
    bell = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    return first - radius, np.array([np.convolve(row, bell) for row in weights]) / bell.sum()


def _weigh(picture: Array, axis: int, first: Array, weights: Array) -> Array:
    """Weighted sums along an axis. Beyond its ends the picture is mirrored about its outermost pixels."""
    lines = np.ascontiguousarray(picture.swapaxes(0, axis))
    last = len(lines) - 1
    total = np.zeros((len(first), *lines.shape[1:]))
    for tap, column in enumerate(weights.T):
        mirrored = last - np.abs((first + tap) % max(2 * last, 1) - last)
        total += lines[mirrored] * column.reshape(-1, *[1] * (lines.ndim - 1))
    return total.swapaxes(0, axis)
