"""case.yaml: how a case's net is made, and how closely each blob must agree."""

import json
import math
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import yaml

from ocl4dnn.blob import require_storable
from ocl4dnn.errors import Error
from ocl4dnn.files.archives import Array
from ocl4dnn.model import TEST, TRAIN, quoted, suggestion
from ocl4dnn.ops.tensor import Shape

VERSION = 2
"""Version 2 adds the key `blobs`."""
TOLERANCE = 1e-4


class Sample(NamedTuple):
    """Only `blob.ravel()[::step]` is stored."""

    step: int
    shape: Shape


class Uniform(NamedTuple):
    shape: Shape
    low: float
    high: float

    def draw(self, random: np.random.RandomState) -> Array:
        return random.uniform(self.low, self.high, self.shape).astype(np.float32)


@dataclass(frozen=True)
class Description:
    """One field for each key of the file."""

    version: int | None = None
    about: str = ""
    oracle: str = ""
    source: str = ""
    net: str = "net.prototxt"
    weights: str | None = None
    phase: int = TEST
    level: int = 0
    stages: list[str] = field(default_factory=list)
    blobs: list[str] = field(default_factory=list)
    """Patterns for the blobs that are stored besides the outputs. Without any, all are."""
    tolerance: float = TOLERANCE
    tolerances: dict[str, float] = field(default_factory=dict)
    skip: list[str] = field(default_factory=list)
    exact: list[str] = field(default_factory=list)
    detections: list[str] = field(default_factory=list)
    sample: dict[str, Sample] = field(default_factory=dict)
    seed: int = 0
    inputs: dict[str, Uniform | Array] = field(default_factory=dict)

    def tolerance_for(self, *names: str) -> float:
        """Of the entries that match any of a value's names, the last counts."""
        matching = [tolerance for pattern, tolerance in self.tolerances.items() if matches([pattern], names)]
        return matching[-1] if matching else self.tolerance

    def require_known_blobs(self, names: Collection[str], file: Path) -> None:
        for key in ("blobs", "tolerances", "skip", "exact", "detections", "sample"):
            for pattern in getattr(self, key):
                if pattern not in names and not matches([pattern], names):
                    raise Error(f"{file}: {key}: the net has no blob {quoted(pattern)}{suggestion(pattern, names)}")


def matches(patterns: Iterable[str], names: Collection[str]) -> bool:
    """Only `*` is special, since blobs have brackets and slashes in their names."""
    expressions = [re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL) for pattern in patterns]
    return any(expression.fullmatch(name) for expression in expressions for name in names)


class _Loader(yaml.BaseLoader):
    """Leaves every scalar a string, so that a blob may be named 007 or no. Refuses a key that is given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(
                    problem=f"{quoted(str(key.value))} is given twice", problem_mark=key.start_mark
                )
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def read_description(file: Path) -> Description:
    content = _read_yaml(file)
    if not isinstance(content, dict):
        raise Error(f"{file}: must hold keys and values, such as `tolerance: 1e-4`")
    fields = {}
    for key, value in sorted(content.items(), key=lambda item: item[0] != "version"):
        if key not in _READERS:
            raise Error(f"{file}: there is no key {quoted(key)}{suggestion(key, _READERS)}")
        try:
            if value not in ("", "null", "~"):
                fields[key] = _READERS[key](value)
        except (ValueError, Error) as error:
            raise Error(f"{file}: {key}: {error}") from None
    return Description(**fields)


def with_oracle(file: Path, oracle: str) -> bytes:
    """The file with another value for its `oracle`, if it has one, and with its comments and all else as they are."""
    data = file.read_bytes()
    text = data.decode(yaml.reader.Reader(data).encoding or "utf-8").removeprefix("\ufeff")
    root: Any = yaml.compose(text, _Loader)
    for key, value in root.value:
        if key.value == "oracle":
            before, after = text[: key.start_mark.index], text[len(text[: value.end_mark.index].rstrip()) :]
            return f"{before}{text[len(before) : key.end_mark.index]}: {json.dumps(oracle)}{after}".encode()
    return data


def _read_yaml(file: Path) -> Any:
    try:
        return yaml.load(file.read_bytes(), _Loader)
    except OSError as error:
        raise Error(f"{file}: cannot be read: {error.strerror or error}") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = '; write a name that starts with * in "quotes"' if "alias" in f"{error.context}{error.problem}" else ""
        raise Error(f"{file}:{line}: {', '.join(filter(None, (error.context, error.problem)))}{hint}") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise Error(f"{file}: is not YAML in UTF-8: {str(error).splitlines()[0]}") from None


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError("expected one value, not a list or a mapping")
    return value


def number(value: Any) -> float:
    try:
        result = float(_text(value))
    except ValueError:
        result = math.nan
    if not math.isfinite(result):
        raise ValueError(f"{quoted(str(value))} is not a number such as 0.001 or 1e-3")
    return result


def whole(value: Any, least: int = 0, most: int = 2**32 - 1) -> int:
    result = number(value)
    if not result.is_integer() or not least <= result <= most:
        raise ValueError(f"{quoted(value)} is not a whole number from {least} to {most}")
    return int(result)


def shape_of(sizes: Any) -> Shape:
    shape = tuple(map(whole, _names(sizes)))
    require_storable(shape, "the shape")
    return shape


def _tolerance(value: Any) -> float:
    if number(value) < 0:
        raise ValueError(f"{value} is negative")
    return number(value)


def _version(value: Any) -> int:
    if whole(value, least=1) > VERSION:
        raise ValueError(f"{value} is newer than {VERSION}, the last that this ocl4dnn reads; upgrade ocl4dnn")
    return whole(value)


def _phase(value: Any) -> int:
    if _text(value).upper() not in ("TEST", "TRAIN"):
        raise ValueError(f"{quoted(value)} is neither TEST nor TRAIN")
    return TEST if value.upper() == "TEST" else TRAIN


def _names(value: Any) -> list[str]:
    return list(map(_text, value if isinstance(value, list) else [value]))


def _by_blob(read: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    def read_all(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise ValueError("expected a value for each blob, as in {conv1: ...}")
        return {name: read(item) for name, item in value.items()}

    return read_all


def _fields(value: Any, *keys: str) -> list[Any]:
    if not isinstance(value, dict) or value.keys() != set(keys):
        raise ValueError(f"each blob needs exactly {', '.join(keys)}")
    return [value[key] for key in keys]


def _sample(value: Any) -> Sample:
    step, shape = _fields(value, "step", "shape")
    return Sample(whole(step, least=1), shape_of(shape))


def _input(value: Any) -> Uniform | Array:
    if isinstance(value, dict) and isinstance(value.get("values"), list | str):
        return np.array(value["values"], str).astype(np.float32)
    shape, low, high = _fields(value, "shape", "low", "high")
    return Uniform(shape_of(shape), number(low), number(high))


_READERS: dict[str, Callable[[Any], Any]] = {
    "version": _version,
    "about": str,
    "oracle": str,
    "source": str,
    "net": _text,
    "weights": _text,
    "phase": _phase,
    "level": lambda value: whole(value, -(2**31), 2**31 - 1),
    "stages": _names,
    "blobs": _names,
    "tolerance": _tolerance,
    "tolerances": _by_blob(_tolerance),
    "skip": _names,
    "exact": _names,
    "detections": _names,
    "sample": _by_blob(_sample),
    "seed": whole,
    "inputs": _by_blob(_input),
}
