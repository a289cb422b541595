"""Building a layer's message from Python keywords."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ocl4dnn.errors import Error
from ocl4dnn.model import schema
from ocl4dnn.model.fields import unknown_field, wrong_value
from ocl4dnn.model.schema import Field, Message
from ocl4dnn.model.wording import printable


def layer_message(
    type_name: str, param_field: str | None, fields: Mapping[str, Any], keywords: Callable[[], list[str]] = list
) -> Message:
    """A LayerParameter of the given type whose `param_field` holds `fields`, named as in a prototxt.

    Enums go by name, a repeated field takes one value or several, a message takes a mapping, and None is left out.
    `keywords` gives the names to offer for a wrong one, where they are not just the fields.
    """
    layer = schema.message_class("LayerParameter")(type=type_name)
    if param_field:
        if param_field not in layer.DESCRIPTOR.fields_by_name:
            raise Error(f"{type_name}: {unknown_field(param_field, 'a layer', layer.DESCRIPTOR)}")
        param = getattr(layer, param_field).DESCRIPTOR
        for name in (name for name in fields if name not in param.fields_by_name):
            right = ", ".join(keywords() or param.fields_by_name)
            raise Error(f"{type_name}: {unknown_field(name, param_field, param)} (the keywords are {right})")
        _assign_all(getattr(layer, param_field), fields, param_field, type_name)
    elif fields:
        raise Error(f"{type_name}: takes no parameters, but got {', '.join(fields)}")
    return layer


def _assign_all(message: Message, fields: Mapping[str, Any], owner: str, where: str) -> None:
    for name, given in fields.items():
        field = message.DESCRIPTOR.fields_by_name.get(name)
        if field is None:
            raise Error(f"{where}: {unknown_field(str(name), owner, message.DESCRIPTOR)}")
        if given is not None:
            for value in _values(field, _plain(given)):
                _assign(message, field, _plain(value), where)


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else value


def _is_sequence(value: Any) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def _is_shape(field: Field) -> bool:
    return bool(field.message_type) and field.message_type.name == "BlobShape"


def _values(field: Field, given: Any) -> Sequence[Any]:
    """One value for each time that a prototxt would name the field."""
    if not schema.is_repeated(field) or not _is_sequence(given):
        return [given]
    is_one_shape = _is_shape(field) and any(isinstance(_plain(value), int) for value in given)
    return [given] if is_one_shape else list(given)


def _assign(message: Message, field: Field, value: Any, where: str) -> None:
    repeated = schema.is_repeated(field)
    if _is_shape(field) and _is_sequence(value):
        value = {"dim": value}
    try:
        if field.message_type:
            if not isinstance(value, Mapping):
                raise TypeError
            inner = getattr(message, field.name).add() if repeated else getattr(message, field.name)
            inner.SetInParent()
            _assign_all(inner, value, field.name, where)
        elif repeated:
            getattr(message, field.name).append(_scalar(field, value))
        else:
            setattr(message, field.name, _scalar(field, value))
    except (TypeError, ValueError, KeyError, OverflowError):
        raise Error(f"{where}: {wrong_value(field, printable(repr(value)))}") from None


def _scalar(field: Field, value: Any) -> Any:
    """The value as protobuf takes it. Its versions differ in which wrong types they let through."""
    if field.cpp_type == field.CPPTYPE_BOOL:
        return {False: False, True: True}[value]
    if isinstance(value, bool):
        raise TypeError
    if field.enum_type:
        known = field.enum_type.values_by_name if isinstance(value, str) else field.enum_type.values_by_number
        return known[value].number
    if isinstance(value, float) and field.cpp_type not in (field.CPPTYPE_FLOAT, field.CPPTYPE_DOUBLE):
        raise TypeError
    return value
