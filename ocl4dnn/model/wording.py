"""Pieces of error messages that show text from a model."""

import re
from collections.abc import Iterable
from itertools import zip_longest

_LONGEST_SHOWN = 200
_SHORT_WORD, _LONG_WORD = 5, 10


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
    """`; did you mean "x"?` for the nearest of the user's own names, such as blobs', or nothing if none is near."""
    import difflib

    by_lower = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word[:_LONGEST_SHOWN].lower(), by_lower, n=1, cutoff=0.65)
    return f"; did you mean {quoted(by_lower[nearest[0]])}?" if nearest else ""


def spelling(word: str, choices: Iterable[str]) -> str:
    """The same for a type or field that `word` misspells. One that only looks alike would compute something else."""
    typed = _letters(word[:_LONGEST_SHOWN])
    slips = {choice: _slips(typed, _letters(choice)) for choice in choices}
    nearest = min(slips, key=slips.__getitem__, default=None)
    is_near = nearest is not None and slips[nearest] <= (2 if len(typed) >= _LONG_WORD else 1)
    return f"; did you mean {quoted(nearest)}?" if nearest and is_near else ""


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower().removesuffix("_param"))


def _slips(typed: str, meant: str, most: int = 2) -> int:
    """How many letters were dropped, added, mistyped or swapped, counted up to one more than `most`.

    CReLU is no ReLU, SiLU no SELU and conv5 no conv4: a first letter, a digit, or a letter of a short word is no slip.
    """
    if typed == meant:
        return 0
    if not most or abs(len(typed) - len(meant)) > most:
        return most + 1
    at = next(index for index, (a, b) in enumerate(zip_longest(typed, meant)) if a != b)
    ours, theirs = typed[at:], meant[at:]
    mended = [ours[1::-1] + ours[2:]] if ours[1::-1] == theirs[:2] else []
    if at:
        can_change, can_add = ours[:1].isalpha() and len(typed) > _SHORT_WORD, theirs[:1].isalpha()
        is_doubled = ours[:1].isalpha() and ours[0] == typed[at - 1]
        mended += [ours[1:]] * (can_change or is_doubled) + [theirs[:1] + ours] * can_add
        mended += [theirs[:1] + ours[1:]] * (can_change and can_add)
    return 1 + min((_slips(typed[:at] + rest, meant, most - 1) for rest in mended), default=most)
