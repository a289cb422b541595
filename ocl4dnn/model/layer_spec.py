"""One layer of a prototxt: what is known of it at once, and its full message on demand."""

import re
from collections.abc import Callable
from dataclasses import field, replace
from functools import lru_cache, partial
from typing import Any

from ocl4dnn.errors import Error
from ocl4dnn.model import outline, schema, upgrade
from ocl4dnn.model.outline import Entry
from ocl4dnn.model.schema import Message
from ocl4dnn.model.text import LayerBlock
from ocl4dnn.model.wording import printable, quoted
from ocl4dnn.record import Record

TRAIN = 0
TEST = 1

# What a net must know of a layer before it can tell whether the rest matters.
_HEADER_FIELDS = {"name", "type", "bottom", "top", "phase", "include", "exclude", "layer"}
_PLAIN_NAME = re.compile(r'\s*(name|type|bottom|top) *: *"([\w/.-]*)"(?=\s+[a-z]|\s*\Z)', re.ASCII)
_MOST_SHARED_LETTERS = 2000


class LayerSpec(Record):
    """A layer in today's form, whatever the generation of its file."""

    name: str
    type: str
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    where: str
    """The start of a message about the layer, such as `deploy.prototxt:41: layer "pool1" (Pooling)`."""
    phase: int
    """The layer's own `phase`, or else the net's."""
    _parse: Callable[[], Message] = field(repr=False, compare=False)
    remark: str = ""
    """What reading the whole net has shown about this layer, which the user should hear."""

    def message(self) -> Message:
        """A new LayerParameter of the schema as it is now. Raises Error for a field or value that it lacks."""
        return self._parse()

    def message_if_valid(self) -> Any:
        """`message`, or None for a layer whose fault is reported once it is made."""
        try:
            return self._parse()
        except Error:
            return None

    def with_fields(self, **fields: Any) -> "LayerSpec":
        """The spec with these fields of a LayerParameter merged into its message."""
        return replace(self, _parse=partial(_merged, self._parse, fields))

    @classmethod
    def from_message(cls, layer: Message, place: str = "", phase: int = TEST) -> "LayerSpec":
        """The spec of a LayerParameter. `place` is its file and line, if it has any."""
        return cls(
            layer.name,
            layer.type,
            tuple(layer.bottom),
            tuple(layer.top),
            f"{place}: {_subject(layer)}" if place else _subject(layer),
            layer.phase if layer.HasField("phase") else phase,
            partial(_current_copy, layer),
        )


def read_layer(block: LayerBlock, phase: int) -> tuple[LayerSpec, Message]:
    """A layer's spec, and a LayerParameter that holds at least its rules."""
    place = f"{block.file}:{block.line}"
    layer = _try_layer(block.text, block.legacy)
    if layer is not None:
        return replace(LayerSpec.from_message(layer, place, phase), _parse=partial(_copy_or_parse, block, layer)), layer
    header = _read_header(block)
    return replace(LayerSpec.from_message(header, place, phase), _parse=partial(_parse_again, block, header)), header


def _copy_or_parse(block: LayerBlock, layer: Message) -> Message:
    """A plugin that came after the file was read may have given a field another meaning."""
    is_current = isinstance(layer, schema.message_class("LayerParameter"))
    return _current_copy(layer) if is_current else _parse_again(block, layer)


def _merged(parse: Callable[[], Message], fields: dict[str, Any]) -> Message:
    layer = parse()
    layer.MergeFrom(type(layer)(**fields))
    return layer


def v0_part(block: LayerBlock) -> Message | None:
    """The V0LayerParameter inside a legacy layer, if it has one."""
    old = _empty(legacy=True)
    if not outline.try_parse(block.text, old):
        return None
    return old.layer if old.HasField("layer") else None


def _subject(layer: Message) -> str:
    return f"layer {quoted(layer.name)} ({printable(layer.type) or 'no type'})"


def _current_copy(layer: Message) -> Message:
    return schema.message_class("LayerParameter").FromString(layer.SerializeToString())


def _empty(legacy: bool) -> Message:
    return schema.message_class("V1LayerParameter" if legacy else "LayerParameter")()


def _try_layer(text: str, legacy: bool) -> Message | None:
    parsed = _empty(legacy)
    if not (outline.try_parse(text, parsed) if legacy else _try_parse_sharing(text, parsed)):
        return None
    layer = upgrade.from_legacy(parsed) if legacy else parsed
    upgrade.modernise(layer)
    return layer


def _try_parse_sharing(text: str, layer: Message) -> bool:
    """Protobuf's parser is slow, and many layers differ only in the names that they begin with."""
    names: dict[str, list[str]] = {"name": [], "type": [], "bottom": [], "top": []}
    end = 0
    while match := _PLAIN_NAME.match(text, end):
        names[match[1]].append(match[2])
        end = match.end()
    parse = _parse_rest if len(text) <= _MOST_SHARED_LETTERS else _parse_rest.__wrapped__
    if (rest := parse(layer.__class__, text[end:])) is None:
        return False
    for single in "name", "type":
        if len(names[single]) + rest.HasField(single) > 1:
            return False
        for value in names[single]:
            setattr(layer, single, value)
    layer.bottom.extend(names["bottom"])
    layer.top.extend(names["top"])
    layer.MergeFrom(rest)
    return True


@lru_cache(128)
def _parse_rest(kind: Any, text: str) -> Message | None:
    return rest if outline.try_parse(text, rest := kind()) else None


def _parse_again(block: LayerBlock, header: Message) -> Message:
    """A plugin may have added what was missing at first."""
    layer = _try_layer(block.text, block.legacy)
    if layer is None:
        descriptor = _empty(block.legacy).DESCRIPTOR
        raise outline.explain(block, outline.read_outline(block), descriptor, "a layer", f"{_subject(header)}: ")
    return layer


def _read_header(block: LayerBlock) -> Message:
    """A LayerParameter with only the header of a layer that does not parse as a whole."""
    entries = _header_entries(outline.read_outline(block))
    scalars = {entry.name: entry.value for entry in entries if isinstance(entry.value, str)}
    subject = f"layer {printable(scalars['name'])}: " if "name" in scalars else ""
    written_type = scalars.get("type", "")
    if advice := _advice_on_type(written_type, block.legacy):
        raise block.error(next(entry.offset for entry in entries if entry.name == "type"), subject + advice)
    is_enum = block.legacy and written_type.isidentifier()
    if is_enum:  # Forks add their own values, which the schema may lack.
        entries = [entry for entry in entries if entry.name != "type"]
    header = _try_layer(" ".join(entry.as_text() for entry in entries), block.legacy)
    if header is None:
        raise outline.explain(block, entries, _empty(block.legacy).DESCRIPTOR, "a layer", subject)
    if is_enum:
        header.type = upgrade.v1_type(written_type)
    return header


def _advice_on_type(written: str, legacy: bool) -> str | None:
    """What to say if a type is written as the other generation of files would write it."""
    if legacy and written.startswith(("'", '"')):
        return f"type: {printable(written)} is a string, so its block must be `layer`, not the legacy `layers`"
    if not legacy and written.isidentifier() and written.isupper():
        return f"type must be a string in quotes, such as {quoted(upgrade.v1_type(written))}, not {printable(written)}"
    return None


def _header_entries(entries: list[Entry]) -> list[Entry]:
    return [
        replace(entry, value=_header_entries(entry.value))
        if entry.name == "layer" and isinstance(entry.value, list)
        else entry
        for entry in entries
        if entry.name in _HEADER_FIELDS
    ]
