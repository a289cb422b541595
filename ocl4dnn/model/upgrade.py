"""Bringing the layers of V0 and V1 nets, and old fields of today's, to the current form."""

from typing import Any

from ocl4dnn.model import schema
from ocl4dnn.model.schema import Field, Message

# The V1 types whose current name is not simply their words capitalised.
_V1_TYPES = {
    "NONE": "",
    "ABSVAL": "AbsVal",
    "ARGMAX": "ArgMax",
    "BN": "BN",
    "BNLL": "BNLL",
    "HDF5_DATA": "HDF5Data",
    "HDF5_OUTPUT": "HDF5Output",
    "LRN": "LRN",
    "MVN": "MVN",
    "PRELU": "PReLU",
    "RELU": "ReLU",
    "SOFTMAX_LOSS": "SoftmaxWithLoss",
    "TANH": "TanH",
}
# The V0 types that are not their V1 name in lower case.
_V0_TYPES = {"conv": "CONVOLUTION", "images": "IMAGE_DATA", "innerproduct": "INNER_PRODUCT", "pool": "POOLING"}
# The message that takes the flat fields of a V0 layer.
_V0_PARAM_FIELDS = {
    "Concat": "concat_param",
    "Convolution": "convolution_param",
    "Data": "data_param",
    "Dropout": "dropout_param",
    "HDF5Data": "hdf5_data_param",
    "Im2col": "convolution_param",
    "ImageData": "image_data_param",
    "InfogainLoss": "infogain_loss_param",
    "InnerProduct": "inner_product_param",
    "LRN": "lrn_param",
    "Pooling": "pooling_param",
    "WindowData": "window_data_param",
}
_V0_FIELDS = {
    "batchsize": "batch_size",
    "biasterm": "bias_term",
    "cropsize": "crop_size",
    "det_bg_threshold": "bg_threshold",
    "det_context_pad": "context_pad",
    "det_crop_mode": "crop_mode",
    "det_fg_fraction": "fg_fraction",
    "det_fg_threshold": "fg_threshold",
    "kernelsize": "kernel_size",
    "meanfile": "mean_file",
    "shuffle_images": "shuffle",
}
# The lists that had one entry per blob, and the field of ParamSpec that each became.
_PER_BLOB_FIELDS = {
    "param": "name",
    "blob_share_mode": "share_mode",
    "blobs_lr": "lr_mult",
    "weight_decay": "decay_mult",
}
_DATA_PARAM_FIELDS = {"Data": "data_param", "ImageData": "image_data_param", "WindowData": "window_data_param"}
_TRANSFORM_FIELDS = ("scale", "mean_file", "crop_size", "mirror")


def v1_type(name: str) -> str:
    """Today's name for a V1 type, such as InnerProduct for INNER_PRODUCT."""
    return _V1_TYPES.get(name, "".join(word.capitalize() for word in name.split("_")))


def v0_type(name: str) -> str:
    """Today's name for a V0 type, such as Convolution for conv."""
    return v1_type(_V0_TYPES.get(name, name.upper()))


def from_legacy(old: Message) -> Message:
    """The LayerParameter for a V1LayerParameter, which may wrap a V0 layer."""
    layer = schema.message_class("LayerParameter")()
    _copy_common_fields(old, layer)
    if old.HasField("layer"):
        _copy_common_fields(old.layer, layer)
        layer.type = v0_type(old.layer.type)
        if layer.type in _V0_PARAM_FIELDS:
            _copy_v0_fields(old.layer, getattr(layer, _V0_PARAM_FIELDS[layer.type]))
    else:
        layer.type = v1_type(old.LayerType.Name(old.type))
    if layer.type == "Crop" and not layer.HasField("crop_param"):  # only FCN's fork wrote these
        layer.type = "AutoCrop"
    return layer


def modernise(layer: Message) -> None:
    """Moves or resets, in place, what a LayerParameter holds in an outdated way."""
    if layer.type in _DATA_PARAM_FIELDS:
        param = getattr(layer, _DATA_PARAM_FIELDS[layer.type])
        for name in filter(param.HasField, _TRANSFORM_FIELDS):
            setattr(layer.transform_param, name, getattr(param, name))
            param.ClearField(name)
    elif layer.type == "BatchNorm" and len(layer.param) == 3:
        for statistic in layer.param:
            statistic.lr_mult = statistic.decay_mult = 0


def _copy_common_fields(old: Message, layer: Message) -> None:
    for field, value in old.ListFields():
        if field.name in _PER_BLOB_FIELDS:
            for index, entry in enumerate(value):
                spec = layer.param[index] if index < len(layer.param) else layer.param.add()
                setattr(spec, _PER_BLOB_FIELDS[field.name], entry)
        elif field.name != "type" and field.name in layer.DESCRIPTOR.fields_by_name:
            _store(layer, layer.DESCRIPTOR.fields_by_name[field.name], value)


def _copy_v0_fields(old: Message, param: Message) -> None:
    """As in Caffe, a field that means nothing to the layer's type is dropped."""
    for field, value in old.ListFields():
        target = param.DESCRIPTOR.fields_by_name.get(_V0_FIELDS.get(field.name, field.name))
        if target is not None:
            _store(param, target, [value] if schema.is_repeated(target) else value)


def _store(message: Message, field: Field, value: Any) -> None:
    if schema.is_repeated(field):
        getattr(message, field.name).extend(value)
    elif field.message_type:
        getattr(message, field.name).SetInParent()
        getattr(message, field.name).MergeFrom(value)
    else:
        setattr(message, field.name, value)
