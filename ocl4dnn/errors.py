"""The one kind of exception that the library raises on purpose."""

import copy
import importlib
from typing import Any, NamedTuple


class Hint(NamedTuple):
    """The way out of a mistake, for someone who writes a program and for someone who types a command."""

    program: str
    command: str = ""


class _Base(Exception):
    """Python lets a class take other bases later only if its present one is written in Python; see `dnn/patch.py`."""


class Error(_Base):
    """Something is wrong with a model, an input or the device. The text names the cause."""

    _hint: Hint | None = None

    def __init__(self, *args: object, hint: Hint | None = None) -> None:
        super().__init__(*args)
        self._hint = hint

    def __str__(self) -> str:
        return _advised(self, self._hint.program if self._hint else "")


class BadValue(Error, ValueError):
    """A mistake for which pycaffe raises ValueError, which its programs may catch."""


class OutOfMemory(Error):
    """Whoever catches it inside the library gives back what it can, so that a smaller batch finds room."""


def for_command(error: Error) -> str:
    """The error's text, with the advice that suits the command line."""
    return _advised(error, error._hint.command if error._hint else "")


def reworded(error: Error, before: str = "", after: str = "") -> Error:
    """A new error of the same class and with the same hint, with more words around its cause."""
    other = copy.copy(error)
    other.args = (f"{before}{_advised(error, '')}{after}",)
    return other


def _advised(error: Error, advice: str) -> str:
    return "; ".join(filter(None, (Exception.__str__(error), advice)))


def require_extra(module: str, extra: str, purpose: str) -> Any:
    """Import a module that only one of the extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise Error(
            f'{purpose} needs {module}: in ocl4dnn\'s source folder, pip install ".[{extra}]" ({error})'
        ) from error
