"""Protobuf's binary framing, walked in the file itself.

Protobuf's own parser would hold each weight three times (file, message, array) and would trip over forks that
give one field number different types. Walking the frames lets the values go straight into their arrays.
"""

import io
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ocl4dnn.errors import Error
from ocl4dnn.model import limits

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {FIXED64: 8, FIXED32: 4}
_ALIGNMENT = 64
_CHUNK_BYTES = 32 << 20


def tag(number: int, wire_type: int = BYTES) -> int:
    """The key that precedes a field."""
    return number << 3 | wire_type


def frame(key: int, size: int) -> bytes:
    """What precedes the `size` bytes of a field."""
    return _varint(key) + _varint(size)


def _varint(value: int) -> bytes:
    groups = bytearray()
    while value > 0x7F:
        groups.append(value & 0x7F | 0x80)
        value >>= 7
    groups.append(value)
    return bytes(groups)


class Reader:
    """Visits the fields of the messages in a seekable file."""

    def __init__(self, file: io.BufferedIOBase, label: str) -> None:
        self.size = file.seek(0, io.SEEK_END)
        self._label = label
        self._file = file
        self._fields_left = limits.BINARY_FIELDS
        self._spare = np.empty(0, np.uint8)

    def fields(self, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """Yields the key of each field between two offsets, and the offsets between which its value lies."""
        while start < end:
            self._fields_left -= 1
            if self._fields_left < 0:
                raise Error(f"{self._label}: holds more than the limit of {limits.BINARY_FIELDS:,} fields")
            self._file.seek(start)
            key, value_start = self._read_varint(start)
            wire_type = key & 7
            if key < 8:
                raise self.damaged(start)
            if wire_type == BYTES:
                size, value_start = self._read_varint(value_start)
                value_end = value_start + size
            elif wire_type == VARINT:
                _, value_end = self._read_varint(value_start)
            elif wire_type in _FIXED_SIZES:
                value_end = value_start + _FIXED_SIZES[wire_type]
            else:
                raise self.damaged(start)
            if value_end > end:
                raise self._truncated(value_end) if end == self.size else self.damaged(start)
            yield key, value_start, value_end
            start = value_end

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def read_array(self, start: int, end: int, dtype: str) -> NDArray[np.generic]:
        """The values between two offsets, in an aligned array."""
        if (end - start) % np.dtype(dtype).itemsize:
            raise self.damaged(start)
        array = self._allocate(end - start, self.size - start).view(dtype)
        self._file.seek(start)
        if self._file.readinto(array.data) != array.nbytes:
            raise Error(f"{self._label}: was truncated while it was being read")
        return array

    def damaged(self, offset: int) -> Error:
        return Error(f"{self._label}: is damaged, or not a Caffe file: byte {offset:,} starts no valid field")

    def _allocate(self, size: int, bytes_ahead: int) -> NDArray[np.uint8]:
        """Cuts small arrays from large ones, which get huge pages: faults on small pages cost more than the read."""
        if size > _CHUNK_BYTES // 8:
            return np.empty(size, np.uint8)
        if size > self._spare.size:
            chunk = np.empty(min(_CHUNK_BYTES, bytes_ahead) + _ALIGNMENT, np.uint8)
            self._spare = chunk[-chunk.ctypes.data % _ALIGNMENT :]
        array, self._spare = self._spare[:size], self._spare[size + -size % _ALIGNMENT :]
        return array

    def _truncated(self, needed: int) -> Error:
        return Error(
            f"{self._label}: is truncated or damaged: it ends after {self.size:,} bytes, "
            f"but its content needs at least {needed:,}; was the download complete?"
        )

    def _read_varint(self, start: int) -> tuple[int, int]:
        """The number at the file's position, which is `start`, and the offset after it."""
        value = 0
        for index in range(10):
            byte = self._file.read(1)
            if not byte:
                raise self._truncated(start + index + 1)
            value |= (byte[0] & 0x7F) << 7 * index
            if byte[0] < 0x80:
                return value, start + index + 1
        raise self.damaged(start)
