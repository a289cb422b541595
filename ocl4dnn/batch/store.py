"""The output folder: a description of the job, and a file for each part that is done."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ocl4dnn.batch import parts
from ocl4dnn.batch.arrangement import Blobs
from ocl4dnn.errors import Error
from ocl4dnn.files.atomic import DRAFTS, atomic_write

FORMAT = "ocl4dnn-batch"
VERSION = 1
_DESCRIPTION = "job.json"
ADVICE = "choose another --output, or delete this one"


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)

    def path(self, index: int) -> Path:
        return self.folder / f"part-{index:08}.npz"

    def description(self) -> dict[str, Any]:
        path = self.folder / _DESCRIPTION
        try:
            found = json.loads(path.read_bytes())
        except (OSError, ValueError) as error:
            raise Error(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}") from error
        if not isinstance(found, dict) or found.get("format") != FORMAT:
            raise Error(f"{path}: does not describe results of ocl4dnn")
        if found.get("version") != VERSION:
            raise Error(f"{path}: has format version {found.get('version')}, and this ocl4dnn knows {VERSION}")
        if not isinstance(found.get("parts"), int) or not isinstance(found.get("blobs"), list):
            raise Error(f"{path}: is damaged: it does not give the parts and the blobs")
        return found

    @contextlib.contextmanager
    def claimed(self, job: dict[str, Any]) -> Iterator[None]:
        """Keep other runs out, and see that what is there already belongs to this very job."""
        job = {"format": FORMAT, "version": VERSION, **job}
        with contextlib.ExitStack() as stack:
            with self._explained():
                self.folder.mkdir(parents=True, exist_ok=True)
                self._lock(stack)
                has_parts = any(self.folder.glob("part-*.npz"))
                is_described = (self.folder / _DESCRIPTION).exists()
            if has_parts and not is_described:
                raise Error(f"{self.folder}: holds parts, but no {_DESCRIPTION} that says what they are; {ADVICE}")
            known = self.description() if is_described else None
            if known and has_parts:
                self._require_same(known, job)
            elif known != job:
                self._write(self.folder / _DESCRIPTION, json.dumps(job, indent=2).encode() + b"\n")
            with self._explained():
                for draft in self.folder.glob(DRAFTS):  # left by a run that was killed
                    draft.unlink()
            yield

    def add(self, index: int, content: bytes) -> None:
        self._write(self.path(index), content)

    def remove(self, index: int) -> None:
        with self._explained():
            self.path(index).unlink(missing_ok=True)

    def _write(self, path: Path, content: bytes) -> None:
        with atomic_write(path) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # or a power cut could leave the name without the content

    def _require_same(self, known: dict[str, Any], job: dict[str, Any]) -> None:
        changed = [key for key in job if known.get(key) != job[key]]
        if "names" in changed:
            counts = f"{known.get('pictures')} then, {job['pictures']} now"
            raise Error(f"{self.folder}: holds results for another set of pictures ({counts}); {ADVICE}")
        if changed:
            changes = ", ".join(_change(key, known.get(key), job[key]) for key in changed if key != "parts")
            raise Error(f"{self.folder}: holds the results of another job ({changes}); {ADVICE}")

    def _lock(self, stack: contextlib.ExitStack) -> None:
        if sys.platform != "win32":
            import fcntl

            handle = os.open(self.folder, os.O_RDONLY)
            stack.callback(os.close, handle)
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Error(f"{self.folder}: another run is writing to it") from None
            except OSError:
                pass  # some network file systems have no locks

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Error(f"{self.folder}: cannot be the output folder: {error.strerror or error}") from error


def read(folder: str | os.PathLike[str], *, unfinished: bool = False) -> Iterator[tuple[str, Blobs]]:
    """Each picture's name and blobs, in the order of the names, holding one part in memory at a time.

    A run that has not ended is an error, unless `unfinished` asks for what there is.
    """
    store = Store(folder)
    job = store.description()
    present = [index for index in range(job["parts"]) if store.path(index).exists()]
    if len(present) < job["parts"] and not unfinished:
        raise Error(f"{folder}: has only {len(present)} of {job['parts']} parts; repeat the run's command to finish it")
    return (row for index in present for row in parts.read_results(store.path(index), job["blobs"]))


def _change(key: str, old: object, new: object) -> str:
    words = key.replace("_", " ")
    return f"{words}: changed" if max(len(str(old)), len(str(new))) > 60 else f"{words}: {old} then, {new} now"
