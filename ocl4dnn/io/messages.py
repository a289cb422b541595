"""Arrays from and to BlobProto and Datum messages."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from ocl4dnn.errors import BadValue, Error
from ocl4dnn.model import Message, blob_to_array, schema
from ocl4dnn.model.blobs import encode_blob
from ocl4dnn.ops.constant import Array
from ocl4dnn.ops.tensor import format_shape


def blobproto_to_array(blob: Message, return_diff: bool = False) -> Array:
    """Returns the values of a BlobProto, in float64 as in pycaffe."""
    if not hasattr(blob, "HasField"):
        raise Error(f"blobproto_to_array takes a caffe_pb2.BlobProto, not {type(blob).__name__}; parse the file first")
    if return_diff:
        gradients = type(blob).FromString(blob.SerializeToString())
        gradients.data[:] = blob.diff
        blob = gradients
    try:
        return blob_to_array(blob).astype(np.float64)
    except Error as error:
        raise BadValue(str(error)) from None


def array_to_blobproto(arr: Any, diff: Any = None) -> Message:
    blob = schema.message_class("BlobProto").FromString(b"".join(encode_blob(np.asarray(arr, "<f4", order="C"))))
    if diff is not None:
        blob.diff.extend(np.ravel(diff).tolist())
    return blob


def arraylist_to_blobprotovector_str(arraylist: Iterable[Any]) -> bytes:
    vector = schema.message_class("BlobProtoVector")(blobs=[array_to_blobproto(array) for array in arraylist])
    return bytes(vector.SerializeToString())


def blobprotovector_str_to_arraylist(str: bytes) -> list[Array]:
    try:
        vector = schema.message_class("BlobProtoVector").FromString(str)
    except (DecodeError, TypeError) as error:
        raise Error(f"these are not the bytes of a BlobProtoVector: {error}") from None
    return [blobproto_to_array(blob) for blob in vector.blobs]


def array_to_datum(arr: Array, label: int | None = None) -> Message:
    """Stores a C x H x W array in a Datum: bytes if it is uint8, floats otherwise."""
    if arr.ndim != 3:
        raise BadValue(f"a Datum holds C x H x W, not {format_shape(arr.shape)}")
    values = {"data": arr.tobytes()} if arr.dtype == np.uint8 else {"float_data": arr.ravel().tolist()}
    channels, height, width = arr.shape
    return schema.message_class("Datum")(channels=channels, height=height, width=width, label=label, **values)


def datum_to_array(datum: Message) -> Array:
    values = np.frombuffer(datum.data, np.uint8).copy() if datum.data else np.array(datum.float_data, np.float64)
    shape = datum.channels, datum.height, datum.width
    if values.size != np.prod(shape):
        raise BadValue(f"the Datum holds {values.size} values for {format_shape(shape)}; is it an encoded picture?")
    return values.reshape(shape)
