"""Separates a file's pixels from its metadata, so that odd metadata cannot keep whole pixels from being read."""

import re
import struct

JPEG_START, JPEG_END = b"\xff\xd8", b"\xff\xd9"
PNG_START = b"\x89PNG\r\n\x1a\n"

_EXIF_START = b"Exif\0\0"
_ORIENTATION_TAG = 0x112
_JPEG_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd9\xff]")
_JPEG_SCAN_HEADER = re.compile(rb"\xff\xda\x00[\x08-\x0e]([\x01-\x04])")
_JPEG_SCAN, _JPEG_EXIF = 0xDA, 0xE1
_JPEG_METADATA = {*range(0xE0, 0xF0), 0xFE}
_JPEG_COLOUR_SPACES = (b"JFIF\0", b"Adobe")
_PNG_PIXELS = (b"IHDR", b"PLTE", b"tRNS", b"IDAT")
_PNG_END = b"\0\0\0\0IEND\xaeB`\x82"


def split_jpeg(content: bytes) -> tuple[bytes, bytes]:
    """Returns the file without its metadata, and its EXIF block."""
    view, exif, position = memoryview(content), b"", len(JPEG_START)
    kept = [view[:position]]
    while (marker := _JPEG_MARKER.search(content, position)) and (kind := marker[0][1]) != _JPEG_SCAN:
        body = marker.end() + 2
        position = max(marker.end() + int.from_bytes(view[marker.end() : body], "big"), body)
        if kind == _JPEG_EXIF and content.startswith(_EXIF_START, body):
            exif = exif or content[body:position]
        elif kind not in _JPEG_METADATA or (content.startswith(_JPEG_COLOUR_SPACES, body) and position - body >= 12):
            kept.append(view[marker.start() : position])
    return b"".join([*kept, view[marker.start() if marker else position :]]), exif


def has_every_scan(jpeg: bytes, components: int) -> bool:
    """Tells whether the scans that begin in a JPEG would give the last bit of all 64 coefficients of each component."""
    finished = 0
    for scan in _JPEG_SCAN_HEADER.finditer(jpeg):
        header = jpeg[scan.end() : scan.end() + 2 * scan[1][0] + 3]
        if len(header) > 3 and header[-1] & 15 == 0:
            finished += scan[1][0] * (header[-2] - header[-3] + 1)
    return finished >= 64 * components


def split_png(content: bytes) -> tuple[bytes, bytes]:
    """Returns the file without its metadata, and its EXIF block."""
    view, exif, position = memoryview(content), b"", len(PNG_START)
    kept = [view[:position]]
    while (kind := content[position + 4 : position + 8]) not in (b"", b"IEND"):
        end = position + 12 + int.from_bytes(view[position : position + 4], "big")
        if kind in _PNG_PIXELS:
            kept.append(view[position:end])
        elif kind == b"eXIf":
            exif = exif or content[position + 8 : end - 4]
        position = end
    return b"".join([*kept, _PNG_END * (position <= len(content))]), exif


def exif_orientation(exif: bytes) -> int:
    """Reads the orientation and no other tag. Without a readable one, a picture is upright, which is 1."""
    exif = exif.removeprefix(_EXIF_START)
    order = "<" if exif.startswith(b"II") else ">"
    try:
        (directory,) = struct.unpack_from(f"{order}I", exif, 4)
        (count,) = struct.unpack_from(f"{order}H", exif, directory)
        for entry in range(directory + 2, directory + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}HH", exif, entry)
            if tag == _ORIENTATION_TAG:  # it should be a SHORT, but some programs write a LONG
                return int(struct.unpack_from(order + ("I" if kind == 4 else "H"), exif, entry + 8)[0])
    except struct.error:
        pass
    return 1
