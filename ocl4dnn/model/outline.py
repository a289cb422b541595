"""The fields of a text that protobuf has refused, read without the schema.

An outline still tells a layer's name, type and rules, and shows which field is at fault.
"""

import re
from collections.abc import Iterator
from typing import Any

from google.protobuf import message_factory, text_format

from ocl4dnn.errors import Error
from ocl4dnn.model import schema
from ocl4dnn.model.fields import unknown_field, wrong_value
from ocl4dnn.model.schema import Message
from ocl4dnn.model.text import CLOSERS, STRING, Block
from ocl4dnn.model.wording import printable, quoted
from ocl4dnn.record import Record

_TOKEN = re.compile(rf"{STRING}|[\w.+-]+|\S")
_NAME = re.compile(r"[A-Za-z_]\w*")
_VALUE = re.compile(r"""["'\w.+-]""")


class Entry(Record):
    """One value of one field."""

    name: str
    offset: int
    value: "str | list[Entry]"
    """A scalar as it is written, or the fields of a message."""
    listed: bool = False

    def as_text(self) -> str:
        if isinstance(self.value, str):
            return f"{self.name}: {self.value}"
        return f"{self.name} {{ {' '.join(entry.as_text() for entry in self.value)} }}"


def try_parse(text: str, message: Message) -> bool:
    """Parses the text into the message, and says whether all of it fits."""
    try:
        text_format.Parse(text, message)
    except (text_format.ParseError, ValueError, OverflowError):
        return False
    return True


def read_outline(block: Block) -> list[Entry]:
    """The fields of a block whose brackets match. Raises Error for bad syntax."""
    return _Outliner(block).entries(closer="")


def find_fault(entries: list[Entry], descriptor: Any, owner: str) -> tuple[Entry, str] | None:
    """The first entry that does not fit a message type, and why."""
    seen = set()
    for entry in entries:
        field = descriptor.fields_by_name.get(entry.name)
        if field is None:
            return entry, unknown_field(entry.name, owner, descriptor)
        if (entry.name in seen or entry.listed) and not schema.is_repeated(field):
            return entry, f"{entry.name} is given more than once or as a list, but {owner} takes only one"
        seen.add(entry.name)
        if isinstance(entry.value, str):
            if not try_parse(entry.as_text(), message_factory.GetMessageClass(descriptor)()):
                return entry, wrong_value(field, printable(entry.value))
        elif not field.message_type:
            return entry, wrong_value(field, "{ ... }")
        elif fault := find_fault(entry.value, field.message_type, entry.name):
            return fault
    return None


def explain(block: Block, entries: list[Entry], descriptor: Any, owner: str, subject: str = "") -> Error:
    """The error for entries of a block that protobuf has refused. `subject` goes before the cause."""
    fault = find_fault(entries, descriptor, owner)
    if fault is None:
        return block.error(0, f"{subject}{owner} does not fit the schema; is an empty list misnamed?")
    return block.error(fault[0].offset, subject + fault[1])


class _Outliner:
    def __init__(self, block: Block) -> None:
        self._block = block
        self._matches = _TOKEN.finditer(block.text)
        self._token, self._offset = "", 0
        self._advance()

    def entries(self, closer: str) -> list[Entry]:
        entries: list[Entry] = []
        while self._token != closer:
            if not _NAME.fullmatch(self._token):
                raise self._unexpected("the name of a field")
            entries += self._field()
            if self._token in (",", ";"):
                self._advance()
        self._advance()
        return entries

    def _field(self) -> Iterator[Entry]:
        offset = self._offset
        name = self._advance()
        colon = self._accept(":")
        is_list = self._accept("[")
        if not colon and self._token not in CLOSERS:
            raise self._unexpected(f'a colon ":" or "{{" after {printable(name)}', offset)
        if not is_list:
            yield Entry(name, offset, self._value(name, offset))
        elif not self._accept("]"):
            yield Entry(name, self._offset, self._value(name, self._offset), listed=True)
            while not self._accept("]"):
                if not self._accept(","):
                    raise self._unexpected(f'"," or "]" in the list of {printable(name)}')
                yield Entry(name, self._offset, self._value(name, self._offset), listed=True)

    def _value(self, name: str, offset: int) -> str | list[Entry]:
        if self._token in CLOSERS:
            return self.entries(CLOSERS[self._advance()])
        if not _VALUE.match(self._token):
            raise self._unexpected(f"a value for {printable(name)}", offset)
        parts = [self._advance()]
        while parts[0].startswith(("'", '"')) and self._token.startswith(("'", '"')):
            parts.append(self._advance())
        if self._token == ":":  # What was taken for the value is the next field.
            raise self._block.error(offset, f"syntax error: {printable(name)} has no value before {quoted(parts[0])}")
        return " ".join(parts)

    def _advance(self) -> str:
        passed = self._token
        match = next(self._matches, None)
        self._token, self._offset = (match[0], match.start()) if match else ("", len(self._block.text))
        return passed

    def _accept(self, token: str) -> bool:
        return self._token == token and bool(self._advance())

    def _unexpected(self, expected: str, offset: int | None = None) -> Error:
        found = quoted(self._token) if self._token else "nothing"
        if self._token == "$":
            found += "; is this a template whose ${...} were not filled in?"
        elif self._token == "/":
            found += "; comments start with #"
        elif self._token in ("“", "”", "‘", "’"):
            found += "; strings take straight quotes"
        cause = f"syntax error: expected {expected}, found {found}"
        return self._block.error(self._offset if offset is None else offset, cause)
