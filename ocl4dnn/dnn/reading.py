"""OpenCV's ways to name the two files of a model."""

import os
from typing import Any

import numpy as np

from ocl4dnn.dnn.net import Net
from ocl4dnn.errors import Error
from ocl4dnn.model import Source


def readNetFromCaffe(
    prototxt: Any = None, caffeModel: Any = None, *, bufferProto: Any = None, bufferModel: Any = None, **options: Any
) -> Net:
    """Each file is a path, or its content as bytes or a uint8 array. Further keywords go to `ocl4dnn.Net`."""
    text = _source(bufferProto if prototxt is None else prototxt)
    if text is None:
        raise Error("a Caffe model needs its prototxt, but none was given, or an empty one")
    return Net(text, _source(bufferModel if caffeModel is None else caffeModel), **options)


def readNet(
    model: Any = None,
    config: Any = None,
    framework: Any = None,
    *,
    bufferModel: Any = None,
    bufferConfig: Any = None,
    **options: Any,
) -> Net:
    """Two paths in either order, told apart by their endings, or `("caffe", bufferModel, bufferConfig)`."""
    if not names_caffe(model, config, framework):
        raise Error(
            'readNet reads Caffe models only: pass a .prototxt and a .caffemodel, or framework="caffe"; '
            f"got {model!r:.200}"
        )
    if _text(model) == "caffe":
        model, config = config, framework
    if _text(model).endswith(".prototxt") or _text(config).endswith(".caffemodel"):
        model, config = config, model
    return readNetFromCaffe(config, model, bufferProto=bufferConfig, bufferModel=bufferModel, **options)


def names_caffe(*arguments: Any) -> bool:
    """Whether the arguments of a `readNet` call ask for Caffe's format."""
    return any(text == "caffe" or text.endswith((".prototxt", ".caffemodel")) for text in map(_text, arguments))


def _text(argument: Any) -> str:
    return os.fsdecode(argument).lower() if isinstance(argument, str | os.PathLike) else ""


def _source(given: Any) -> Source | None:
    """OpenCV takes an empty string or buffer as no file."""
    if isinstance(given, np.ndarray | bytearray | memoryview):
        given = bytes(given.tobytes() if isinstance(given, np.ndarray) else given)
    source: Source | None = None if given in ("", b"") else given
    return source
