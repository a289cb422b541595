"""What `ocl4dnn tune` chose, on disk: see docs/tuning.md. A file that cannot be used counts as no choice.

Each choice is a file of its own, replaced in one step, so that processes which tune at once lose nothing.
"""

import contextlib
import functools
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ocl4dnn.errors import Error
from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.runtime.cache import cache_folder

VERSION = 1
_MOST_BYTES = 1 << 20


class Choice(NamedTuple):
    candidate: str
    kernels: str
    """A digest of the kernels that were measured. The choice lapses when they change."""


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


class TuningStore:
    """The choices for one device under one driver. The folder is listed once, when it is first needed."""

    def __init__(self, fingerprint: str) -> None:
        self._fingerprint = fingerprint
        self._read: dict[str, Choice | None] = {}

    @functools.cached_property
    def folder(self) -> Path:
        return cache_folder() / f"tuning-{VERSION}" / digest(self._fingerprint)

    @functools.cached_property
    def _names(self) -> set[str]:
        try:
            return {name for name in os.listdir(self.folder) if name.endswith(".json")}
        except OSError:
            return set()

    def __len__(self) -> int:
        return len(self._names)

    def get(self, signature: str) -> Choice | None:
        name = _file_name(signature)
        if name in self._names and name not in self._read:
            self._read[name] = _read_choice(self.folder / name)
        return self._read.get(name)

    def put(self, signature: str, choice: Choice, milliseconds: Mapping[str, float]) -> None:
        name = _file_name(signature)
        entry = {
            "version": VERSION,
            "device": self._fingerprint,
            "op": signature,
            **choice._asdict(),
            "ms": milliseconds,
        }
        self.require_writable()
        with atomic_write(self.folder / name) as file:
            file.write(json.dumps(entry, indent=1).encode() + b"\n")
        self._names.add(name)
        self._read[name] = choice

    def require_writable(self) -> None:
        with contextlib.suppress(OSError):
            self.folder.mkdir(parents=True, exist_ok=True)
        if not self.folder.is_dir() or not os.access(self.folder, os.W_OK):
            raise Error(f"{self.folder}: tuning results cannot be written here; set OCL4DNN_CACHE to another folder")


def _file_name(signature: str) -> str:
    return f"{digest(signature)}.json"


def _read_choice(path: Path) -> Choice | None:
    try:
        with open(path, "rb") as file:
            entry = json.loads(file.read(_MOST_BYTES))
        return Choice(entry["candidate"], entry["kernels"]) if entry["version"] == VERSION else None
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None
