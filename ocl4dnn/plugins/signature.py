"""Compares the parameters of a plugin's kernel with its arguments, since C converts a wrong one without a word."""

import re
from collections.abc import Sequence

from ocl4dnn.errors import Error

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_QUALIFIERS = {"const", "volatile", "restrict", "global", "private", "constant", "local"}
_BUILT_IN = re.compile(r"(u?(char|short|int|long)|half|float|double)\d*|unsigned|signed|bool|size_t|void")
_BITS = {"bool": 1, "char": 8, "uchar": 8, "short": 16, "ushort": 16}


def declared_types(source: str, name: str, reads: int, writes: int, scalars: Sequence[int | float]) -> list[str]:
    """The types that the kernel's parameters must have. The compiler holds the kernel to them.

    A mistake that the text shows plainly is refused here, in better words. Macros are left to the compiler.
    """
    types = ["const global float *"] * reads + ["global float *"] * writes + [type(value).__name__ for value in scalars]
    for index, text in enumerate(_parameters(source, name)[: len(types)]):
        words = [word.removeprefix("__") for word in re.findall(r"\w+|\*|\[", text)]
        if index < reads + writes:
            role = f"reads[{index}]" if index < reads else f"writes[{index - reads}]"
            fitting = _pointer_type(words, types[index])
        else:
            value = scalars[index - reads - writes]
            role, fitting = f"the scalar {value}", _scalar_type(words, value)
        if fitting is None:
            raise Error(
                f"kernel {name}: its parameter `{' '.join(text.split())}` gets {role}, so it must be "
                f"`{types[index]}`; the reads come first, then the writes, then the scalars"
            )
        types[index] = fitting
    return types


def _parameters(source: str, name: str) -> list[str]:
    """The text of each parameter, or nothing if the preprocessor has a say in the list."""
    lists = re.findall(rf"\bvoid\s+{name}\s*\(([^()]*)\)\s*\{{", _COMMENT.sub(" ", source))
    parameters = lists[0].split(",") if len(lists) == 1 and "#" not in lists[0] else []
    return parameters if all(len(re.findall(r"\w+", text)) > 1 for text in parameters) else []


def _base_type(words: Sequence[str]) -> list[str]:
    return [word for word in words if word not in _QUALIFIERS and word.isidentifier()][:-1]


def _pointer_type(words: list[str], wanted: str) -> str | None:
    base = _base_type(words)
    pointee = words[: words.index("*")] if "*" in words else words
    if all(map(_BUILT_IN.fullmatch, base)):
        is_floats = base == ["float"] and "global" in pointee and words.count("*") + words.count("[") == 1
        if not is_floats or ("const" in pointee) != wanted.startswith("const"):
            return None
    return f"volatile {wanted}" if "volatile" in pointee else wanted


def _scalar_type(words: list[str], value: int | float) -> str | None:
    """Any type will do that keeps the value."""
    base = _base_type(words)
    if "*" in words or "[" in words:
        return None
    if not all(map(_BUILT_IN.fullmatch, base)):
        return " ".join(base) if isinstance(value, int) else "float"
    if base in (["float"], ["double"]):
        return base[0]
    if any(word[-1].isdigit() or word == "half" for word in base) or not float(value).is_integer():
        return None
    bits = min((_BITS[word] for word in base if word in _BITS), default=32)
    is_unsigned = any(word.startswith("u") or word in ("bool", "size_t") for word in base)
    lowest = 0 if is_unsigned else -(2 ** (bits - 1))
    return " ".join(base) if lowest <= value < lowest + 2**bits else None
