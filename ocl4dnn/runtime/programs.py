"""Builds each program once for a device, and keeps it in memory and on disk."""

import functools
import hashlib
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

import pyopencl as cl

from ocl4dnn.errors import Error
from ocl4dnn.runtime import cache, hopper, internals, other_caches
from ocl4dnn.runtime.process import keeping_signal_handlers
from ocl4dnn.runtime.source import Source
from ocl4dnn.runtime.threads import usable_cores

EXACT_DIVISION = "-cl-fp32-correctly-rounded-divide-sqrt"
FLUSH_DENORMALS = "-cl-denorms-are-zero"
ONE_BUILD = "-DONE_BUILD"
"""Marks a program for groups of one that is no quicker when PoCL builds it for that size. Some pooling kernels are."""
_MOST_BUILDERS = 8


class BuildFailure(Error):
    """The driver's compiler refused a program."""

    summary = ""
    """This is the message without the compiler's log."""


class Programs:
    def __init__(self, context: cl.Context, device: cl.Device, fingerprint: str) -> None:
        self._context = context
        self._device = device
        self._fingerprint = fingerprint
        self._loaded: dict[Source, cl.Program] = {}
        self._refused: dict[Source, str] = {}
        self._idle_kernels: dict[tuple[Source, str], list[cl.Kernel]] = {}
        self._lock = threading.Lock()
        self.built = 0
        """How many programs were compiled from source, not found in a cache."""

    def __len__(self) -> int:
        return len(self._loaded)

    def get(self, source: Source) -> cl.Program:
        if source not in self._loaded:
            self.prepare([source])
        return self._loaded[source]

    def lend_kernel(self, source: Source, name: str) -> tuple[cl.Kernel, Callable[[cl.Kernel], None]]:
        """A kernel object, and where to return it. NVIDIA's driver never frees all of one, so they are used again."""
        idle = self._idle_kernels.setdefault((source, name), [])
        try:
            return idle.pop(), idle.append
        except IndexError:
            return cl.Kernel(self.get(source), name), idle.append

    def prepare(self, sources: Iterable[Source]) -> None:
        """Load or build all of `sources`, side by side, with progress on a terminal.

        If the compiler refuses some, the others are still built, and the first refusal is raised.
        """
        with self._lock:
            wanted = [source for source in dict.fromkeys(sources) if source not in self._loaded]
            if untried := [source for source in wanted if source not in self._refused]:
                with keeping_signal_handlers():
                    self._build_all([source for source in untried if not self._load(source)])
        for source in wanted:
            if source in self._refused:
                summary = f"{source.file} does not build on {self._device.name.strip()}"
                failure = BuildFailure(f"{summary}: {self._refused[source]}")
                failure.summary = summary
                raise failure

    def _build_all(self, sources: list[Source]) -> None:
        if not sources:
            return
        most = 1 if "Oclgrind" in self._device.name else _MOST_BUILDERS  # its compiler crashes in parallel
        if most > 1 and self._device.type & cl.device_type.CPU and len(sources) > 1:
            return self._build_in_turn(sources)
        builders = ThreadPoolExecutor(min(len(sources), usable_cores(), most))
        try:
            for done, _ in enumerate(builders.map(self._build, sources), 1):
                self.built += 1
                _show_progress(done, len(sources))
        finally:
            builders.shutdown(cancel_futures=True)

    def _build_in_turn(self, sources: list[Source]) -> None:
        from ocl4dnn.runtime.builders import building_elsewhere

        with building_elsewhere(sources, self._fingerprint) as helpers:
            for done, source in enumerate(sources, 1):
                if not (helpers and self._load(source)):
                    self._build(source)
                self.built += 1
                _show_progress(done, len(sources))

    def key(self, source: Source) -> str:
        return _key(self._fingerprint, source)

    def _load(self, source: Source) -> bool:
        binary = cache.load_binary(self.key(source))
        if binary is None:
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
            unique = [other_caches.fresh_pocl_entry()] if self._device.platform.name == other_caches.POCL else []
            program = self._compile(source.text(), source, *unique)
            binary = bytes(dict(zip(program.devices, program.binaries, strict=True))[self._device])
            if hopper.OPTION in source.options:
                binary = hopper.retargeted(binary) or b"no PTX"  # which the driver refuses
                program = self._compile(binary, source)
        except cl.Error as error:
            self._refused[source] = getattr(error, "log", "") or str(error)
            return
        cache.store_binary(self.key(source), binary)
        self._keep(source, program, binary)

    def _keep(self, source: Source, program: cl.Program, binary: bytes) -> None:
        if ONE_BUILD in source.options:
            other_caches.spare_pocl_a_second_build(binary)
        self._loaded[source] = program

    def _compile(self, code: str | bytes, source: Source, *options: str) -> cl.Program:
        options = ("-w", *build_options(source, self._device), *options)
        return internals.build_program(self._context, self._device, code, " ".join(options))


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
