"""`run --draw`: a picture of a net's result."""

import argparse
import colorsys
import os
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ocl4dnn.cli.inputs import preprocessing
from ocl4dnn.cli.loading import Loaded
from ocl4dnn.errors import Error
from ocl4dnn.files.archives import Array
from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.inspection import maps
from ocl4dnn.inspection.results import Result
from ocl4dnn.model.wording import printable
from ocl4dnn.ops.tensor import format_shape
from ocl4dnn.pictures.values import Preprocessing

Colour = tuple[int, int, int]

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG", ".bmp": "BMP", ".tif": "TIFF", ".tiff": "TIFF"}
_LEAST_SIDE = 400
_GRID_SIDE = 1000
_MOST_IN_LEGEND = 16
_LINE = 26
_MARGIN = 12
_PANEL_WIDTH = 280


def draw(path: str, found: Sequence[Result], loaded: Loaded, args: argparse.Namespace) -> None:
    """It shows the first item of a batch."""
    form = _format(path, "--draw")
    shown = [result for result in found if result.values.size and (not args.blob or result.name in args.blob)]
    if not shown:
        raise Error(f"{path}: there is nothing to draw, since the blobs are empty")
    picture = _channel_grids(shown) if args.blob else _meaning(shown, loaded, args)
    with atomic_write(path) as file:
        picture.save(file, form)


def draw_saliency(path: str, found: Sequence[Result], loaded: Loaded, args: argparse.Namespace) -> None:
    from ocl4dnn.inspection.saliency import over_picture, saliency

    form, source = _format(path, "--saliency"), _input_picture(loaded, preprocessing(args))
    scores = next((result for result in sorted(found, key=lambda x: not x.holds_classes) if result.class_count), None)
    if not scores or not source:
        raise Error(f"{path}: --saliency needs a net that takes a picture and gives a score for each class")
    inputs = sorted(loaded.inputs.items(), key=lambda item: (not item[1].picture, item[1].values.ndim != 4))
    picture = over_picture(saliency(loaded.net, scores.name, inputs[0][0]), _enlarged(source))
    with atomic_write(path) as file:
        _classes(scores, picture, args.top).save(file, form)


def _format(path: str, flag: str) -> str:
    extension = os.path.splitext(path)[1].lower()
    if extension not in _FORMATS:
        raise Error(f"{path}: {flag} writes {', '.join(_FORMATS)}")
    return _FORMATS[extension]


def _meaning(found: Sequence[Result], loaded: Loaded, args: argparse.Namespace) -> Image.Image:
    steps = preprocessing(args)
    source = _input_picture(loaded, steps)
    planar = [result for result in found if result.values.ndim == 4 and min(result.values.shape[2:]) > 1]
    for result in found:
        if result.holds_detections:
            return _boxes(result, source or Image.new("RGB", (_LEAST_SIDE, _LEAST_SIDE), "white"), args.threshold)
    for result in planar:
        if result.layer_type in ("Softmax", "ArgMax"):
            return _segments(result, source)
    if source and planar and all(result.values.shape[1] in (1, 3) for result in planar):
        return _as_picture(planar[-1].values[0], steps if planar[-1].values.shape[1] == _channels(source) else None)
    if source and len(found) == len(planar) == 1:
        return _segments(planar[0], source)
    for result in found:
        if result.holds_classes:
            return _classes(result, source, args.top)
    return _channel_grids(found)


def _input_picture(loaded: Loaded, steps: Preprocessing) -> Image.Image | None:
    pictures = [item.picture for item in loaded.inputs.values() if item.picture]
    arrays = [item.values for item in loaded.inputs.values() if item.values.ndim == 4 and item.values.size]
    planes = (_as_picture(array[0], steps) for array in arrays if array.shape[1] in (1, 3))
    return pictures[0] if pictures else next(planes, None)


def _channels(picture: Image.Image) -> int:
    return len(picture.getbands())


def _as_picture(values: Array, steps: Preprocessing | None) -> Image.Image:
    """With the input's preprocessing undone if that gives a picture, otherwise stretched over black to white."""
    pixels = steps.undo(values) if steps else None
    if pixels is None or np.ptp(pixels) < 4:
        finite = values[np.isfinite(values)]
        low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
        stretched = (values - low) * (255 / (float(high - low) or 1))
        pixels = Preprocessing(steps.order if steps else "BGR").undo(stretched)
    return Image.fromarray(pixels[:, :, 0] if pixels.shape[2] == 1 else pixels)


