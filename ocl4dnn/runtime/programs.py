"""Builds each program once for a device, and keeps it in memory and on disk."""

import contextlib
import functools
import hashlib
import sys
import threading
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING, Any

from ocl4dnn.errors import Error
from ocl4dnn.runtime import cache, hopper, internals, other_caches
from ocl4dnn.runtime.internals import cl
from ocl4dnn.runtime.process import keeping_signal_handlers
from ocl4dnn.runtime.source import Source
from ocl4dnn.runtime.threads import usable_cores

if TYPE_CHECKING:
    from ocl4dnn.runtime.builders import Background

EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"
FLUSH_DENORMALS = "-cl-denorms-are-zero"
ONE_BUILD = "-DONE_BUILD"
"""Marks a program for groups of one that is no quicker when PoCL builds it for that size. Some pooling kernels are."""
_MOST_THREADS = 8


class BuildFailure(Error):
    """The driver's compiler refused a program."""

    summary = ""
    """This is the message without the compiler's log."""


class NotBuilt(Exception):
    """A program is in no cache, and the caller would not wait for it."""

    def __init__(self, *, may_come: bool) -> None:
        self.may_come = may_come
        """Whether to ask again once `Programs.is_building` is false."""


class Programs:
    def __init__(self, context: cl.Context, device: cl.Device, fingerprint: str) -> None:
        self._context = context
        self._device = device
        self._fingerprint = fingerprint
        self._loaded: dict[Source, cl.Program] = {}
        self._refused: dict[Source, str] = {}
        self._idle_kernels: dict[tuple[Source, str], list[cl.Kernel]] = {}
        self._lock = threading.Lock()
        self._background: Background | None = None
        self._handed_over: set[Source] = set()
        self.built = 0
        """How many programs were compiled from source, not found in a cache."""

    def __len__(self) -> int:
        return len(self._loaded)

    def get(self, source: Source) -> "cl.Program":
        if source not in self._loaded:
            self.prepare([source])
        return self._loaded[source]

    def lend_kernel(self, source: Source, name: str) -> tuple[cl.Kernel, Callable[[cl.Kernel], None]]:
        """A kernel object, and where to return it. NVIDIA's driver never frees all of one, so they are used again."""
        idle = self._idle_kernels.setdefault((source, name), [])
        try:
            return idle.pop(), idle.append
        except IndexError:
            return internals.new_kernel(self.get(source), name), idle.append

    def stock_kernel(self, source: Source, name: str) -> None:
        """A program's first kernel takes a CPU runtime almost as long as loading the program."""
        kernel, give_back = self.lend_kernel(source, name)
        give_back(kernel)

    def prepare(
        self, sources: Iterable[Source], on_load: Callable[[Source], None] = lambda _: None, *, waits: bool = True
    ) -> None:
        """Load or build all of `sources`, side by side, with progress on a terminal.

        If the compiler refuses some, the others are still built, and the first refusal is raised.
        Unless the caller `waits`, a missing program raises `NotBuilt`, and another process gets one try at it.
        """
        with self._lock:
            wanted = [source for source in dict.fromkeys(sources) if source not in self._loaded]
            if untried := [source for source in wanted if source not in self._refused]:
                with keeping_signal_handlers():
                    # Reading a file between two loads would hand the interpreter to the other thread too early.
                    for source, binary in [(source, cache.load_binary(self.key(source))) for source in untried]:
                        if self._load(source, binary):
                            on_load(source)
                    if missing := [source for source in untried if source not in self._loaded]:
                        (self._build_all if waits else self._hand_over)(missing)
        for source in wanted:
            if source in self._refused:
                summary = f"{source.file} does not build on {self._device.name.strip()}"
                failure = BuildFailure(f"{summary}: {self._refused[source]}")
                failure.summary = summary
                raise failure

    def is_building(self) -> bool:
        """Whether another process is still at work on programs that nobody waited for."""
        return bool(self._background and self._background.is_running())

    def _hand_over(self, sources: list[Source]) -> None:
        from ocl4dnn.runtime.builders import Background

        if not (is_busy := self.is_building()) and not self._handed_over.issuperset(sources):
            self._handed_over.update(sources)
            tasks = dict(zip(map(self.key, sources), self._tasks(sources), strict=True))
            self._background = Background(tasks, self._device)
            is_busy = True
        raise NotBuilt(may_come=is_busy)

    def _tasks(self, sources: list[Source]) -> list[tuple[str, str]]:
        return [(source.text(), self._options(source, fresh=True)) for source in sources]

    def _build_all(self, sources: list[Source]) -> None:
        # Oclgrind claims every type, so it counts as a CPU. Its compiler crashes in parallel threads.
        build = self._build_in_processes if self._device.type & cl.device_type.CPU else self._build_in_threads
        with contextlib.closing(build(sources)) as builds:
            for done, _ in enumerate(builds, 1):
                self.built += 1
                _show_progress(done, len(sources))

    def _build_in_threads(self, sources: list[Source]) -> Generator[None, None, None]:
        from ocl4dnn.runtime.pools import ThreadPool

        threads = ThreadPool(min(len(sources), usable_cores(), _MOST_THREADS))
        try:
            yield from threads.map(self._build, sources)
        finally:
            threads.shutdown(cancel_futures=True)

    def _build_in_processes(self, sources: list[Source]) -> Generator[None, None, None]:
        from ocl4dnn.runtime.builders import shared_out

        sources = sorted(sources, key=lambda source: -len(source.text()))  # with short ones last, all end together
        with contextlib.closing(shared_out(self._tasks(sources), self._device)) as shares:
            for index, binary in shares:
                if binary and self._load(sources[index], binary):
                    cache.store_binary(self.key(sources[index]), binary)
                else:
                    self._build(sources[index])
                yield

    def key(self, source: Source) -> str:
        return _key(self._fingerprint, source)

    def _load(self, source: Source, binary: bytes | None) -> bool:
        if not binary:
            return False
        other_caches.drop_damaged_pocl_files(binary)
        try:
            program = self._compile(binary, source)
        except cl.Error:
            return False
        self._keep(source, program, binary)
        return True

    def _build(self, source: Source) -> None:
        try:
            program = self._compile(source.text(), source)
            ask: Any = program.get_info
            devices, binaries = ask(cl.program_info.DEVICES), ask(cl.program_info.BINARIES)
            binary = bytes(binaries[devices.index(self._device)])
            if hopper.OPTION in source.options:
                binary = hopper.retargeted(binary) or b"no PTX"  # which the driver refuses
                program = self._compile(binary, source)
        except cl.Error as error:
            self._refused[source] = getattr(error, "log", "") or str(error)
            return
        cache.store_binary(self.key(source), binary)
        self._keep(source, program, binary)

    def _keep(self, source: Source, program: "cl.Program", binary: bytes) -> None:
        if ONE_BUILD in source.options:
            other_caches.spare_pocl_a_second_build(binary)
        self._loaded[source] = program

    def _compile(self, code: str | bytes, source: Source) -> "cl.Program":
        options = self._options(source, fresh=isinstance(code, str))
        return internals.build_program(self._context, self._device, code, options)

    def _options(self, source: Source, *, fresh: bool) -> str:
        unique = [other_caches.fresh_pocl_entry()] if fresh and self._device.platform.name == other_caches.POCL else []
        return " ".join(["-w", *build_options(source, self._device), *unique])


@functools.lru_cache(256)
def _key(fingerprint: str, source: Source) -> str:
    return hashlib.sha256("\n".join([fingerprint, *source.options, source.text()]).encode()).hexdigest()


def build_options(source: Source, device: cl.Device) -> list[str]:
    """The source's own, and those that it needs on this device."""
    options = list(source.options)
    if EXACT_DIVISION in options and not device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options.remove(EXACT_DIVISION)
    extensions = device.extensions.split()
    # Without Intel's extension, the sub-group built-ins are not declared in OpenCL C 1.2, which is the default.
    if "cl_khr_subgroups" in extensions and "cl_intel_subgroups" not in extensions and "sub_group_" in source.text():
        options.append("-cl-std=CL2.0" if device.version.startswith("OpenCL 2.") else "-cl-std=CL3.0")
    if "Oclgrind" in device.name:
        options.append("-Drestrict=")  # it cannot run what the compiler makes of an inlined one
    return options


def _show_progress(done: int, total: int) -> None:
    if total > 1 and sys.stderr is not None and sys.stderr.isatty():
        line = f"ocl4dnn: building kernels, once for this device: {done}/{total}" if done < total else ""
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
