"""The spellings of a window's settings, which convolution and pooling share."""

from ocl4dnn.model import schema
from ocl4dnn.model.schema import Message


def spellings(param: Message, field: str) -> dict[str, list[int]]:
    """The ways in which a message states `kernel_size`, `stride`, `pad` or `dilation`, each with its values."""
    prefix, known = field.removesuffix("_size"), param.DESCRIPTOR.fields_by_name
    found: dict[str, list[int]] = {}
    for name in (field, "hole" if field == "dilation" else f"{prefix}_shape"):
        if name in known and (schema.is_repeated(known[name]) or param.HasField(name)):
            value = getattr(param, name)
            found[name] = [value] if isinstance(value, int) else list(getattr(value, "dim", value))
    sides = [f"{prefix}_h", f"{prefix}_w"]
    if sides[0] in known and any(map(param.HasField, sides)):
        found[" and ".join(sides)] = [getattr(param, side) for side in sides]
    return {name: values for name, values in found.items() if values}


def setting(param: Message, field: str, default: int) -> list[int]:
    """One value for all axes or one for each, unchecked."""
    return next(iter(spellings(param, field).values()), [default])
