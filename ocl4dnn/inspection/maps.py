"""Blobs of any shape as coloured maps."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from ocl4dnn.files.archives import Array

Colours = tuple[tuple[int, int, int], ...]

MAGNITUDE: Colours = ((12, 10, 40), (88, 24, 120), (190, 56, 96), (246, 132, 40), (252, 240, 160))
SIGNED: Colours = ((24, 70, 150), (130, 175, 220), (248, 248, 248), (240, 150, 120), (170, 20, 40))
ERROR: Colours = ((248, 248, 248), (250, 170, 90), (200, 20, 30))
_NOT_FINITE = (0, 220, 90)
_GAP = (120, 120, 128)
_LABEL_WIDTH, _LABEL_HEIGHT = 76, 16


def planes_of(values: Array, item: int = 0) -> Array:
    """One item of a batch as channels x height x width. What has no such planes becomes a single one."""
    if values.ndim >= 4 and math.prod(values.shape[2:]) > 1:
        return values[item].reshape(values.shape[1], -1, values.shape[-1])  # type: ignore[no-any-return]
    rows = np.atleast_1d(values.squeeze())
    if rows.ndim > 1 and max(rows.size // rows.shape[-1], rows.shape[-1]) <= 256:
        return rows.reshape(1, -1, rows.shape[-1])
    width = rows.size if rows.size <= 32 else math.ceil(math.sqrt(rows.size))
    return np.pad(rows.ravel(), (0, -rows.size % width)).reshape(1, -1, width)


def colour_scale(*arrays: Array) -> tuple[float, float, Colours]:
    """A range and colours that suit all of the arrays: around zero if they have both signs."""
    finite = [array[np.isfinite(array)] for array in arrays]
    low, high = min(float(a.min(initial=0)) for a in finite), max(float(a.max(initial=0)) for a in finite)
    reach = max(high, -low)
    return (-reach, reach, SIGNED) if low < 0 else (0.0, high, MAGNITUDE)


def coloured(plane: Array, low: float, high: float, colours: Colours) -> Image.Image:
    finite = np.isfinite(plane)
    shares = (np.where(finite, plane, low).astype(np.float64) - low) / (high - low or 1)
    stops = np.linspace(0, 1, len(colours))
    pixels = np.stack([np.interp(shares, stops, channel) for channel in zip(*colours, strict=True)], axis=-1)
    pixels[~finite] = _NOT_FINITE
    return Image.fromarray(pixels.round().astype(np.uint8))


def grid(
    planes: Array, low: float, high: float, colours: Colours, side: int, labels: Sequence[str] = ()
) -> Image.Image:
    """The planes row by row, each below its label if it has one, in about `side` pixels along the longer edge."""
    count, height, width = planes.shape
    columns = min(count, math.ceil(math.sqrt(count * height / width)))
    columns = min(columns, side // _LABEL_WIDTH) if labels else columns
    rows = math.ceil(count / columns)
    zoom = side / max(columns * width, rows * height)
    zoom = math.floor(zoom) if zoom >= 1 else zoom
    size = max(round(width * zoom), 1), max(round(height * zoom), 1)
    strip = _LABEL_HEIGHT if labels else 0
    across, down = max(size[0], _LABEL_WIDTH if labels else 0) + 1, size[1] + strip + 1
    sheet = Image.new("RGB", (columns * across + 1, rows * down + 1), _GAP)
    for index, plane in enumerate(planes):
        left, top = index % columns * across + 1, index // columns * down + 1
        tile = coloured(_shrunk(plane, zoom), low, high, colours).resize(size, Image.Resampling.NEAREST)
        sheet.paste(tile, (left, top + strip))
        if labels:
            ImageDraw.Draw(sheet).text((left + 2, top), labels[index], "white", font_size=12)
    return sheet


def _shrunk(plane: Array, zoom: float) -> Array:
    """Each block's most extreme value, so that a single wrong element stays visible."""
    step = math.ceil(1 / zoom)
    if step == 1:
        return plane
    starts = [np.arange(0, size, step) for size in plane.shape]
    high, low = (f.reduceat(f.reduceat(plane, starts[0], 0), starts[1], 1) for f in (np.maximum, np.minimum))
    return np.where(high >= -low, high, low)
