"""OpenCV's `Model` classes: a net together with how a picture goes in, and what its outputs mean."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from ocl4dnn.dnn.blobs import blobFromImage
from ocl4dnn.dnn.net import Net
from ocl4dnn.dnn.reading import readNet
from ocl4dnn.errors import Error
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import format_shape

AnyModel = TypeVar("AnyModel", bound="Model")

_RCNN_SCALE = 1.6
"""OpenCV tells every net with an `im_info` that its picture was enlarged so much."""


class Model:
    """It takes a `Net`, or the two files that `readNet` takes. Further keywords then go to `readNet`."""

    def __init__(self, model: Any = None, config: Any = None, *, network: Net | None = None, **options: Any) -> None:
        self._net = network or (model if isinstance(model, Net) else readNet(model, config, **options))
        self._names: Sequence[str] = self._net.getUnconnectedOutLayersNames()
        self._takes_im_info = self._net.getLayer(0).outputNameToIndex("im_info") >= 0
        self.setInputParams(size=_declared_size(self._net))

    def setInputParams(
        self,
        scale: float | None = 1.0,
        size: Sequence[int] | None = None,
        mean: Any = None,
        swapRB: bool = False,
        crop: bool = False,
    ) -> None:
        """As in OpenCV, a setting that is left out goes back to its default, and the size to none."""
        self._scale: Any = 1.0 if scale is None else scale
        self._mean, self._swap, self._crop = mean, swapRB, crop
        self.setInputSize((0, 0) if size is None else size)

    def setInputSize(self: AnyModel, size: Any = None, height: int | None = None, *, width: Any = None) -> AnyModel:
        """It takes the width and the height, as a pair or one by one."""
        given = size if height is None else (size if width is None else width, height)
        try:
            across, down = map(operator.index, given)
        except (TypeError, ValueError):
            raise Error(f"the input size must be a whole width and height, not {given!r:.80}") from None
        self._size = across, down
        return self

    def setInputMean(self: AnyModel, mean: Any) -> AnyModel:
        self._mean = mean
        return self

    def setInputScale(self: AnyModel, scale: Any) -> AnyModel:
        """It takes one number, or one for each channel."""
        self._scale = scale
        return self

    def setInputCrop(self: AnyModel, crop: bool) -> AnyModel:
        self._crop = crop
        return self

    def setInputSwapRB(self: AnyModel, swapRB: bool) -> AnyModel:
        self._swap = swapRB
        return self

    def setOutputNames(self: AnyModel, outNames: Sequence[str]) -> AnyModel:
        self._names = list(outNames)
        return self

    def setPreferableBackend(self: AnyModel, backendId: int) -> AnyModel:
        self._net.setPreferableBackend(backendId)
        return self

    def setPreferableTarget(self: AnyModel, targetId: int) -> AnyModel:
        self._net.setPreferableTarget(targetId)
        return self

    def enableWinograd(self: AnyModel, useWinograd: bool) -> AnyModel:
        self._net.enableWinograd(useWinograd)
        return self

    def predict(self, frame: Array, outs: Any = None) -> tuple[Array, ...]:
        """Returns the outputs for one picture. Those are the layers that no other reads, unless others were named."""
        if min(self._size) < 1:
            raise Error("the model has no input size; call setInputSize(width, height), or pass size to setInputParams")
        scales = _channel_scales(self._scale, np.atleast_3d(frame).shape[2])
        is_even = bool((scales == scales[0]).all())
        blob = blobFromImage(frame, scales[0] if is_even else 1.0, self._size, self._mean, self._swap, self._crop)
        if not is_even:
            blob *= scales[:, None, None]
        if self._takes_im_info:
            self._net.setInput(np.array([[*self._size[::-1], _RCNN_SCALE]], np.float32), "im_info")
        self._net.setInput(blob, "data" if self._takes_im_info else "")
        outputs: tuple[Array, ...] = self._net.forward(self._names)
        return outputs

    def _only_output(self, frame: Array) -> Array:
        outputs = self.predict(frame)
        if len(outputs) != 1:
            raise Error(f"the net has the outputs {', '.join(self._names)}; choose one with setOutputNames")
        return outputs[0]


class ClassificationModel(Model):
    _softmax = False

    def setEnableSoftmaxPostProcessing(self, enable: bool) -> "ClassificationModel":
        self._softmax = bool(enable)
        return self

    def getEnableSoftmaxPostProcessing(self) -> bool:
        return self._softmax

    def classify(self, frame: Array) -> tuple[int, float]:
        """Returns the best class and its score."""
        scores = self._only_output(frame).ravel()
        best = int(scores.argmax())
        return best, float(1 / np.exp(scores - scores[best]).sum() if self._softmax else scores[best])


class DetectionModel(Model):
    _across_classes = False

    def setNmsAcrossClasses(self, value: bool) -> "DetectionModel":
        self._across_classes = bool(value)
        return self

    def getNmsAcrossClasses(self) -> bool:
        return self._across_classes

    def detect(self, frame: Array, confThreshold: float = 0.5, nmsThreshold: float = 0.0) -> tuple[Any, Any, Any]:
        """Returns classes, scores, and boxes as left, top, width and height. Each is `()` if nothing was found.

        As in OpenCV, `nmsThreshold` does not apply to a DetectionOutput layer, which suppresses overlaps by itself.
        """
        last = self._net.getLayer(len(self._net.getLayerNames()))
        if not last.type.endswith("DetectionOutput"):
            raise Error(f"a DetectionModel needs a net that ends in a DetectionOutput layer, not in {last.type}")
        rows = np.concatenate([output.reshape(-1, 7) for output in self.predict(frame)])
        rows = rows[rows[:, 2] >= np.float32(confThreshold)]
        if not len(rows):
            return (), (), ()
        size = np.array(self._size if self._takes_im_info else _width_and_height(frame))
        corners = rows[:, 3:].reshape(-1, 2, 2)
        # OpenCV takes a box of at most two pixels to be given in shares of the picture.
        in_shares = (np.diff(np.trunc(corners), axis=1) < 2).any(axis=2, keepdims=True)
        corners = np.trunc(np.where(in_shares, corners * size.astype(np.float32), corners))
        start = corners[:, 0].clip(0, size - 1)
        extent = (corners[:, 1] - corners[:, 0] + 1).clip(1, size - start)
        return rows[:, 1].astype(np.int32), rows[:, 2].copy(), np.hstack([start, extent]).astype(np.int32)


class SegmentationModel(Model):
    def segment(self, frame: Array, mask: Array | None = None) -> Array:
        """Returns the best class at each place of the first output, as bytes."""
        scores = self.predict(frame)[0]
        if scores.ndim != 4 or scores.shape[1] > 256:
            raise Error(f"a SegmentationModel needs maps of up to 256 classes, not {format_shape(scores.shape)}")
        classes: Array = scores[0].argmax(axis=0).astype(np.uint8)
        if mask is None or (mask.shape, mask.dtype) != (classes.shape, classes.dtype):
            return classes
        mask[...] = classes
        return mask


class KeypointsModel(Model):
    def estimate(self, frame: Array, thresh: float = 0.5) -> Any:
        """Returns x and y of each point, or -1 and -1 for one whose map has nothing above `thresh`."""
        output = self._only_output(frame)
        if output.ndim == 3 and output.shape[2] >= 2:
            return output[0, :, :2].copy()
        if output.ndim != 4:
            raise Error(f"a KeypointsModel needs maps, or rows of x and y, not {format_shape(output.shape)}")
        height, width = output.shape[2:]
        maps = output[0, :-1].reshape(-1, height * width)  # The last map is the background's.
        rows, columns = np.divmod(maps.argmax(axis=1), width)
        zoom = np.array(_width_and_height(frame), np.float32) / np.array([width, height], np.float32)
        points = np.column_stack([columns, rows]).astype(np.float32) * zoom
        points[~(maps.max(axis=1) > np.float32(thresh))] = -1
        return points if len(points) else ()


def _declared_size(net: Net) -> Sequence[int] | None:
    inner = net._net
    shape = inner.blobs[inner.inputs[0]].shape if inner.inputs else ()
    return shape[:1:-1] if len(shape) == 4 else None


def _width_and_height(frame: Array) -> tuple[int, ...]:
    return np.shape(frame)[1::-1]


def _channel_scales(scale: Any, channels: int) -> Array:
    """As with OpenCV's Scalar, missing numbers are zeros, and a number that only zeros follow is every channel's."""
    try:
        given = np.array(scale, np.float32, ndmin=1)
    except (TypeError, ValueError):
        raise Error(f"the input scale must be a number, or one for each channel, not {scale!r:.80}") from None
    return np.pad(given, (0, channels))[:channels] if given[1:].any() else np.repeat(given[0], channels)
