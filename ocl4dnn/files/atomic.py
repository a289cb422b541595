"""Writing a file so that nobody ever sees half of it."""

import contextlib
import os
import stat
from collections.abc import Iterator
from typing import BinaryIO

from ocl4dnn.errors import Error

DRAFTS = ".ocl4dnn-*.tmp"
"""The names of files that are being written."""


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yields a binary file that replaces `path` once the block has ended well, and is removed otherwise."""
    target = os.path.realpath(path)  # A link stays a link.
    draft = os.path.join(os.path.dirname(target), DRAFTS.replace("*", os.urandom(8).hex()))
    try:
        if os.path.exists(path) and not os.path.isfile(path):
            # A device or a pipe, such as /dev/stdout, must be written to and not replaced.
            with open(path, "wb") as file:
                yield file
            return
        with open(draft, "xb") as file:
            yield file
        with contextlib.suppress(FileNotFoundError):
            os.chmod(draft, stat.S_IMODE(os.stat(target).st_mode))
        os.replace(draft, target)
    except OSError as error:
        raise Error(f"{os.fspath(path)}: cannot be written: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)
