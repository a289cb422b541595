"""Cutting a prototxt into its layers, so that each can be parsed, and can fail, by itself."""

import io
import re
from collections.abc import Iterator

from ocl4dnn.errors import Error
from ocl4dnn.model import limits
from ocl4dnn.model.sources import UTF16_MARKS
from ocl4dnn.record import Record

STRING = r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'"""
CLOSERS = {"{": "}", "<": ">"}
# A string that is never closed takes the rest of its line, which keeps the search linear.
_STRING_OR_COMMENT = re.compile(rf"""({STRING}|["'].*)|#.*""")
_NEXT_BRACKET = re.compile(rf"""[^{{}}<>"']*(?:{STRING}|([{{}}<>"']|\Z))""")
_LAYER_START = re.compile(r"\blayers?\s*[{<]")


class Block(Record):
    """A piece of a prototxt, free of comments."""

    text: str
    file: str
    line: int
    """The line of the file on which the text starts."""

    def line_at(self, offset: int) -> int:
        return self.line + self.text.count("\n", 0, offset)

    def error(self, offset: int, cause: str) -> Error:
        return Error(f"{self.file}:{self.line_at(offset)}: {cause}")


class LayerBlock(Block):
    """What stands between the brackets of one layer."""

    legacy: bool
    """Whether it is one of `layers`, as in V0 and V1, and not a `layer`."""


def decode(data: bytes, file: str) -> Block:
    """The whole text of a file."""
    if len(data) > limits.TEXT_BYTES:
        raise Error(f"{file}: is larger than the limit of {limits.TEXT_BYTES >> 20} MiB for a prototxt")
    encoding, errors = ("utf-16", "replace") if data.startswith(UTF16_MARKS) else ("utf-8-sig", "surrogateescape")
    text = io.TextIOWrapper(io.BytesIO(data), encoding, errors).read()
    if "#" in text:
        text = _STRING_OR_COMMENT.sub(r"\1", text)
    if not text.isascii():
        # A byte that is not UTF-8 becomes the four characters \xNN, as it does in the names of a caffemodel.
        text = re.sub("[\udc80-\udcff]", lambda byte: rf"\\x{ord(byte[0]) & 0xFF:02x}", text)
    return Block(text, file, 1)


def split_layers(whole: Block) -> tuple[Block, list[LayerBlock]]:
    """The text with each layer emptied but every line in its place, and the layers."""
    text = whole.text
    rest: list[str] = []
    layers: list[LayerBlock] = []
    field = ""
    cut, line, previous_end = 0, whole.line, 0
    for count, (start, end) in enumerate(_outer_brackets(whole)):
        if count == limits.LAYERS:
            raise whole.error(start, f"the net has more than the limit of {limits.LAYERS:,} layers and other blocks")
        # In `layer: [{...}, {...}]` only the first has a name before it.
        field = (re.findall(r"\w+", text[previous_end:start]) or [field])[-1]
        previous_end = end
        if field not in ("layer", "layers"):
            continue
        line += text.count("\n", cut, start)
        layers.append(LayerBlock(text[start:end], whole.file, line, legacy=field == "layers"))
        inner_lines = text.count("\n", start, end)
        rest += text[cut:start], "\n" * inner_lines
        cut, line = end, line + inner_lines
    return Block("".join(rest) + text[cut:], whole.file, whole.line), layers


def _outer_brackets(whole: Block) -> Iterator[tuple[int, int]]:
    """The offsets of the inside of each outermost pair of brackets."""
    opened: list[tuple[str, int]] = []
    for match in _NEXT_BRACKET.finditer(whole.text):
        mark = match[1]
        if not mark:
            continue
        offset = match.end() - 1
        if mark in CLOSERS:
            opened.append((mark, offset))
            if len(opened) > limits.NESTING:
                raise whole.error(offset, f"brackets are nested deeper than the limit of {limits.NESTING}")
        elif mark in "\"'":
            raise whole.error(offset, f"a string lacks its closing quote ({mark})")
        elif not opened:
            raise whole.error(offset, f'this "{mark}" closes no bracket')
        else:
            opener, start = opened.pop()
            if mark != CLOSERS[opener]:
                raise whole.error(offset, f'"{mark}" cannot close the "{opener}" of line {whole.line_at(start)}')
            if not opened:
                yield start + 1, offset
    if opened:
        raise _unclosed(whole, *opened[0])


def _unclosed(whole: Block, opener: str, offset: int) -> Error:
    following = _LAYER_START.search(whole.text, offset)
    last_line = whole.line_at(len(whole.text.rstrip()))
    limit = f"the layer on line {whole.line_at(following.start())}, nor before " if following else ""
    return whole.error(
        offset, f'the brace "{opener}" is not closed before {limit}the end of the file on line {last_line}'
    )
