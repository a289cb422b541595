"""Adding a plugin's `*_param` message to the schema's file descriptor."""

import re
from collections.abc import Mapping
from typing import Any

from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import DescriptorProto, FieldDescriptorProto, FileDescriptorProto

from ocl4dnn.errors import Error

_PLUGIN_NUMBERS = range(90001, 100000)
_YIELDING_NUMBERS = range(71001, 72000)
"""Plugins may have defined these messages before the library did."""
_SCALARS = {
    bool: FieldDescriptorProto.TYPE_BOOL,
    int: FieldDescriptorProto.TYPE_INT64,
    float: FieldDescriptorProto.TYPE_FLOAT,
    str: FieldDescriptorProto.TYPE_STRING,
}


def splice(serialized: bytes, field_name: str, definition: Mapping[str, Any]) -> bytes:
    """The serialized file descriptor with the field in its LayerParameter. See `schema.add_layer_param`."""
    _check_name(field_name, "add_layer_param")
    if not isinstance(definition, Mapping):
        raise Error(f"{field_name}: a definition maps field names to defaults or types; got {definition!r}")
    file = FileDescriptorProto.FromString(serialized)
    layer = next(message for message in file.message_type if message.name == "LayerParameter")
    type_name = f"Plugin_{field_name}"
    message = next((message for message in file.message_type if message.name == type_name), None)
    if message is None:
        _remove_yielding(file, field_name)
        if any(field.name == field_name for field in layer.field):
            raise Error(f"{field_name}: the schema has this field already; use it as it is, or choose another name")
        number = _PLUGIN_NUMBERS[sum(field.number in _PLUGIN_NUMBERS for field in layer.field)]
        field = layer.field.add(name=field_name, number=number, label=FieldDescriptorProto.LABEL_OPTIONAL)
        field.type, field.type_name = field.TYPE_MESSAGE, f".caffe.{type_name}"
        message = file.message_type.add()
    message.Clear()
    message.name = type_name
    _define_message(message, f".caffe.{type_name}", definition, field_name)
    spliced = file.SerializeToString()
    try:
        descriptor_pool.DescriptorPool().AddSerializedFile(spliced)
    except TypeError as error:
        raise Error(f"{field_name}: protobuf refuses the definition: {error}") from None
    return spliced


def _remove_yielding(file: FileDescriptorProto, field_name: str) -> None:
    for message in file.message_type:
        for field in list(message.field):
            if field.name == field_name and field.number in _YIELDING_NUMBERS:
                message.field.remove(field)


def _check_name(name: object, where: str) -> None:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise Error(f"{where}: {name!r} is not a name that a prototxt can hold")


def _define_message(message: DescriptorProto, full_name: str, definition: Mapping[str, Any], where: str) -> None:
    for number, (name, kind) in enumerate(definition.items(), 1):
        _check_name(name, where)
        repeated = isinstance(kind, list) and len(kind) == 1
        field = message.field.add(name=name, number=number)
        field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
        _define_type(field, kind[0] if repeated else kind, message, full_name, f"{where}.{name}")


def _define_type(field: FieldDescriptorProto, kind: Any, owner: DescriptorProto, owner_name: str, where: str) -> None:
    nested_name = f"Type_{field.name}"
    if isinstance(kind, type) and kind in _SCALARS:
        field.type = _SCALARS[kind]
    elif type(kind) in _SCALARS and field.label == field.LABEL_OPTIONAL:
        field.type = _SCALARS[type(kind)]
        field.default_value = str(kind).lower() if isinstance(kind, bool) else str(kind)
    elif isinstance(kind, tuple) and kind:
        # The values of an enum share the scope around it, so each enum gets a scope of its own.
        enum = owner.nested_type.add(name=nested_name).enum_type.add(name="Values")
        for number, value in enumerate(kind):
            _check_name(value, where)
            enum.value.add(name=value, number=number)
        field.type, field.type_name = field.TYPE_ENUM, f"{owner_name}.{nested_name}.Values"
    elif isinstance(kind, Mapping):
        field.type, field.type_name = field.TYPE_MESSAGE, f"{owner_name}.{nested_name}"
        _define_message(owner.nested_type.add(name=nested_name), field.type_name, kind, where)
    elif isinstance(kind, type) and hasattr(kind, "DESCRIPTOR"):
        field.type, field.type_name = field.TYPE_MESSAGE, f".{kind.DESCRIPTOR.full_name}"
    else:
        raise Error(
            f"{where}: {kind!r} defines no field; give a default, a type, a tuple of enum names, "
            "a mapping, or a type in a list"
        )
