"""The results of a run of consecutive pictures, as the arrays of one .npz file. docs/batch.md gives the format."""

import contextlib
import hashlib
import io
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ocl4dnn.batch.arrangement import Arrangement, Blobs
from ocl4dnn.batch.listing import Entry
from ocl4dnn.errors import Error
from ocl4dnn.files.archives import Array, write_arrays

_DAMAGE = (OSError, KeyError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Part:
    """A share of the work."""

    index: int
    entries: Sequence[Entry]
    stamp: str
    """Of the files' names, sizes and times of change, taken before they are read."""

    @property
    def paths(self) -> list[str]:
        return [entry.path for entry in self.entries]


@dataclass(frozen=True)
class Header:
    """What a stored part says of itself."""

    stamp: str
    device: str
    skipped: dict[str, str]


def stamp_of(entries: Sequence[Entry]) -> str:
    digest = hashlib.sha256()
    for name, path in entries:
        try:
            status = os.stat(path)
            digest.update(ascii((name, status.st_size, status.st_mtime_ns)).encode())
        except OSError:
            digest.update(ascii(name).encode())
    return digest.hexdigest()


def skipped_in(part: Part, outcomes: Sequence[Blobs | str]) -> dict[str, str]:
    return {entry.name: item for entry, item in zip(part.entries, outcomes, strict=True) if isinstance(item, str)}


def encode(part: Part, outcomes: Sequence[Blobs | str], arrangement: Arrangement, device: str) -> bytes:
    file = io.BytesIO()
    write_arrays(file, _arrays(part, outcomes, arrangement, device))
    return file.getvalue()


def _arrays(
    part: Part, outcomes: Sequence[Blobs | str], arrangement: Arrangement, device: str
) -> Iterator[tuple[str, Array]]:
    skipped = skipped_in(part, outcomes)
    yield "names", np.array([entry.name for entry in part.entries if entry.name not in skipped], str)
    yield "skipped", np.array(list(skipped), str)
    yield "reasons", np.array(list(skipped.values()), str)
    yield "stamp", np.array(part.stamp)
    yield "device", np.array(device)
    for name in arrangement.names:
        shares = [item[name] for item in outcomes if not isinstance(item, str)]
        if name in arrangement.ragged:
            yield f"values/{name}", np.concatenate([np.zeros(0, np.float32), *(share.ravel() for share in shares)])
            yield f"shapes/{name}", _shapes(name, shares)
        else:
            yield f"values/{name}", np.array(shares, np.float32).reshape(len(shares), *arrangement.share_shape(name))


def _shapes(name: str, shares: Sequence[Array]) -> Array:
    ranks = {share.ndim for share in shares} or {0}
    if len(ranks) > 1:
        raise Error(f"the blob {name!r} has another number of axes for some pictures than for others")
    return np.array([share.shape for share in shares], np.int64).reshape(len(shares), ranks.pop())


def read_header(path: Path) -> Header:
    """Also checks the sums of the whole file."""
    with _opened(path) as arrays:
        if member := arrays.zip.testzip():
            raise ValueError(f"{member} has changed")
        skipped = dict(zip(arrays["skipped"].tolist(), arrays["reasons"].tolist(), strict=True))
        return Header(arrays["stamp"].item(), arrays["device"].item(), skipped)


def read_results(path: Path, blobs: Sequence[str]) -> list[tuple[str, Blobs]]:
    with _opened(path) as arrays:
        columns = [_column(arrays, name) for name in blobs]
        rows = zip(arrays["names"].tolist(), *columns, strict=True)
        return [(name, dict(zip(blobs, shares, strict=True))) for name, *shares in rows]


def _column(arrays: Mapping[str, Array], name: str) -> list[Array]:
    values = arrays[f"values/{name}"]
    if f"shapes/{name}" not in arrays:
        return list(values)
    shapes = arrays[f"shapes/{name}"]
    pieces = np.split(values, np.cumsum(shapes.prod(axis=1)))
    return [piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=False)]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with open(path, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            yield arrays
    except _DAMAGE as error:
        raise Error(f"{path}: is damaged ({error}); delete it and repeat the run's command") from error
