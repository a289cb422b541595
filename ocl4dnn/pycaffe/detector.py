"""pycaffe's ready-made classifier of windows in pictures, as in R-CNN."""

import importlib
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ocl4dnn import io
from ocl4dnn.errors import BadValue
from ocl4dnn.model import Source
from ocl4dnn.pycaffe.classifier import PictureNet
from ocl4dnn.runtime.memory import Array


class Detector(PictureNet):
    """A net that cuts windows out of pictures and classifies each. Further keywords go to `Net`."""

    def __init__(
        self,
        model_file: Source,
        pretrained_file: Source,
        mean: Any = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        context_pad: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap, **options)
        self.configure_crop(context_pad)

    def configure_crop(self, context_pad: int | None) -> None:
        """So many pixels along each edge of the net's input will show what lies around the window."""
        name = self.inputs[0]
        channels, height, width = self.blobs[name].shape[1:]
        if context_pad and not 0 < 2 * context_pad < min(height, width):
            raise BadValue(f"a context_pad of {context_pad} leaves no room in an input of {height}x{width}")
        self.context_pad, self.crop_dims = context_pad, np.array([height, width, channels])
        # Context beyond the picture's edge is filled with the pixels that preprocess to zero.
        blank = np.zeros((channels, height, width), np.float32)
        self.crop_mean = self.transformer.deprocess(name, blank)

    def crop(self, im: Array, window: Any) -> Array:
        """Cuts out a window, which is top, left, bottom and right, with its context."""
        corners = np.reshape(window, (2, 2))
        if not self.context_pad:
            return _cut(im, corners, window)
        size = self.crop_dims[:2]
        half = (corners[1] - corners[0] + 1) / 2
        reach = half * (size / (size - 2 * self.context_pad))
        wide = np.round(corners[0] + half + np.array([-reach, reach]))
        inside = wide.clip(0, im.shape[:2])
        zoom = size / (wide[1] - wide[0] + 1)
        start = np.round((inside[0] - wide[0]) * zoom).astype(int)
        extent = np.minimum(np.round((inside[1] - inside[0] + 1) * zoom).astype(int), size - start)
        result = self.crop_mean.copy()
        _cut(result, np.array([start, start + extent]), window)[...] = io.resize_image(_cut(im, inside, window), extent)
        return result

    def detect_windows(self, images_windows: Iterable[tuple[str, Iterable[Any]]]) -> list[dict[str, Any]]:
        """Takes pairs of a picture's file and its windows, and returns a prediction for each window."""
        name, found = self.inputs[0], []
        step = self.blobs[name].num or 1
        for filename, given in images_windows:
            picture, windows = io.load_image(filename), list(given)
            # A batch at a time, since a picture may have thousands of windows.
            for part in (windows[first : first + step] for first in range(0, len(windows), step)):
                batch = [self.transformer.preprocess(name, self.crop(picture, window)) for window in part]
                scores = self.forward_all(None, **{name: batch})[self.outputs[0]]
                pairs = zip(part, scores, strict=True)
                found += [{"window": window, "prediction": row, "filename": filename} for window, row in pairs]
        return found

    def detect_selective_search(self, image_fnames: Iterable[str]) -> list[dict[str, Any]]:
        """As in pycaffe, the windows come from the module `selective_search_ijcv_with_python`, which needs MATLAB."""
        search = importlib.import_module("selective_search_ijcv_with_python")
        paths = list(map(os.path.abspath, image_fnames))
        return self.detect_windows(zip(paths, search.get_windows(paths, cmd="selective_search_rcnn"), strict=True))


def _cut(picture: Array, corners: Array, window: Any) -> Array:
    (top, left), (bottom, right) = corners.astype(int)
    part = picture[top:bottom, left:right]
    if not part.size:
        raise BadValue(f"the window {np.ravel(window).tolist()} (top, left, bottom, right) holds none of the picture")
    return part
