"""Pieces of error messages that show text from a model."""

from collections.abc import Iterable

_LONGEST_SHOWN = 200


def printable(text: str) -> str:
    """The text on one line, cut to a readable length, with nothing that a terminal would act on."""
    if len(text) > _LONGEST_SHOWN:
        text = text[:_LONGEST_SHOWN] + "..."
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """`printable(text)` in double quotes."""
    return f'"{printable(text)}"'


def suggestion(word: str, choices: Iterable[str]) -> str:
    """`; did you mean "x"?` for the choice nearest to `word`, or nothing if none is near."""
    import difflib

    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word[:_LONGEST_SHOWN].lower(), by_lower_case, n=1, cutoff=0.7)
    return f"; did you mean {quoted(by_lower_case[nearest[0]])}?" if nearest else ""
