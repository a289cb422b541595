"""Looks after PoCL's own cache. PoCL fails or aborts if that is damaged, read-only or full."""

import atexit
import contextlib
import os
import re
import struct
from collections.abc import Iterator
from pathlib import Path

POCL = "Portable Computing Language"
_LEAST_FREE_BYTES = 64 << 20
_POCL_ENTRY = re.compile(rb"poclbin.{,64}?([A-P]{2}/[A-P]{37})\0", re.DOTALL)
_ANY_GROUP, _GROUP_OF_ONE = "0-0-0", "1-1-1-goffs0-smallgrid"
_pocl_folder: Path | None = None


@contextlib.contextmanager
def usable_pocl_folder() -> Iterator[None]:
    """For while the drivers start: if PoCL could not write to its folder, it gets one that ends with the process."""
    global _pocl_folder
    chosen = os.environ.get("POCL_CACHE_DIR")
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    _pocl_folder = Path(chosen or os.path.join(caches, "pocl", "kcache")).absolute()
    if os.name == "posix" and not _has_room(_pocl_folder):
        import tempfile  # like shutil, it is slow to import and seldom needed

        with contextlib.suppress(OSError):
            _pocl_folder = Path(tempfile.mkdtemp(prefix="ocl4dnn-pocl-"))
            atexit.register(_remove, _pocl_folder, os.getpid())
            os.environ["POCL_CACHE_DIR"] = str(_pocl_folder)
    try:
        yield
    finally:
        os.environ.pop("POCL_CACHE_DIR", None)
        os.environ.update({"POCL_CACHE_DIR": chosen} if chosen else {})


def fresh_pocl_entry() -> str:
    """A build option that is part of PoCL's key, so that it never reads what we could not check."""
    return f"-DOCL4DNN_BUILD=0x{os.urandom(8).hex()}"


def drop_damaged_pocl_files(binary: bytes) -> None:
    """PoCL prefers what it once unpacked from a binary, or compiled from it later, to the binary itself."""
    if folder := _folder_of(binary):
        with contextlib.suppress(OSError):
            libraries = folder.glob("*/*/*.so") if b"\x7fELF" in binary else ()
            for path in [*folder.glob("program.bc"), *(path for path in libraries if not path.parent.is_symlink())]:
                content = path.read_bytes()
                is_packed = struct.pack("<I", len(content)) + content in binary if content else False
                if not is_packed and not _is_whole_library(content):
                    path.unlink()


def spare_pocl_a_second_build(binary: bytes) -> None:
    """A binary holds each kernel for any work-group size, yet PoCL compiles it again for the size of its first launch.

    A link shows it the kernel that it has as the one for groups of one.
    """
    if folder := _folder_of(binary):
        with contextlib.suppress(OSError):  # the link is usually there already
            for general in folder.glob(f"*/{_ANY_GROUP}"):
                general.with_name(_GROUP_OF_ONE).symlink_to(_ANY_GROUP)


def _folder_of(binary: bytes) -> Path | None:
    entry = _POCL_ENTRY.match(binary)
    return _pocl_folder / entry[1].decode() if entry and _pocl_folder else None


def _is_whole_library(content: bytes) -> bool:
    """An ELF file ends with its table of sections."""
    if len(content) < 64 or not content.startswith(b"\x7fELF"):
        return False
    start, size, count = struct.unpack_from("=40xQ10xHH" if content[4] == 2 else "=32xI10xHH", content)
    return bool(start + size * count <= len(content))


def _has_room(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    is_writable = nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
    return is_writable and (disk := os.statvfs(nearest)).f_bavail * disk.f_frsize >= _LEAST_FREE_BYTES


def _remove(folder: Path, owner: int) -> None:
    import shutil

    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)
