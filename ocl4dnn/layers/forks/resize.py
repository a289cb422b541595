"""Layers that change the size of images."""

from collections.abc import Sequence

from ocl4dnn.layers.base import Count, Layer
from ocl4dnn.layers.lowering import unpool
from ocl4dnn.layers.registry import register
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.constant import filled
from ocl4dnn.ops.interpolate import Interpolate
from ocl4dnn.ops.pointwise import copy
from ocl4dnn.ops.tensor import Shape, Tensor, format_shape


class _Bordered(Layer):
    """A layer whose `pad_beg` and `pad_end` add to both axes of a plane, or crop them if negative."""

    def padded_plane(self, shape: Shape) -> Shape:
        self.require_rank(shape, 4)
        plane = tuple(size + self.param.pad_beg + self.param.pad_end for size in shape[2:])
        if min(plane) < 1:
            self.fail(f"a bottom of {format_shape(shape)} has no pixels left after pad_beg and pad_end")
        return plane


def _window(images: Tensor, start: int, plane: Shape) -> Tensor:
    return images.narrow(2, start, plane[0]).narrow(3, start, plane[1])


@register("Interp")
class Interp(_Bordered):
    """Bilinear resizing with the corners aligned: to a size, by factors, or to the size of a second bottom."""

    param_field = "interp_param"
    bottoms = Count(least=1, most=2)

    def setup(self) -> None:
        param = self.param
        if param.pad_beg > 0 or param.pad_end > 0:
            self.fail("pad_beg and pad_end can only crop, so they must not be positive")
        for name in ("height", "width", "zoom_factor", "shrink_factor"):
            if param.HasField(name) and getattr(param, name) < 1:
                self.fail(f"{name} must be positive")
        if param.HasField("height") != param.HasField("width"):
            self.fail("give both height and width")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        param, plane = self.param, self.padded_plane(bottom[0])
        factors = param.HasField("zoom_factor") + param.HasField("shrink_factor")
        if (len(bottom) == 2) == bool(factors or param.height):
            self.fail("give either a second bottom, or height and width, zoom_factor or shrink_factor")
        if len(bottom) == 2:
            self.require_rank(bottom[1], 4)
            plane = bottom[1][2:]
        elif param.height and factors != 1:  # DeepLab's order of precedence
            plane = (param.height, param.width)
        else:
            plane = tuple((size - 1) // param.shrink_factor * param.zoom_factor + 1 for size in plane)
        return [bottom[0][:2] + plane]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        return [Interpolate(_window(bottom[0], -self.param.pad_beg, self.padded_plane(bottom[0].shape)), top[0])]


@register("Padding")
class Padding(_Bordered):
    """DeepLab's border of zeros, or crop."""

    param_field = "padding_param"

    def setup(self) -> None:
        if not self.message.HasField("padding_param"):
            self.fail("it needs a padding_param")
        if self.param.pad_beg * self.param.pad_end < 0:
            self.fail("pad_beg and pad_end must not differ in sign")

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        return [bottom[0][:2] + self.padded_plane(bottom[0])]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        source, target, before, after = bottom[0], top[0], self.param.pad_beg, self.param.pad_end
        if before + after <= 0:
            return [copy(_window(source, -before, target.shape[2:]), target)]
        height, width = source.shape[2:]
        beside = target.narrow(2, before, height)
        strips = [
            *(target.narrow(2, 0, before), target.narrow(2, before + height, after)),
            *(beside.narrow(3, 0, before), beside.narrow(3, before + width, after)),
        ]
        zero = Tensor.of(filled((), 0.0))
        inside = copy(source, _window(target, before, (height, width)))
        return [inside, *(copy(zero.broadcast(strip.shape), strip) for strip in strips)]


@register("Upsample")
class Upsample(Layer):
    """With a pooling mask as second bottom, SegNet's unpooling. With one bottom it repeats each pixel, as in YOLO."""

    param_field = "upsample_param"
    bottoms = Count(least=1, most=2)

    def setup(self) -> None:
        param = self.param
        self._size, scales = self._pair("upsample"), self._pair("scale")
        if scales and param.HasField("scale"):
            self.fail("give either scale, or scale_h and scale_w")
        self._scales = scales or (param.scale, param.scale)
        if 0 in (*self._scales, *(self._size or ())):
            self.fail("scales and sizes must be positive")
        if (param.pad_out_h or param.pad_out_w) and (self._size or self._scales != (2, 2)):
            self.fail("pad_out_h and pad_out_w need a scale of 2, and no upsample_h or upsample_w")
        self._says_how_far = bool(self._size or scales or param.HasField("scale"))

    def _pair(self, name: str) -> Shape | None:
        height, width = self.stated(f"{name}_h"), self.stated(f"{name}_w")
        if (height is None) != (width is None):
            self.fail(f"give both {name}_h and {name}_w")
        return None if height is None else (height, width)

    def reshape(self, bottom: Sequence[Shape]) -> list[Shape]:
        shape = bottom[0]
        self.require_rank(shape, 4)
        trims = (self.param.pad_out_h, self.param.pad_out_w)
        if 0 in shape[2:]:
            self.fail(f"a bottom of {format_shape(shape)} has no pixels")
        plane = self._size or tuple(n * s - trim for n, s, trim in zip(shape[2:], self._scales, trims, strict=True))
        if len(bottom) == 2 and bottom[1] != shape:
            self.fail(f"the mask must be {format_shape(shape)} like the first bottom, not {format_shape(bottom[1])}")
        if len(bottom) == 1 and not self._says_how_far:
            self.fail("without a mask it needs a scale, since forks differ on the default")
        if len(bottom) == 1 and (plane[0] % shape[2] or plane[1] % shape[3]):
            self.fail(f"without a mask, {format_shape(plane)} must be a multiple of {format_shape(shape[2:])}")
        return [shape[:2] + plane]

    def lower(self, bottom: Sequence[Tensor], top: Sequence[Tensor]) -> list[Op]:
        (images, channels, height, width), plane = bottom[0].shape, top[0].shape[2:]
        if len(bottom) == 1:
            repeated = (images, channels, height, plane[0] // height, width, plane[1] // width)
            return [copy(bottom[0].reshape(images, channels, height, 1, width, 1).broadcast(repeated), top[0])]
        return unpool(bottom[0], bottom[1], top[0])
