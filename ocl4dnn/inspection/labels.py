"""The names of a net's classes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from google.protobuf import text_format

from ocl4dnn.errors import Error
from ocl4dnn.model import limits, quoted, schema
from ocl4dnn.model.sources import UTF16_MARKS

_SYNSET_ID = re.compile(r"n\d{8}\s+")
_LABEL_MAP_ITEM = re.compile(r"^ *item\s*:?\s*\{", re.MULTILINE)


@dataclass(frozen=True)
class Labels:
    file: str | None = None
    names: dict[int, str] = field(default_factory=dict)

    def name(self, index: int) -> str:
        return self.names.get(index, f"class {index}")

    def require_one_of(self, counts: Mapping[str, int]) -> None:
        """Of blobs' class counts. A list that is one line short or long would give a class its neighbour's name."""
        total = len(self.names)
        is_list = total and self.names.keys() == set(range(total))  # a label map may skip classes
        if is_list and counts and total not in counts.values():
            found = ", ".join(f"{quoted(name)} has {count}" for name, count in counts.items())
            hint = "; if class 0 is the background, it needs the first line" if total + 1 in counts.values() else ""
            raise Error(f"{self.file}: names {total:,} class{'es' * (total != 1)}, but {found}{hint}")


def read_labels(path: str) -> Labels:
    """One name a line, or an SSD label map."""
    try:
        with open(path, "rb") as file:
            data = file.read(limits.TEXT_BYTES + 1)
    except OSError as error:
        raise Error(f"{path}: cannot be read: {error.strerror or error}") from error
    content = data.decode("utf-16" if data.startswith(UTF16_MARKS) else "utf-8-sig", "backslashreplace")
    if len(data) > limits.TEXT_BYTES or "\0" in content:
        raise Error(f"{path}: is not a text file of class names")
    if _LABEL_MAP_ITEM.search(content):
        return Labels(path, _label_map(content, path))
    lines = [line.strip() for line in content.splitlines() if line.strip()]
    if not lines:
        raise Error(f"{path}: names no classes; write one name a line")
    return Labels(path, {index: _SYNSET_ID.sub("", line, count=1) for index, line in enumerate(lines)})


def _label_map(content: str, path: str) -> dict[int, str]:
    try:
        items = text_format.Merge(content, schema.message_class("LabelMap")()).item
    except text_format.ParseError as error:
        raise Error(f"{path}: is not an SSD label map: {error}") from None
    if not all(item.HasField("label") and (item.display_name or item.name) for item in items):
        raise Error(f"{path}: each item of a label map needs a label and a name")
    return {item.label: item.display_name or item.name for item in items}
