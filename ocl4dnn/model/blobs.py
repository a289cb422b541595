"""Turning a stored BlobProto into an array, and an array into one."""

import io
import math

import numpy as np
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from ocl4dnn.errors import Error
from ocl4dnn.model import limits, schema, wire
from ocl4dnn.model.schema import Message
from ocl4dnn.model.sources import Source, open_source
from ocl4dnn.record import Record

_DATA, _DOUBLE_DATA, _RAW_DATA = wire.tag(5), wire.tag(8), wire.tag(12)
_GRADIENTS = {wire.tag(6), wire.tag(9), wire.tag(13)}
_UNPACKED = {wire.tag(5, wire.FIXED32), wire.tag(6, wire.FIXED32), wire.tag(8, wire.FIXED64), wire.tag(9, wire.FIXED64)}
_LEGACY_AXES = ("num", "channels", "height", "width")
_RAW_DTYPES = ("<f8", "<f4", "<f2", "<i4", "<u4", "?")  # In the order of the schema's enum Type.


class StoredBlob(Record):
    """A blob of a caffemodel."""

    array: NDArray[np.float32]
    """The values in their stored shape: contiguous, aligned, writable, and overlapping no other array."""
    legacy: bool
    """Whether the shape was stored as four fixed axes, padded with leading ones."""


def read_blob(source: Source) -> NDArray[np.float32]:
    """The array in a file that holds one BlobProto, such as mean.binaryproto."""
    with open_source(source, "binaryproto") as (file, label):
        reader = wire.Reader(file, label)
        return decode_blob(reader, 0, reader.size, label).array


def blob_to_array(blob: Message) -> NDArray[np.float32]:
    """The array in a BlobProto, which may come from another copy of the schema."""
    return _decode_message(blob, "BlobProto").array


def encode_blob(array: NDArray[np.float32]) -> list[bytes | memoryview]:
    """The pieces of a BlobProto that holds a contiguous little-endian array, which is not copied."""
    header = schema.message_class("BlobProto")(shape={"dim": array.shape})
    return [wire.frame(_DATA, array.nbytes), array.reshape(-1).view(np.uint8).data, header.SerializeToString()]


def decode_blob(reader: wire.Reader, start: int, end: int, where: str) -> StoredBlob:
    """The BlobProto between two offsets. Protobuf parses all but the runs of values."""
    runs: dict[int, list[tuple[int, int]]] = {}
    header = []
    field_start = start
    for key, value_start, value_end in reader.fields(start, end):
        if key in _UNPACKED:
            # A key before each value is too slow to walk here. Protobuf packs them when it writes them again.
            return _decode_message(_parse(reader.read(start, end), where), where)
        if key in (_DATA, _DOUBLE_DATA, _RAW_DATA):
            if value_end > value_start:
                runs.setdefault(key, []).append((value_start, value_end))
        elif key not in _GRADIENTS:
            header.append(reader.read(field_start, value_end))
        field_start = value_end
    blob = _parse(b"".join(header), where)
    legacy = any(blob.HasField(axis) for axis in _LEGACY_AXES)
    shape = [getattr(blob, axis) for axis in _LEGACY_AXES] if legacy else list(blob.shape.dim)
    return StoredBlob(_shaped(_read_values(reader, runs, blob, where), shape, where), legacy)


def _parse(data: bytes, where: str) -> Message:
    try:
        return schema.message_class("BlobProto").FromString(data)
    except DecodeError:
        raise Error(f"{where}: is damaged: it is no valid BlobProto") from None


def _decode_message(blob: Message, where: str) -> StoredBlob:
    reader = wire.Reader(io.BytesIO(blob.SerializeToString()), where)
    return decode_blob(reader, 0, reader.size, where)


def _read_values(
    reader: wire.Reader, runs: dict[int, list[tuple[int, int]]], blob: Message, where: str
) -> NDArray[np.float32]:
    if _DOUBLE_DATA in runs:
        spans, dtype = runs[_DOUBLE_DATA], "<f8"
    elif _DATA in runs:
        spans, dtype = runs[_DATA], "<f4"
    elif _RAW_DATA in runs:
        if not blob.HasField("raw_data_type"):
            raise Error(f"{where}: has raw_data, but no known raw_data_type")
        spans, dtype = runs[_RAW_DATA][-1:], _RAW_DTYPES[blob.raw_data_type]
    else:
        return np.empty(0, np.float32)
    parts = [reader.read_array(start, end, dtype) for start, end in spans]
    with np.errstate(over="ignore", invalid="ignore"):
        return (parts[0] if len(parts) == 1 else np.concatenate(parts)).astype(np.float32, copy=False)


def _shaped(values: NDArray[np.float32], shape: list[int], where: str) -> NDArray[np.float32]:
    if len(shape) > limits.BLOB_AXES:
        raise Error(f"{where}: has {len(shape):,} axes, more than the limit of {limits.BLOB_AXES}")
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >= 2**60:
        raise Error(f"{where}: is damaged: it has the impossible shape {tuple(shape)}")
    if math.prod(shape) != values.size:
        raise Error(f"{where}: holds {values.size} values, but its shape {tuple(shape)} needs {math.prod(shape)}")
    return values.reshape(shape)
