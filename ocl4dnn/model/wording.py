"""Pieces of error messages that show text from a model."""

from collections.abc import Iterable

_LONGEST_SHOWN = 200


def printable(text: str) -> str:
    """`escaped(text)`, cut to a readable length."""
    return escaped(text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "...")


def escaped(text: str) -> str:
    """The text with its control characters written as escapes."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str) -> str:
    """`printable(text)` in double quotes."""
    return f'"{printable(text)}"'


def suggestion(word: str, choices: Iterable[str]) -> str:
    """`; did you mean "x"?` for the choice nearest to `word`, or nothing if none is near."""
    import difflib

    # An ending that most choices share would make all of them seem near.
    ending = "_param" if word.endswith("_param") else ""
    by_stem = {choice.lower().removesuffix(ending): choice for choice in choices}
    nearest = difflib.get_close_matches(word[:_LONGEST_SHOWN].lower().removesuffix(ending), by_stem, n=1, cutoff=0.65)
    return f"; did you mean {quoted(by_stem[nearest[0]])}?" if nearest else ""
