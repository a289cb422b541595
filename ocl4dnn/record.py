"""Values with named fields, which cost little to define."""

import dataclasses
import operator
import sys
from typing import Any, ClassVar

if sys.version_info >= (3, 11):
    from typing import dataclass_transform
else:
    from typing_extensions import dataclass_transform


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Record:
    """A subclass is a dataclass that is compared and hashed by its fields. Only the type checker keeps it frozen.

    `dataclass(frozen=True)` compiles six methods for each class, which adds a third to the time of our imports.
    """

    _compared: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works one out, slowly
        dataclasses.dataclass(cls, eq=False, repr=False)
        cls._compared = operator.attrgetter("__class__", *(item.name for item in _fields(cls) if item.compare))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and bool(self._compared(self) == self._compared(other))

    def __hash__(self) -> int:
        return hash(self._compared(self))

    def __repr__(self) -> str:
        shown = (f"{item.name}={getattr(self, item.name)!r}" for item in _fields(self) if item.repr)
        return f"{type(self).__qualname__}({', '.join(shown)})"


def _fields(record: Any) -> tuple["dataclasses.Field[Any]", ...]:
    return dataclasses.fields(record)
