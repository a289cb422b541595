"""Tables, facts and JSON on standard output. Text from a model is never read as markup or as control codes."""

import contextlib
import json
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple, TextIO

from rich.console import Console, ConsoleOptions, RenderableType
from rich.measure import Measurement
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ocl4dnn.model.wording import escaped

JSON_VERSION = 1
_UNLIMITED_WIDTH = 100_000
_json_file: ContextVar[TextIO] = ContextVar("json_file")


class Styled(NamedTuple):
    text: str
    style: str


Cell = str | Styled


def is_terminal() -> bool:
    return sys.stdout.isatty()


def line(*parts: Cell) -> None:
    _console().print(Text.assemble(*map(_text, parts)), soft_wrap=True)


def warn(text: str) -> None:
    print("ocl4dnn: warning:", escaped(text), file=sys.stderr)


def facts(pairs: Iterable[tuple[str, str]]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="bold", no_wrap=True)
    grid.add_column(overflow="fold")
    for name, value in pairs:
        grid.add_row(_text(name), _text(value))
    _show(grid)


def table(headings: Sequence[str], rows: Iterable[Sequence[Cell]], *, indent: int = 0, wrap: bool = False) -> None:
    """A heading that starts with ">" marks a column of figures, which is right-aligned and always whole.

    Other cells that do not fit the terminal lose their middle, or with `wrap` take several lines.
    """
    grid = Table(box=None, pad_edge=False, collapse_padding=False, show_header=any(h.strip(">") for h in headings))
    for heading in headings:
        figures = heading.startswith(">")
        title = heading[1:] if figures else _OneLine(Text(heading))
        grid.add_column(title, justify="right" if figures else "left", no_wrap=figures, overflow="fold")
    for row in rows:
        grid.add_row(*(text if wrap else _OneLine(text) for text in map(_text, row)))
    _show(Padding(grid, (0, 0, 0, indent), expand=False))


def bar(share: float, width: int) -> Styled:
    """A bar on a terminal that can show one, otherwise nothing."""
    if not is_terminal() or "utf" not in sys.stdout.encoding.lower() or not math.isfinite(share):
        return Styled("", "")
    whole, eighths = divmod(round(min(max(share, 0), 1) * width * 8), 8)
    return Styled("█" * whole + " ▏▎▍▌▋▊▉"[eighths].strip(), "cyan")


def dim(text: str) -> Styled:
    return Styled(text, "dim")


def bold(text: str) -> Styled:
    return Styled(text, "bold")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.3f}"


@contextlib.contextmanager
def only_json() -> Iterator[None]:
    """What plugins and `Python` layers print goes to standard error, so that the output stays one object."""
    _json_file.set(sys.stdout)
    with contextlib.redirect_stdout(sys.stderr):
        yield


def print_json(content: dict[str, Any]) -> None:
    """Strict JSON, in which NaN and infinities are the strings "nan", "inf" and "-inf"."""
    print(json.dumps({"version": JSON_VERSION, **_strict(content)}, allow_nan=False), file=_json_file.get())


def _strict(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def _text(cell: Cell) -> Text:
    return Text(escaped(cell)) if isinstance(cell, str) else Text(escaped(cell.text), cell.style)


@dataclass(frozen=True)
class _OneLine:
    text: Text

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, self.text.cell_len)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> Iterator[Text]:
        text, room = self.text, options.max_width - 1
        if text.cell_len > options.max_width:  # the names in a net differ at both ends
            text = text[: room // 2] + ("~" if options.ascii_only else "…") + text[len(text) - (room + 1) // 2 :]
        yield text


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich would exit with 1, which here means that a check failed


def _console() -> Console:
    return _Console(highlight=False, force_terminal=is_terminal(), width=None if is_terminal() else _UNLIMITED_WIDTH)


def _show(content: RenderableType) -> None:
    console = _console()
    for segments in console.render_lines(content, pad=False):
        text = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        text.rstrip()
        console.print(text, soft_wrap=True)
