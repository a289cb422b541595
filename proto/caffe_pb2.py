"""The messages and enums of caffe.proto, under the names that protoc would give them.

They are looked up at each use, so that they have the fields of the plugins loaded by then.
"""

from typing import Any

from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper as _EnumTypeWrapper

from ocl4dnn.model import schema as _schema


def __getattr__(name: str) -> Any:
    file = _schema.file_descriptor()
    if name == "DESCRIPTOR":
        return file
    if name == "__all__":
        return __dir__()
    if name in file.message_types_by_name:
        return _schema.message_class(name)
    if name in file.enum_types_by_name:
        return _EnumTypeWrapper(file.enum_types_by_name[name])
    if name in ("TRAIN", "TEST"):
        return file.enum_types_by_name["Phase"].values_by_name[name].number
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    file = _schema.file_descriptor()
    return ["DESCRIPTOR", "TEST", "TRAIN", *file.message_types_by_name, *file.enum_types_by_name]
