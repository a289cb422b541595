"""The offsets that FCN's fork of Caffe, and HED's and RCF's after it, derive for a crop from the layers before it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from fractions import Fraction
from typing import NamedTuple

from ocl4dnn.model.layer_spec import LayerSpec
from ocl4dnn.model.window import setting
from ocl4dnn.model.wording import quoted

_CONVOLUTIONS = {"Convolution", "ConvolutionDepthwise", "DepthwiseConvolution", "Deconvolution"}
_KEEP_PLACES = {
    *("AbsVal", "BNLL", "Clip", "Dropout", "ELU", "Exp", "Log", "Power", "PReLU", "ReLU", "ReLU6", "Sigmoid", "Swish"),
    *("TanH", "Threshold", "BatchNorm", "Bias", "BN", "LRN", "MVN", "Normalize", "Scale", "Softmax"),
    *("Concat", "Eltwise", "Slice", "Split"),
}
_MOST_LISTED = 8


class _Axis(NamedTuple):
    """Pixel `p` of a blob is centred on `scale * p + shift` of the blob that it stems from."""

    scale: Fraction = Fraction(1)
    shift: Fraction = Fraction(0)

    def through(self, stride: int, centre: Fraction, transposed: bool = False) -> "_Axis":
        """Past a window whose first position is centred on pixel `centre`."""
        if transposed:
            return _Axis(self.scale / stride, self.shift - self.scale / stride * centre)
        return _Axis(self.scale * stride, self.shift + self.scale * centre)


class _Place(NamedTuple):
    origin: str
    """The name of the latest blob on the way here whose own place is unknown."""
    axes: tuple[_Axis, ...] = (_Axis(), _Axis())


def align_crops(layers: list[LayerSpec]) -> list[LayerSpec]:
    """Gives each AutoCrop its offsets, and remarks on Crops that state nothing and so cut elsewhere than in HED."""
    layers = list(layers)
    for index, found in _derive(layers, {"AutoCrop"}).items():
        spec = layers[index]
        if isinstance(found, str):
            layers[index] = replace(spec, remark=found)
        else:
            layers[index] = spec.with_fields(crop_param={"offset": found})
    shifted = {index: found for index, found in _derive(layers, {"Crop"}).items() if isinstance(found, list)}
    if shifted := {index: found for index, found in shifted.items() if any(found)}:
        listed = [f"{quoted(layers[index].tops[0])} at {y}, {x}" for index, (y, x) in shifted.items()]
        remark = (
            "it states no offsets and so crops at 0, as in BVLC's Caffe, but the forks of HED and FCN would crop "
            f"{'; '.join(listed[:_MOST_LISTED])}{'; ...' if len(listed) > _MOST_LISTED else ''}. For a model trained "
            'there, write type: "AutoCrop". To keep this result without the warning, write crop_param { offset: 0 }'
        )
        layers[min(shifted)] = replace(layers[min(shifted)], remark=remark)
    return layers


def _derive(layers: Sequence[LayerSpec], kinds: Collection[str]) -> dict[int, list[int] | str]:
    """For each crop of these types that has no `crop_param`: its two offsets, or why there are none."""
    wanted = {index for index, spec in enumerate(layers) if spec.type in kinds and _states_nothing(spec)}
    places: dict[str, _Place] = {}
    found: dict[int, list[int] | str] = {}
    for index, spec in enumerate(layers[: max(wanted, default=-1) + 1]):
        bottoms = [places.get(name, _Place(name)) for name in spec.bottoms]
        if index in wanted:
            found[index] = _offsets(*bottoms)
            places[spec.tops[0]] = bottoms[1]
        elif bottoms and spec.tops != spec.bottoms[:1]:  # the forks pass over whatever works in place
            for name in spec.tops:
                axes = _axes_after(spec, bottoms[0].axes)
                places[name] = _Place(bottoms[0].origin, axes) if axes else _Place(name)
    return found


def _states_nothing(spec: LayerSpec) -> bool:
    layer = spec.message_if_valid()
    return bool(layer) and not layer.HasField("crop_param") and (len(spec.bottoms), len(spec.tops)) == (2, 1)


def _offsets(source: _Place, reference: _Place) -> list[int] | str:
    if source.origin != reference.origin:
        return (
            f"its bottoms can be followed back only to {quoted(source.origin)} and {quoted(reference.origin)}, "
            "not to one blob"
        )
    pairs = list(zip(source.axes, reference.axes, strict=True))
    if any(ours.scale != theirs.scale for ours, theirs in pairs):
        return "its bottoms differ in scale"
    offsets = [(theirs.shift - ours.shift) / ours.scale for ours, theirs in pairs]
    if not all(offset.denominator == 1 and 0 <= offset < 2**31 for offset in offsets):
        return "aligning its bottoms takes an offset that is negative or not whole"
    return [int(offset) for offset in offsets]


def _axes_after(spec: LayerSpec, axes: tuple[_Axis, ...]) -> tuple[_Axis, ...] | None:
    if spec.type in _KEEP_PLACES:
        return axes
    layer = spec.message_if_valid()
    if layer and spec.type in ("Crop", "AutoCrop"):
        offsets = _pair(list(layer.crop_param.offset)[-2:], 0)
        offsets[0] *= layer.crop_param.axis not in (3, -1)
        return tuple(axis.through(1, Fraction(offset)) for axis, offset in zip(axes, offsets, strict=True))
    if not layer or spec.type not in (*_CONVOLUTIONS, "Pooling"):
        return None
    param = layer.pooling_param if spec.type == "Pooling" else layer.convolution_param
    defaults = {"kernel_size": 0, "stride": 1, "pad": 0, "dilation": 1}
    kernels, strides, pads, dilations = (_pair(setting(param, *item), 0) for item in defaults.items())
    if 0 in kernels + strides:
        return None
    windows = zip(axes, kernels, strides, pads, dilations, strict=True)
    return tuple(
        axis.through(stride, Fraction(dilation * (kernel - 1), 2) - pad, spec.type == "Deconvolution")
        for axis, kernel, stride, pad, dilation in windows
    )


def _pair(values: list[int], default: int) -> list[int]:
    return ((values or [default]) * 2)[:2]
