"""Draws the labelled pictures that train_shapes.py learns from."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

CLASSES = ("circle", "square", "triangle", "star", "cross", "ring")
INPUT_SIZE = (32, 32)
MIN_CONTRAST = 110  # Distance in RGB between a shape and its background.

Points = NDArray[np.complex128]  # x + iy, so that one product rotates and scales.


def regular_polygon(corners: int) -> Points:
    points: Points = np.exp(2j * np.pi * np.arange(corners) / corners)
    return points


def outline(shape: str, rng: np.random.Generator) -> Points:
    """The corners of a shape that is centred on 0 and has a radius of about 1."""
    if shape == "star":
        points = regular_polygon(10)
        points[1::2] *= rng.uniform(0.35, 0.55)
        return points
    if shape == "cross":
        half_width = rng.uniform(0.15, 0.35)
        arm = [1 - half_width * 1j, 1 + half_width * 1j, half_width + half_width * 1j]
        return np.outer(regular_polygon(4), arm).ravel()
    return regular_polygon({"circle": 32, "ring": 32, "square": 4, "triangle": 3}[shape])


def contrasting_colours(rng: np.random.Generator) -> tuple[tuple[int, ...], tuple[int, ...]]:
    while True:
        # Drawing past the range and clipping makes black, white and pure colours common, as they are in drawings.
        first, second = rng.integers(-40, 296, (2, 3)).clip(0, 255)
        if np.linalg.norm(first - second) >= MIN_CONTRAST:
            return tuple(first.tolist()), tuple(second.tolist())


def draw(shape: str, side: int, rng: np.random.Generator) -> Image.Image:
    """A square RGB picture of one shape, random in colours, size, place, rotation, stretch and noise."""
    ink, paper = contrasting_colours(rng)
    radius = rng.uniform(0.25, 0.48) * side
    centre = complex(*rng.uniform(radius, side - radius, 2))
    turn = np.exp(2j * np.pi * rng.random())
    # A picture that is not square reaches the net squeezed along one axis.
    squeeze_x, squeeze_y = rng.permutation([1, rng.uniform(0.7, 1.2)]).clip(max=1)
    picture = Image.new("RGB", (side, side), paper)

    def fill(points: Points, colour: tuple[int, ...]) -> None:
        turned = points * turn * radius
        corners = np.column_stack([centre.real + squeeze_x * turned.real, centre.imag + squeeze_y * turned.imag])
        ImageDraw.Draw(picture).polygon(corners.ravel().tolist(), fill=colour)

    points = outline(shape, rng)
    fill(points, ink)
    if shape == "ring":
        fill(points * rng.uniform(0.45, 0.85), paper)
    amplitude = rng.integers(0, 40)
    noise = rng.integers(-amplitude, amplitude + 1, (side, side, 3), dtype=np.int16)
    return Image.fromarray((np.asarray(picture) + noise).clip(0, 255).astype(np.uint8))


def net_input(picture: Image.Image) -> NDArray[np.uint8]:
    """Height x width x BGR, resized as `python -m ocl4dnn.run` does it."""
    return np.asarray(picture.resize(INPUT_SIZE, Image.Resampling.BILINEAR))[..., ::-1]


def data_set(count: int, rng: np.random.Generator) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Net inputs and their class numbers, with the classes in turn."""
    labels = np.arange(count) % len(CLASSES)
    sides = rng.integers(32, 97, count).tolist()
    pictures = (draw(CLASSES[label], side, rng) for label, side in zip(labels, sides, strict=True))
    return np.stack([net_input(picture) for picture in pictures]), labels
