"""pycaffe's ready-made image classifier."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ocl4dnn import io
from ocl4dnn.model import TEST, Source
from ocl4dnn.pycaffe.net import Net
from ocl4dnn.runtime.memory import Array


class PictureNet(Net):
    """A net with a Transformer for its first input."""

    def __init__(
        self,
        model_file: Source,
        pretrained_file: Source,
        mean: Any,
        input_scale: float | None,
        raw_scale: float | None,
        channel_swap: Sequence[int] | None,
        **options: Any,
    ) -> None:
        super().__init__(model_file, pretrained_file, TEST, **options)
        if not self.inputs or len(self.blobs[self.inputs[0]].shape) != 4:
            self._fail(f"a {type(self).__name__} needs a first input of N x C x H x W")
        name = self.inputs[0]
        self.transformer = transformer = io.Transformer({name: self.blobs[name].shape})
        transformer.set_transpose(name, (2, 0, 1))
        settings: list[tuple[Any, Any]] = [
            (transformer.set_channel_swap, channel_swap),
            (transformer.set_raw_scale, raw_scale),
            (transformer.set_mean, mean),
            (transformer.set_input_scale, input_scale),
        ]
        for setter, value in settings:
            if value is not None:
                setter(name, value)


class Classifier(PictureNet):
    """A net that resizes, crops and preprocesses pictures itself. Further keywords go to `Net`."""

    def __init__(
        self,
        model_file: Source,
        pretrained_file: Source,
        image_dims: Sequence[int] | None = None,
        mean: Any = None,
        input_scale: float | None = None,
        raw_scale: float | None = None,
        channel_swap: Sequence[int] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(model_file, pretrained_file, mean, input_scale, raw_scale, channel_swap, **options)
        self.crop_dims = np.array(self.blobs[self.inputs[0]].shape[2:])
        self.image_dims = self.crop_dims if image_dims is None or not len(image_dims) else image_dims

    def predict(self, inputs: Sequence[Array], oversample: bool = True) -> Array:  # type: ignore[override]
        """Returns the first output for each H x W x C picture: the mean over ten crops, or the central one's."""
        if not len(inputs) or any(np.ndim(picture) != 3 for picture in inputs):
            self._fail("predict takes a list of pictures, each H x W x C")
        name, results = self.inputs[0], []
        # A batch at a time, so that ten crops of a thousand pictures never lie in memory together.
        step = self.blobs[name].num or 1
        for first in range(0, len(inputs), step):
            pictures = [io.resize_image(picture, self.image_dims) for picture in inputs[first : first + step]]
            crops = io.oversample(pictures, self.crop_dims)
            batch = [self.transformer.preprocess(name, crop) for crop in (crops if oversample else crops[4::10])]
            scores = self.forward_all(None, **{name: batch})[self.outputs[0]]
            results.append(scores.reshape(len(pictures), 10, -1).mean(axis=1) if oversample else scores)
        return np.concatenate(results)
