"""How the coordinates of two tops of a NetSpec relate, and the Crop layer that aligns them.

A map is `(axis, scale, shift)`: place `x` of a layer's bottom is place `scale * x + shift` of its top, along each axis
after `axis`. The axis is None for a layer that moves nothing.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.model import schema
from ocl4dnn.model.window import setting
from ocl4dnn.pycaffe.net_spec import Function, Top, fill_layer, layers

Map = tuple[int | None, Any, Any]

_IDENTITY: Map = None, 1, 0
_ACTIVATIONS = ["AbsVal", "BNLL", "ELU", "Exp", "Log", "Power", "PReLU", "ReLU", "Sigmoid", "TanH", "Threshold"]
PASS_THROUGH_LAYERS = [*_ACTIVATIONS, "BatchNorm", "Bias", "Dropout", "Eltwise", "LRN", "MVN", "Scale", "Split"]
"""The types that keep coordinates. Programs append their own, such as Concat."""


class UndefinedMapException(Error, RuntimeError):
    """A layer, or a pair of tops, has no map."""


class AxisMismatchException(Error):
    """Two maps begin at different axes."""


class _Misaligned(Error, AssertionError):
    """pycaffe asserts that a crop is possible."""


def coord_map(fn: Function) -> Map:
    """Returns the map from a layer's bottom to its top."""
    if fn.type_name in PASS_THROUGH_LAYERS:
        return _IDENTITY
    if fn.type_name not in ("Convolution", "Deconvolution", "Im2col", "Pooling", "Crop"):
        raise UndefinedMapException(f"a layer of type {fn.type_name} has no coordinate map")
    layer = schema.message_class("LayerParameter")()
    fill_layer(layer, fn)
    if fn.type_name == "Crop":
        return layer.crop_param.axis - 1, 1, -np.array(layer.crop_param.offset or [0], int)
    is_pooling = fn.type_name == "Pooling"
    param = layer.pooling_param if is_pooling else layer.convolution_param
    defaults = {"kernel_size": 0, "stride": 1, "pad": 0, "dilation": 1}
    kernel, stride, pad, dilation = (np.array(setting(param, *item)) for item in defaults.items())
    if not kernel.all():
        raise UndefinedMapException(f"a {fn.type_name} without a kernel size has no coordinate map")
    axis = 1 if is_pooling else param.axis
    first_centre = (kernel - 1) * dilation / 2 - pad
    if fn.type_name == "Deconvolution":
        return axis, stride, first_centre
    return axis, 1 / stride, -first_centre / stride


def compose(base_map: Map, next_map: Map) -> Map:
    """Returns the map that applies `next_map` and then `base_map`."""
    axes = {base_map[0], next_map[0]} - {None}
    if len(axes) > 1:
        raise AxisMismatchException(f"the maps begin at different axes, {base_map[0]} and {next_map[0]}")
    return next(iter(axes), None), base_map[1] * next_map[1], base_map[1] * next_map[2] + base_map[2]


def inverse(coord_map: Map) -> Map:
    axis, scale, shift = coord_map
    return axis, 1 / scale, -shift / scale


def coord_map_from_to(top_from: Top, top_to: Top) -> Map:
    """Returns the map between two tops, by way of the nearest top that both come from."""
    sources = dict(_sources(top_from))
    for top, to_target in _sources(top_to):
        if top in sources:
            return compose(to_target, inverse(sources[top]))
    raise UndefinedMapException("the tops have no common source through layers that have a coordinate map")


def _sources(top: Top) -> Iterator[tuple[Top, Map]]:
    """Yields a top and all that it comes from, nearest first, each with its map to that top."""
    maps, queue = {top: _IDENTITY}, [top]
    for item in queue:
        yield item, maps[item]
        try:
            step = coord_map(item.fn)
        except UndefinedMapException:
            continue
        # The second bottom of a Crop lends only its size.
        for bottom in item.fn.inputs[: 1 if item.fn.type_name == "Crop" else None]:
            if bottom not in maps:
                maps[bottom] = compose(maps[item], step)
                queue.append(bottom)


def crop(top_from: Top, top_to: Top) -> Top:
    """Adds the Crop layer that cuts `top_from` to the places of `top_to`."""
    axis, scale, shift = coord_map_from_to(top_from, top_to)
    offsets = np.atleast_1d(-shift)
    if not np.allclose(scale, 1):
        raise _Misaligned(f"the tops differ in scale, by a factor of {scale}")
    if (offsets.round() < 0).any() or not np.allclose(offsets, offsets.round(), rtol=0):
        raise _Misaligned(f"a crop needs whole offsets that are not negative, but these tops need {offsets}")
    param = {"axis": 2 if axis is None else axis + 1, "offset": offsets.round().astype(int).tolist()}
    result: Top = layers.Crop(top_from, top_to, crop_param=param)
    return result
