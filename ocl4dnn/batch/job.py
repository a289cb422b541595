"""A recipe applied to a listing: which parts are still to do, and the doing of them on this machine."""

import contextlib
import hashlib
import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

from ocl4dnn.batch import parts
from ocl4dnn.batch.arrangement import Arrangement
from ocl4dnn.batch.decoding import decode
from ocl4dnn.batch.listing import Entry, Listing
from ocl4dnn.batch.parts import Part
from ocl4dnn.batch.pipeline import Outcome, Pipeline
from ocl4dnn.batch.recipe import Recipe
from ocl4dnn.batch.store import ADVICE, Store
from ocl4dnn.errors import Error
from ocl4dnn.runtime.pools import ThreadPool

_MAY_PASS = "cannot be read"
"""How the reasons begin that can end while the file stays the same, such as missing permission."""


class Job:
    """Part `k` is always the same pictures in the same batches, so it has the same bytes whoever computes it when."""

    def __init__(self, recipe: Recipe, listing: Listing, store: Store, part_size: int | None = None) -> None:
        self.recipe, self.store, self._listing = recipe, store, listing
        self.arrangement = Arrangement(recipe, recipe.graph())
        self.identity = recipe.identity()
        self._part_size = part_size or self.arrangement.usual_part_size()
        self._to_do = bytearray([True]) * -(-len(listing) // self._part_size)
        self.found_done = 0
        """Pictures that an earlier run has dealt with."""
        self.skipped = 0
        self.devices: set[str] = set()
        """The devices that computed the parts which are done."""
        self.on_skip: Callable[[str, str], object] = lambda name, reason: None
        self.on_advance: Callable[[int], object] = int

    @property
    def parts_to_do(self) -> int:
        return sum(self._to_do)

    @contextlib.contextmanager
    def opened(self, device: str | None) -> Iterator[None]:
        """Claim the folder and take over what is done. With a `device`, parts of another one are refused."""
        with self.store.claimed(self._description()):
            outdated = [index for index, entries in self._cut() if not self._take_over(index, entries, device)]
            for index in outdated:
                self.store.remove(index)
            yield

    def pending(self) -> Iterator[Part]:
        return (Part(index, entries, parts.stamp_of(entries)) for index, entries in self._cut() if self._to_do[index])

    def finish(self, index: int, content: bytes, skipped: dict[str, str], device: str) -> None:
        self.store.add(index, content)
        self._note_done(index, skipped, device)

    def run_here(self, pipeline: Pipeline) -> None:
        def save(part: Part, outcomes: list[Outcome]) -> None:
            content = parts.encode(part, outcomes, self.arrangement, pipeline.net.device)
            self.finish(part.index, content, parts.skipped_in(part, outcomes), pipeline.net.device)

        saving: Future[None] | None = None
        done: Any = pipeline.run(((part, part.paths) for part in self.pending()), self.on_advance)
        with ThreadPool(1, "ocl4dnn-save") as writer, contextlib.closing(done):
            for part, outcomes in done:
                if saving:
                    saving.result()
                saving = writer.submit(save, part, outcomes)
        if saving:
            saving.result()

    def _description(self) -> dict[str, Any]:
        names = hashlib.sha256()
        for entry in self._listing:
            names.update(ascii(entry.name).encode())
        sizes = {"pictures": len(self._listing), "part_size": self._part_size, "parts": len(self._to_do)}
        return {**sizes, "names": names.hexdigest(), **self.arrangement.identity(), **self.identity}

    def _cut(self) -> Iterator[tuple[int, list[Entry]]]:
        entries = iter(self._listing)
        return enumerate(iter(lambda: list(itertools.islice(entries, self._part_size)), []))

    def _take_over(self, index: int, entries: list[Entry], device: str | None) -> bool:
        """Whether a stored part is whole, and its pictures are as they were."""
        try:
            header = parts.read_header(self.store.path(index))
        except Error:
            return False
        if device not in (None, header.device):
            raise Error(
                f"{self.store.folder}: holds results of {header.device}, whose last bits may differ from those of "
                f"{device}; choose that device, or another --output"
            )
        if header.stamp != parts.stamp_of(entries):
            self._require_present(entry for entry in entries if entry.name not in header.skipped)
            return False
        retried = (entry for entry in entries if header.skipped.get(entry.name, "").startswith(_MAY_PASS))
        if any(map(self._is_readable, retried)):
            return False
        self.found_done += len(entries)
        self._note_done(index, header.skipped, header.device)
        return True

    def _require_present(self, entries: Iterator[Entry]) -> None:
        """A list still names its pictures when their disk is not mounted, and their results must not be thrown away."""
        if gone := next((entry for entry in entries if not os.path.exists(entry.path)), None):
            raise Error(f"{self.store.folder}: holds results for {gone.name}, which is no longer there; {ADVICE}")

    def _is_readable(self, entry: Entry) -> bool:
        return not isinstance(decode(entry.path, self.arrangement, self.recipe.preprocessing), str)

    def _note_done(self, index: int, skipped: dict[str, str], device: str) -> None:
        self._to_do[index] = False
        self.devices.add(device)
        self.skipped += len(skipped)
        for name, reason in skipped.items():
            self.on_skip(name, reason)
