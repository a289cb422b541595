"""The crop of FCN's, HED's and RCF's forks."""

from ocl4dnn.errors import Error
from ocl4dnn.layers.pieces import Crop
from ocl4dnn.layers.registry import register_yielding
from ocl4dnn.model import LayerSpec
from ocl4dnn.runtime.discovery import DeviceChoice


@register_yielding("AutoCrop")
class AutoCrop(Crop):
    """A Crop whose offsets `model/crops.py` derives from the layers before it, as its net is read."""

    @classmethod
    def from_spec(cls, spec: LayerSpec, *, device: DeviceChoice = None) -> "AutoCrop":
        if not spec.message().HasField("crop_param"):
            cause = spec.remark or "that takes a net in which it has two bottoms and one top"
            raise Error(f"{spec.where}: its offsets cannot be derived, since {cause}; state them in a crop_param")
        return super().from_spec(spec, device=device)
