"""The names of a net's classes."""

import re
from dataclasses import dataclass, field

from ocl4dnn.errors import Error
from ocl4dnn.model import limits
from ocl4dnn.model.sources import UTF16_MARKS

_SYNSET_ID = re.compile(r"n\d{8}\s+")
_LABEL_MAP_ITEM = re.compile(r"^\s*item\s*:?\s*\{(.*?)\}", re.DOTALL | re.MULTILINE)
_LABEL_MAP_FIELD = re.compile(r"""(\w+)\s*:\s*(?:"(.*?)"|'(.*?)'|(\d+))""")


@dataclass(frozen=True)
class Labels:
    file: str | None = None
    names: dict[int, str] = field(default_factory=dict)

    def name(self, index: int) -> str:
        return self.names.get(index, f"class {index}")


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
    if items := _LABEL_MAP_ITEM.findall(content):
        return Labels(path, dict(_label_map_entry(item, path) for item in items))
    lines = [line.strip() for line in content.splitlines() if line.strip()]
    if not lines:
        raise Error(f"{path}: names no classes; write one name a line")
    return Labels(path, {index: _SYNSET_ID.sub("", line, count=1) for index, line in enumerate(lines)})


def _label_map_entry(item: str, path: str) -> tuple[int, str]:
    fields = {key: "".join(values) for key, *values in _LABEL_MAP_FIELD.findall(item)}
    name = fields.get("display_name") or fields.get("name")
    if not name or not fields.get("label", "").isdecimal():
        raise Error(f"{path}: each item of a label map needs a label and a name")
    return int(fields["label"]), name
