"""The message classes of proto/caffe.proto, in a private pool that plugins can add to."""

import contextlib
import importlib
import io
import locale
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

from google.protobuf import descriptor_pool, message_factory

from ocl4dnn.model import wire

Message: TypeAlias = Any
"""A protobuf message. Its class is made at run time, so a type checker cannot know its fields."""

Field: TypeAlias = Any
"""The descriptor of a field of a message."""


@contextlib.contextmanager
def _decimal_point() -> Iterator[None]:
    """Protobuf's C code reads a field's default in the program's locale."""
    own = locale.setlocale(locale.LC_NUMERIC) if locale.localeconv()["decimal_point"] != "." else None
    try:
        if own:
            locale.setlocale(locale.LC_NUMERIC, "C")
        yield
    finally:
        if own:
            locale.setlocale(locale.LC_NUMERIC, own)


class _Schema:
    """One state of the schema. A pool cannot change a message that it holds, so each addition makes a new one."""

    def __init__(self, file: bytes) -> None:
        self.file = file
        self.pool = descriptor_pool.DescriptorPool()
        with _decimal_point():
            self.descriptor = self.pool.AddSerializedFile(file)
        self.classes: dict[str, Any] = {}


def _shipped_file() -> bytes:
    """The one file in the descriptor set. Unwrapping it by hand spares the import of descriptor_pb2."""
    folder = importlib.import_module("ocl4dnn.proto").__path__[0]
    with open(os.path.join(folder, "caffe.desc"), "rb") as file:
        reader = wire.Reader(io.BytesIO(file.read()), "caffe.desc")
    [(_, start, end)] = reader.fields(0, reader.size)
    return reader.read(start, end)


_current = _Schema(_shipped_file())
_lock = threading.Lock()


def message_class(name: str) -> Any:
    """The class of a message, such as "NetParameter". Do not keep it: `add_layer_param` replaces every class."""
    state = _current
    if name not in state.classes:
        state.classes[name] = message_factory.GetMessageClass(state.pool.FindMessageTypeByName(f"caffe.{name}"))
    return state.classes[name]


def file_descriptor() -> Any:
    """The descriptor that lists the messages and enums of the schema."""
    return _current.descriptor


def is_repeated(field: Field) -> bool:
    # Protobuf 7 has only the first spelling, and versions before 6 only the second.
    return bool(field.is_repeated if hasattr(field, "is_repeated") else field.label == field.LABEL_REPEATED)


def add_layer_param(field_name: str, definition: Mapping[str, Any]) -> None:
    """Gives layers a field such as `swirl_param`. Defining a plugin's field again replaces it.

    `definition` maps the name of each field of the new message to one of:

    - a default, such as `1.5`, `3`, `True` or `"text"`;
    - a type: `float`, `int`, `bool` or `str`;
    - a tuple of names, for an enum whose default is the first: `("NEAREST", "LINEAR")`;
    - a mapping like `definition`, for a nested message;
    - a message class of the schema, such as `message_class("FillerParameter")`;
    - a list that holds one of the above, for a repeated field: `[float]`.
    """
    from ocl4dnn.model.splice import splice

    global _current
    with _lock:
        file = splice(_current.file, field_name, definition)
        if file != _current.file:
            _current = _Schema(file)
