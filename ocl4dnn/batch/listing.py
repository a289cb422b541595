"""The pictures that folders, patterns and list files name: in the order of their names, each once."""

import contextlib
import glob
import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ocl4dnn.errors import Error
from ocl4dnn.model.sources import UTF16_MARKS

LIST_ENDINGS = (".txt", ".list", ".lst")
_PICTURE_ENDING = re.compile(r"\.(jpe?g|jpe|jfif|a?png|bmp|gif|tiff?|webp|avif|hei[cf]|p[bgnp]m|tga|jp2|j2k)\Z", re.I)
_WITH_LABELS = re.compile(r"(.*?\S)(?:[\s,]+-?\d+(?:\.\d*)?)+")
_LONGEST_LINE = 1 << 15


class Entry(NamedTuple):
    name: str
    """What the results are keyed by."""
    path: str


def names_many(source: str) -> bool:
    return os.path.isdir(source) or source.lower().endswith(LIST_ENDINGS) or _is_pattern(source)


class Listing:
    """The names lie in a temporary database, which sorts any number of them in little memory."""

    def __init__(self, sources: Sequence[str]) -> None:
        self.passed_over = 0
        """Files whose ending is not a picture's."""
        self._database = sqlite3.connect("")
        entries = (entry for source in sources for entry in self._entries(source))
        rows = ((_key(entry.name if len(sources) == 1 else entry.path), os.fsencode(entry.path)) for entry in entries)
        with _explained():
            self._database.execute("PRAGMA cache_size = -256")
            self._database.execute("CREATE TABLE pictures (name BLOB PRIMARY KEY, path BLOB) WITHOUT ROWID")
            self._count = self._database.executemany("INSERT OR IGNORE INTO pictures VALUES (?, ?)", rows).rowcount
        if self._count < 1:
            self.close()
            raise Error(f"{', '.join(sources)}: no pictures were found")

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Entry]:
        here = os.getcwd()  # a worker may have another
        with _explained():
            for name, path in self._database.execute("SELECT name, path FROM pictures ORDER BY name"):
                yield Entry(name.decode("utf-8", "surrogateescape"), os.path.join(here, os.fsdecode(path)))

    def close(self) -> None:
        self._database.close()

    def _entries(self, source: str) -> Iterator[Entry]:
        if os.path.isdir(source):
            folder = os.path.join(source, "")
            return (Entry(path.removeprefix(folder), path) for path in self._walk(folder))
        if _is_pattern(source):
            return (Entry(path, path) for path in self._matches(source))
        if not os.path.lexists(source):
            raise Error(f"{source}: cannot be read: no such file or folder")
        return _listed(source) if source.lower().endswith(LIST_ENDINGS) else iter([Entry(source, source)])

    def _matches(self, pattern: str) -> Iterator[str]:
        path = None
        for path in glob.iglob(os.path.expanduser(pattern), recursive=True):
            if os.path.isdir(path):
                yield from () if pattern.endswith("**") else self._walk(path)
            elif not pattern.endswith("*") or self._is_picture(path):
                yield path
        if path is None:
            raise Error(f"{pattern}: no pictures were found")

    def _walk(self, folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
        real = os.path.realpath(folder)
        if real in above:  # a link leads back
            return
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith("."):
                        continue
                    if _is_folder(entry):
                        yield from self._walk(entry.path, (*above, real))
                    elif self._is_picture(entry.name):
                        yield entry.path
        except OSError as error:
            if not above:
                raise Error(f"{folder}: cannot be read: {error.strerror or error}") from error
            yield folder  # to be reported like a picture that cannot be read

    def _is_picture(self, name: str) -> bool:
        found = bool(_PICTURE_ENDING.search(name))
        self.passed_over += not found
        return found


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()  # is_dir raises on a loop of links


def _is_pattern(source: str) -> bool:
    return glob.has_magic(source) and not os.path.lexists(source)


def _key(name: str) -> bytes:
    """One spelling for `./a//b` and `a/b`. `..` stays, since after a link it does not undo a step."""
    steps = [step for step in name.replace(os.sep, "/").split("/") if step not in ("", ".")]
    return os.fsencode("/" * name.startswith("/") + "/".join(steps))


def _listed(file: str) -> Iterator[Entry]:
    try:
        with open(file, "rb") as raw:
            encoding = "utf-16" if raw.read(2) in UTF16_MARKS else "utf-8-sig"
        with open(file, encoding=encoding, errors="surrogateescape") as text:
            while line := text.readline(_LONGEST_LINE):
                if "\0" in line or len(line) == _LONGEST_LINE:
                    raise Error(f"{file}: is not a text file of paths")
                if line.strip():
                    yield _resolved(line.rstrip("\n"), os.path.dirname(file))
    except (OSError, UnicodeError) as error:
        raise Error(f"{file}: cannot be read: {getattr(error, 'strerror', None) or error}") from error


def _resolved(line: str, folder: str) -> Entry:
    """A path counts from the working folder, or else from the list's. Caffe's lists have labels after it."""
    bare = line.strip()
    labelled = _WITH_LABELS.fullmatch(bare)
    names = [line, bare, (labelled[1] if labelled else bare).strip('"')]
    readings = (Entry(name, path) for name in names for path in (name, os.path.join(folder, name)))
    return next((entry for entry in readings if os.path.lexists(entry.path)), Entry(names[-1], names[-1]))


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise Error(f"the list of pictures cannot be kept in the folder for temporary files: {error}") from error
