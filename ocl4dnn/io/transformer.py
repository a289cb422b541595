"""Turning pictures into what a net was trained on, and back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ocl4dnn.errors import BadValue, Error
from ocl4dnn.io.resize import resize_image
from ocl4dnn.model import quoted, suggestion
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import Shape, format_shape


class Transformer:
    """The steps are: resize, transpose, swap channels, times `raw_scale`, minus `mean`, times `input_scale`.

    `inputs` maps the name of each input to its N x C x H x W shape.
    """

    def __init__(self, inputs: Mapping[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, Array] = {}
        self.input_scale: dict[str, float] = {}

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        axes = len(self._shape(in_)) - 1
        if sorted(order) != list(range(axes)):
            raise Error(f"input {quoted(in_)}: a transpose names each of {axes} axes once, unlike {order}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        channels = self._shape(in_)[1]
        if len(order) != channels:
            raise Error(f"input {quoted(in_)}: it has {channels} channel(s), but the swap {order} has {len(order)}")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_mean(self, in_: str, mean: Any) -> None:
        """One value for each channel, or a picture, which is resized to the input's height and width."""
        item, values = self._shape(in_)[1:], np.asarray(mean)
        if values.shape == item[:1]:
            values = values[:, None, None]
        elif values.ndim == len(item) == 3 and len(values) == item[0] and values.shape != item:
            values = resize_image(values.transpose(1, 2, 0), item[1:]).transpose(2, 0, 1)
        elif item not in (values.shape, (1, *values.shape)):
            raise BadValue(
                f"input {quoted(in_)}: the mean must be {item[0]} value(s) or {format_shape(item)}, but is "
                f"{format_shape(values.shape)}"
            )
        self.mean[in_] = values

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.input_scale[in_] = scale

    def preprocess(self, in_: str, data: Array) -> Array:
        """One item of the input, as a new float32 array, from an H x W x C picture."""
        size = self._shape(in_)[2:]
        item = np.array(data, np.float32)
        if item.ndim < 2:
            raise BadValue(f"input {quoted(in_)}: a picture is H x W x C, not {data!r:.80}")
        if item.shape[:2] != size:
            item = resize_image(item, size)
        try:
            if in_ in self.transpose:
                item = item.transpose(self.transpose[in_])
            if in_ in self.channel_swap:
                item = item[list(self.channel_swap[in_])]
            item *= self.raw_scale.get(in_, 1)
            item -= self.mean.get(in_, 0)
            item *= self.input_scale.get(in_, 1)
        except (ValueError, IndexError) as error:
            raise BadValue(
                f"input {quoted(in_)} of {format_shape(self._shape(in_))}: a picture of "
                f"{format_shape(np.shape(data))} does not fit its transpose, channel swap or mean: {error}"
            ) from None
        return item

    def deprocess(self, in_: str, data: Array) -> Array:
        """Undoes `preprocess`, but for the resizing."""
        axes = len(self._shape(in_)) - 1
        item = np.array(data, np.result_type(data, np.float32))
        if item.shape[: item.ndim - axes] not in ((), (1,)):
            raise Error(f"input {quoted(in_)}: deprocess takes one item, not {format_shape(item.shape)}")
        item = item.reshape(((1,) * axes + item.shape)[-axes:])
        item /= self.input_scale.get(in_, 1)
        item += self.mean.get(in_, 0)
        item /= self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            item = item[np.argsort(self.channel_swap[in_])]
        return item.transpose(np.argsort(self.transpose[in_])) if in_ in self.transpose else item.squeeze()

    def _shape(self, name: str) -> Shape:
        if name not in self.inputs:
            raise Error(f"the Transformer has no input {quoted(str(name))}{suggestion(str(name), self.inputs)}")
        return tuple(self.inputs[name])
