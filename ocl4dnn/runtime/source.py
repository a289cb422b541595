"""The text of a program: a file of `kernels/`, its headers and its build-time constants."""

import functools
import importlib
import math
import re
import struct
from pathlib import Path
from typing import NamedTuple

KERNEL_FOLDER = Path(importlib.import_module("ocl4dnn.kernels").__path__[0])
GENERATED_HEADER = "generated.h"
_INCLUDE = re.compile(r'#(?<=^#)include "([\w.]+)"$', re.MULTILINE)  # a leading ^ would be tried at every place


class Source(NamedTuple):
    file: str
    """A name in `kernels/`, or an absolute path."""
    defines: tuple[tuple[str, str], ...] = ()
    generated: str = ""
    """Stands where the file includes `generated.h`."""
    options: tuple[str, ...] = ()

    def text(self) -> str:
        """The whole program. Headers are pasted in, so that a cache key covers them too."""
        defines = "".join(f"#define {name} {value}\n" for name, value in self.defines)
        return defines + self._expand(self.file)

    def _expand(self, file: str) -> str:
        if file == GENERATED_HEADER:
            return self.generated
        return _INCLUDE.sub(lambda match: self._expand(match[1]), _read(file))


_MOST_SOURCES = 1024
_sources: dict[object, Source] = {}
"""Each new size of a net asks for the same programs again."""


def specialise(
    file: str, *, generated: str = "", options: tuple[str, ...] = (), **defines: bool | int | float | str
) -> Source:
    """The program in `file`, with each keyword as a macro. A string is code, so it must not come from a model."""
    key = file, generated, options, repr(defines)  # which tells 0.0 from -0.0, and 1 from 1.0
    if (source := _sources.get(key)) is None:
        if len(_sources) >= _MOST_SOURCES:
            _sources.clear()
        spelled = tuple(zip(defines, map(_spell, defines.values()), strict=True))
        source = _sources[key] = Source(file, spelled, generated, options)
    return source


def float_literal(value: float) -> str:
    """`value`, rounded to float32, in OpenCL C."""
    if math.isnan(value):
        return "NAN"
    if abs(value) >= 2.0**128 - 2.0**103:  # rounds to infinity
        return "INFINITY" if value > 0 else "(-INFINITY)"
    (rounded,) = struct.unpack("f", struct.pack("f", value))
    return f"({rounded!r}f)"


def _spell(value: bool | int | float | str) -> str:
    if isinstance(value, str):
        return value
    return float_literal(value) if isinstance(value, float) else str(int(value))


@functools.cache
def _read(file: str) -> str:
    return (KERNEL_FOLDER / file).read_text(encoding="utf-8")
