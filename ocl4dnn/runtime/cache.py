"""Built programs on disk. Whatever goes wrong with the folder only costs a build."""

import contextlib
import hashlib
import os
import sys
from pathlib import Path

from ocl4dnn.errors import Error
from ocl4dnn.files.atomic import atomic_write

_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    if chosen := os.environ.get("OCL4DNN_CACHE"):
        return Path(chosen)
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path(os.environ.get("HOME", ""), ".cache"), "ocl4dnn")
    if sys.platform == "linux" and usual.is_absolute():  # platformdirs would cost a short script a fortieth of its time
        return usual
    import platformdirs

    return Path(platformdirs.user_cache_dir("ocl4dnn"))


def path_of(key: str) -> Path:
    return cache_folder() / "programs-1" / hashlib.sha256(key.encode()).hexdigest()


def is_writable() -> bool:
    folder = path_of("").parent
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return os.access(folder, os.W_OK | os.X_OK)


def load_binary(key: str) -> bytes | None:
    try:
        content = path_of(key).read_bytes()
    except OSError:
        return None
    # Drivers crash on a damaged binary, so one is never handed over unchecked.
    digest, binary = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
    return binary if hashlib.sha256(binary).digest() == digest else None


def store_binary(key: str, binary: bytes) -> None:
    path = path_of(key)
    with contextlib.suppress(OSError, Error):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(hashlib.sha256(binary).digest() + binary)
