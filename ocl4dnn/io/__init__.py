"""pycaffe's `caffe.io`: pictures and BlobProto messages as arrays. It gives the same numbers without scikit-image."""

import importlib as _importlib

from ocl4dnn.io.messages import (
    array_to_blobproto,
    array_to_datum,
    arraylist_to_blobprotovector_str,
    blobproto_to_array,
    blobprotovector_str_to_arraylist,
    datum_to_array,
)
from ocl4dnn.io.pictures import load_image, oversample
from ocl4dnn.io.resize import resize_image
from ocl4dnn.io.transformer import Transformer

caffe_pb2 = _importlib.import_module("ocl4dnn.proto.caffe_pb2")  # scripts reach it as caffe.io.caffe_pb2

__all__ = [
    "Transformer",
    "array_to_blobproto",
    "array_to_datum",
    "arraylist_to_blobprotovector_str",
    "blobproto_to_array",
    "blobprotovector_str_to_arraylist",
    "datum_to_array",
    "load_image",
    "oversample",
    "resize_image",
]
