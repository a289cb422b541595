"""Caffe's data layers, as inputs of the net.

No database or list is opened, and `transform_param` is not applied: the caller feeds what the layer would have made.
"""

import binascii
from collections.abc import Sequence

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.layers.base import Count
from ocl4dnn.layers.inputs import InputLayer
from ocl4dnn.layers.registry import register
from ocl4dnn.model import fillers
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import Shape


@register("Data")
class Data(InputLayer):
    """Gives images and their labels."""

    param_field = "data_param"
    tops = Count(least=1, most=2)

    def channels(self) -> int | None:
        """Colour, unless the transformation says or hints otherwise."""
        transform = self.message.transform_param
        if transform.force_color or transform.force_gray:
            return 3 if transform.force_color else 1
        return {0: 3, 1: None}.get(len(transform.mean_value), len(transform.mean_value))

    def planes(self) -> list[Shape]:
        """The settings that can fix the images' height and width, the last one to be applied first."""
        transform = self.message.transform_param
        resize = transform.resize_param
        resized = [] if resize.resize_mode == resize.FIT_SMALL_SIZE else [(resize.height, resize.width)]
        return [(transform.crop_size,) * 2, (transform.crop_h, transform.crop_w), *resized]

    def label_shape(self, batch: int, plane: Shape | None) -> Shape | None:
        return (batch,)

    def declared_shapes(self) -> Sequence[Shape | None]:
        batch, channels, plane = self.param.batch_size, self.channels(), next(filter(all, self.planes()), None)
        if not batch:
            return [None] * self.top_count
        images = (batch, channels, *plane) if channels and plane else None
        return [images, self.label_shape(batch, plane), (batch, 1, 1, 2)][: self.top_count]


@register("WindowData")
class WindowData(Data):
    param_field = "window_data_param"


@register("AnnotatedData")
class AnnotatedData(Data):
    """SSD's labels are a row of eight numbers for each box. One row of -1 says that there is none."""

    def label_shape(self, batch: int, plane: Shape | None) -> Shape | None:
        return (1, 1, 1, 8)

    def initial_values(self, index: int, shape: Shape) -> Array | None:
        return np.full(shape, -1, np.float32) if index else None


@register("VideoData")
class VideoData(Data):
    pass


@register("MemoryData")
class MemoryData(Data):
    param_field = "memory_data_param"

    def channels(self) -> int | None:
        return int(self.param.channels)

    def planes(self) -> list[Shape]:
        return [(self.param.height, self.param.width)]


@register("ImageData")
class ImageData(Data):
    param_field = "image_data_param"

    def channels(self) -> int | None:
        return 3 if self.param.is_color and self.message.image_data_param.images_in_color else 1

    def planes(self) -> list[Shape]:
        return [*super().planes(), (self.param.new_height, self.param.new_width)]


@register("ImageSegData", "ImageLabelmapData")
class ImageSegData(ImageData):
    """Has a label for each pixel. DeepLab's third top is the size of each image before it was padded."""

    tops = Count(least=1, most=3)

    def label_shape(self, batch: int, plane: Shape | None) -> Shape | None:
        return (batch, 1, *plane) if plane else None


@register("DenseImageData")
class DenseImageData(ImageSegData):
    param_field = "dense_image_data_param"
    tops = Count(least=1, most=2)

    def planes(self) -> list[Shape]:
        return [(self.param.crop_height, self.param.crop_width), *super().planes()]


@register("HDF5Data")
class HDF5Data(InputLayer):
    """Only the files know the shapes."""

    param_field = "hdf5_data_param"

    def declared_shapes(self) -> Sequence[Shape | None]:
        return [None] * self.top_count


@register("DummyData")
class DummyData(InputLayer):
    """Its fillers give the tops their first values."""

    param_field = "dummy_data_param"

    def setup(self) -> None:
        self.fillers = self.for_each_top("data_filler")

    def declared_shapes(self) -> Sequence[Shape | None]:
        sizes = [self.for_each_top(field) for field in ("num", "channels", "height", "width")]
        shapes = self.for_each_top("shape")
        if shapes and not any(sizes):
            return [tuple(shape.dim) for shape in shapes]
        if shapes or not all(sizes):
            self.fail("dummy_data_param needs either shape, or num, channels, height and width")
        return list(zip(*sizes, strict=True))

    def initial_values(self, index: int, shape: Shape) -> Array | None:
        if not self.fillers:
            return None
        random = np.random.default_rng([binascii.crc32(self.name.encode()), index])
        try:
            return fillers.fill(self.fillers[index], shape, random)
        except Error as error:
            self.fail(str(error))
