"""Opening a model file, and saying what it is when it is not what was asked for."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from typing import Literal, TypeAlias

from ocl4dnn.errors import Error
from ocl4dnn.model.wording import escaped, suggestion

Source: TypeAlias = str | os.PathLike[str] | bytes
"""A path, or as bytes the content itself."""

Kind: TypeAlias = Literal["prototxt", "caffemodel", "binaryproto"]

UTF16_MARKS = (b"\xff\xfe", b"\xfe\xff")
HDF5_MARK = b"\x89HDF"
_HEAD_BYTES = 4096
_CONTROL_BYTES = rb"[\x00-\x08\x0e-\x19]"
_SIGNATURES = {
    rb"version https://git-lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|!--|html|head|body|meta|script|\?xml)": (
        "an HTML or XML web page; download the raw file instead"
    ),
    rb"PK\x03\x04": "a zip archive (or a PyTorch or .npz file); unpack it first",
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|7z\xbc\xaf|Rar!|(?s:.{257})ustar": "an archive; unpack it first",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x89PNG|\xff\xd8\xff": "a picture",
}
# Both start with a number in field 1, where a net has its name.
_NOT_A_NET = {
    rb"\x08[\x80-\xff]*[\x00-\x7f]\x12.{,1000}\.caffemodel": "a solver state; pass the .caffemodel saved beside it",
    rb"\x08[\x80-\xff]*[\x00-\x7f]\x10": "a single blob, such as a mean image",
    rb"\x08[\x01-\x1f][\x12\x3a]": "probably an ONNX model",
}


class _NoFile(Error, RuntimeError):
    """pycaffe raises RuntimeError for a file that is absent, and programs catch that to fetch it."""


@contextlib.contextmanager
def open_source(source: Source, kind: Kind) -> Iterator[tuple[io.BufferedIOBase, str]]:
    """Yields a seekable file and its label for messages.

    If the block raises an Error and the file is plainly of another kind, the error says that instead.
    """
    label = _label(source, kind)
    try:
        with _open(source, label) as file:
            head = file.read(_HEAD_BYTES)
            if not head:
                raise Error(f"{label}: the {kind} is empty")
            file.seek(0)
            try:
                yield file, label
            except Error:
                if found := _recognise(head, kind):
                    raise Error(f"{label}: not a {kind} but {found}") from None
                raise
    except OSError as error:
        raise Error(f"{label}: cannot be read: {error.strerror or error}") from error


def _label(source: Source, kind: Kind) -> str:
    if isinstance(source, bytes | bytearray | memoryview):
        return f"<{kind}>"
    if not isinstance(source, str | os.PathLike):
        raise Error(f"a {kind} is given as a path or as bytes, not as {type(source).__name__}")
    path = os.fsdecode(source)
    if not path:
        raise Error(f"the path of the {kind} is empty")
    if re.search(r"\blayers?\s*\{", path) and not os.path.exists(path):
        raise Error(f"a str is taken as the path of a {kind}; pass the content itself as bytes")
    return escaped(path)


def _open(source: Source, label: str) -> io.BufferedIOBase:
    if isinstance(source, bytes | bytearray | memoryview):
        return io.BytesIO(source)
    if os.path.isdir(source):
        raise Error(f"{label}: is a folder, not a file")
    try:
        file = open(source, "rb")  # noqa: SIM115
    except FileNotFoundError:
        raise _NoFile(f"{label}: no such file{_similar_file(os.fsdecode(source))}") from None
    except ValueError as error:
        raise Error(f"{label}: not a valid path: {error}") from None
    if file.seekable():
        return file
    with file:
        return io.BytesIO(file.read())


def _similar_file(path: str) -> str:
    folder, name = os.path.split(path)
    try:
        return suggestion(name, os.listdir(folder or ".")[:2000])
    except OSError:
        return ""


def _recognise(head: bytes, kind: Kind) -> str | None:
    signatures = _SIGNATURES | _NOT_A_NET if kind == "caffemodel" else _SIGNATURES
    if head.startswith(HDF5_MARK):
        return None if kind == "caffemodel" else "an HDF5 file, which may hold weights"
    for signature, description in signatures.items():
        if re.match(signature, head, re.DOTALL):
            return description
    is_text = head.startswith(UTF16_MARKS) or not re.search(_CONTROL_BYTES, head)
    swapped = "are the files swapped? The prototxt comes first, then the caffemodel"
    if kind == "prototxt" and not is_text:
        return f"a binary file; {swapped}"
    if kind != "prototxt" and is_text:
        return f"a text file; {swapped}" if kind == "caffemodel" else "a text file"
    return None
