"""Named arrays in NumPy's .npz and .npy files."""

import contextlib
import os
import tokenize
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from ocl4dnn.errors import Error
from ocl4dnn.model import quoted

Array = NDArray[Any]
Path = str | os.PathLike[str]

_DAMAGE = (ValueError, EOFError, MemoryError, NotImplementedError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


def read_array(path: Path) -> Array:
    """The array in an .npy file."""
    with _explained(path), open(path, "rb") as file:
        return _floats(file, os.fspath(path))


def array_names(path: Path) -> list[str]:
    with _explained(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist()]


def read_arrays(path: Path, names: Iterable[str] | None = None) -> dict[str, Array]:
    """The named arrays of an .npz file, or all of them."""
    with _explained(path), zipfile.ZipFile(path) as archive:
        members = {name.removesuffix(".npy"): name for name in archive.namelist()}
        return {
            name: _floats(archive.open(members[name]), f"{os.fspath(path)}: the array {quoted(name)}")
            for name in (members if names is None else names)
        }


def write_arrays(file: IO[bytes], arrays: Iterable[tuple[str, Array]]) -> None:
    """Unlike `numpy.savez`, it takes any names, holds one array at a time, and gives the same bytes every time."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays:
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def _floats(file: IO[bytes], what: str) -> Array:
    array = np.lib.format.read_array(file, allow_pickle=False)
    if array.dtype.kind not in "biuf":
        raise Error(f"{what} must hold real numbers, not {array.dtype}")
    try:
        with np.errstate(over="raise"):
            return np.require(array, np.float32, "C")
    except FloatingPointError:
        raise Error(f"{what} holds numbers that are too large for float32") from None


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(f"{os.fspath(path)}: cannot be read: {error.strerror or error}") from error
    except _DAMAGE as error:
        raise Error(f"{os.fspath(path)}: is damaged, or not a NumPy file of numbers: {error}") from error
