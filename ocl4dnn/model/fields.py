"""What to say when a field, or its value, does not fit the schema."""

from typing import Any

from ocl4dnn.model.schema import Field
from ocl4dnn.model.wording import quoted, spelling, suggestion


def unknown_field(name: str, owner: str, descriptor: Any) -> str:
    """Says that the message `owner` lacks a field, and what was probably meant."""
    hint = spelling(name, descriptor.fields_by_name)
    homes = [
        field.name
        for field in descriptor.fields
        if field.message_type and field.name.endswith("_param") and name in field.message_type.fields_by_name
    ]
    if homes:
        hint = f"; it belongs inside {' or '.join(homes) if len(homes) <= 3 else 'one of the *_param blocks'}"
    if name in ("blobs_lr", "weight_decay") and "param" in descriptor.fields_by_name:
        hint = "; it belongs to the legacy `layers` and only matters in training, so remove it"
    return f"{owner} has no field {quoted(name)}{hint}"


def wrong_value(field: Field, shown: str) -> str:
    """Says that a value does not fit a field, and what would."""
    if field.cpp_type == field.CPPTYPE_STRING and shown.startswith(("'", '"')):
        return f"{field.name} has an invalid escape in {shown}; write a backslash twice"
    hint = suggestion(shown.strip("'\""), field.enum_type.values_by_name) if field.enum_type else ""
    if hint and shown.startswith('"') and shown.strip('"') in field.enum_type.values_by_name:
        hint = "; leave out the quotes"
    return f"{field.name} must be {_expectation(field)}, not {shown}{hint}"


def _expectation(field: Field) -> str:
    if field.enum_type:
        names = list(field.enum_type.values_by_name)
        return f"one of {', '.join(names[:10])}{', ...' if len(names) > 10 else ''}"
    return {
        field.CPPTYPE_MESSAGE: "a group of fields in { }",
        field.CPPTYPE_STRING: "a string in quotes",
        field.CPPTYPE_BOOL: "true or false",
        field.CPPTYPE_UINT32: "a whole number from 0 to 4294967295",
        field.CPPTYPE_INT32: "a whole number of 32 bits",
        field.CPPTYPE_INT64: "a whole number of 64 bits",
    }.get(field.cpp_type, "a number")