def _boxes(result: Result, source: Image.Image, threshold: float) -> Image.Image:
    picture = _enlarged(source)
    pen, unit = ImageDraw.Draw(picture), max(2, round(max(picture.size) / 300))
    font = ImageFont.load_default(7 * unit)
    for item in reversed(result.detections(threshold)):  # the best on top
        if item.image == 0:
            corners = np.sort(np.clip(item.box, 0, 1).reshape(2, 2), axis=0) * np.subtract(picture.size, 1)
            left, top, right, bottom = corners.ravel().tolist()
            colour, text = _class_colour(item.index), printable(f"{item.label}: {item.score:.0%}")
            pen.rectangle((left, top, right, bottom), outline=colour, width=unit)
            width = pen.textlength(text, font) + 4 * unit
            x, y = max(min(left, picture.width - width), 0), max(top - 10 * unit, 0)
            pen.rectangle((x, y, x + width, y + 10 * unit), colour)
            pen.text((x + 2 * unit, y + 5 * unit), text, "black", font, "lm")
    return picture


def _segments(result: Result, source: Image.Image | None) -> Image.Image:
    scores = result.values[0]
    result.labels.require_one_of({result.name: result.index_count or len(scores)})
    classes = np.nan_to_num(scores[0]).astype(int) if result.layer_type == "ArgMax" else scores.argmax(axis=0)
    present, places, counts = np.unique(classes, return_inverse=True, return_counts=True)
    palette = np.array([_class_colour(index) for index in present.tolist()], np.uint8)
    layer = Image.fromarray(palette[places.reshape(classes.shape)])
    base = _enlarged(source or layer)
    picture = Image.blend(base.convert("L").convert("RGB"), layer.resize(base.size, Image.Resampling.NEAREST), 0.65)
    largest = sorted(zip(counts.tolist(), present.tolist(), strict=True), reverse=True)[:_MOST_IN_LEGEND]
    legend = [(result.labels.name(index), count / classes.size, _class_colour(index)) for count, index in largest]
    return _with_panel(picture, [(name, f"{share:.1%}", max(share, 0.02), colour) for name, share, colour in legend])


def _classes(result: Result, source: Image.Image | None, top: int) -> Image.Image:
    shares = result.holds_probabilities
    entries = [
        (label, f"{score:.1%}" if shares else f"{score:.3g}", score if shares else 0, (70, 140, 230))
        for _, label, score in result.top_classes(top)[0]
    ]
    return _with_panel(_enlarged(source) if source else Image.new("RGB", (0, 0)), entries)


def _with_panel(picture: Image.Image, entries: Sequence[tuple[str, str, float, Colour]]) -> Image.Image:
    """Beside the picture, a line for each name, figure, share and colour."""
    step, font = _LINE + 8, ImageFont.load_default(15)
    size = picture.width + _PANEL_WIDTH, max(picture.height, step * len(entries) + 2 * _MARGIN)
    sheet = Image.new("RGB", size, "white")
    sheet.paste(picture)
    pen, left, right = ImageDraw.Draw(sheet), picture.width + _MARGIN, sheet.width - _MARGIN
    for row, (name, figure, share, colour) in enumerate(entries):
        y = _MARGIN + row * step
        pen.text((left, y), printable(name)[:26], "black", font)
        pen.text((right, y), figure, "black", font, "ra")
        pen.rectangle((left, y + 20, right, y + 27), (236, 236, 240))
        if length := round((right - left) * share):
            pen.rectangle((left, y + 20, left + length, y + 27), colour)
    return sheet


def _channel_grids(found: Sequence[Result]) -> Image.Image:
    font, parts = ImageFont.load_default(15), []
    for result in found:
        planes = maps.planes_of(result.values)
        low, high, colours = maps.colour_scale(planes)
        caption = printable(f"{result.name}   {format_shape(result.values.shape)}   {low:.3g} to {high:.3g}")
        parts.append((caption, maps.grid(planes, low, high, colours, _GRID_SIDE if len(planes) > 1 else _LEAST_SIDE)))
    width = max(max(grid.width, round(font.getlength(caption))) for caption, grid in parts) + 2 * _MARGIN
    sheet = Image.new("RGB", (width, sum(grid.height + _LINE + _MARGIN for _, grid in parts) + _MARGIN), "white")
    y = _MARGIN
    for caption, grid in parts:
        ImageDraw.Draw(sheet).text((_MARGIN, y), caption, "black", font)
        sheet.paste(grid, (_MARGIN, y + _LINE))
        y += grid.height + _LINE + _MARGIN
    return sheet


def _enlarged(picture: Image.Image) -> Image.Image:
    zoom = max(_LEAST_SIDE // max(picture.size), 1)
    return picture.convert("RGB").resize((picture.width * zoom, picture.height * zoom), Image.Resampling.NEAREST)


def _class_colour(index: int) -> Colour:
    """Grey for class 0, which is usually the background. Steps of the golden angle keep the others' hues apart."""
    red, green, blue = colorsys.hsv_to_rgb(index * 0.381966 % 1, 0.75 if index else 0, 1 if index else 0.55)
    return round(red * 255), round(green * 255), round(blue * 255)
