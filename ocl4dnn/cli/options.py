"""The options that several commands share."""

import argparse
import contextlib
import math
import os
import re

import numpy as np
from numpy.typing import NDArray

from ocl4dnn.engine.stream import PRECISIONS
from ocl4dnn.errors import Error
from ocl4dnn.model import TEST, TRAIN
from ocl4dnn.ops.tensor import Shape
from ocl4dnn.runtime.threads import limit_threads

_LARGEST = float(np.finfo(np.float32).max)


def add_net_options(parser: argparse.ArgumentParser, *, caffe_flags: bool = False) -> None:
    """A net's weights, state and shapes. With `caffe_flags`, also in the spelling of the `caffe` program."""

    def flags(name: str) -> list[str]:
        return [f"--{name}", f"-{name}"] if caffe_flags else [f"--{name}"]

    group = parser.add_argument_group("net")
    group.add_argument(*flags("weights"), metavar="FILE", help="a caffemodel (default: the one named like NET)")
    group.add_argument(*flags("phase"), type=_phase, default=TEST, metavar="TEST|TRAIN", help="default: TEST")
    group.add_argument(*flags("level"), type=int, default=0, metavar="N", help="the level that layers' rules see")
    group.add_argument(
        *flags("stage"), type=_names, action="extend", default=[], metavar="NAME,...", help="the stages that they see"
    )
    group.add_argument(
        "--shape",
        type=_named_shape,
        action="append",
        default=[],
        metavar="[BLOB=]SHAPE",
        help="an input's shape in place of the declared one, such as 8x3x224x224",
    )


def add_input_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("inputs", "An input that gets no file is filled with seeded values.")
    group.add_argument(
        "--input", nargs="+", action="extend", default=[], metavar="[BLOB=]FILE", help="a picture, .npy or .npz"
    )
    group.add_argument("--seed", type=natural, default=0, metavar="N", help="default: 0")
    group = parser.add_argument_group("pictures", "Pixels from 0 to 255 become (pixel - mean) * scale.")
    group.add_argument("--mean", metavar="M[,M,M]|FILE", help="in the blob's channel order, or a .binaryproto or .npy")
    group.add_argument("--scale", type=_scale, metavar="S[,S,S]", help="such as 0.017 or 1/255")
    group.add_argument("--channel-order", type=str.upper, choices=["BGR", "RGB"], help="default: BGR, as in Caffe")
    group.add_argument("--keep-size", action="store_true", help="reshape the net to the picture, not the reverse")


def add_device_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("device")
    group.add_argument("--device", metavar="D", help="an index from `ocl4dnn devices`, gpu, cpu, or part of a name")
    group.add_argument("--precision", choices=PRECISIONS, default="fp32", help="default: fp32")
    group.add_argument("--cpu-threads", type=_cpu_threads, metavar="N", help="the most cores that a CPU device uses")


def add_code_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("layers of your own")
    group.add_argument(
        "--plugin", action="append", default=[], metavar="FILE|MODULE", help="load layer types from this Python code"
    )
    group.add_argument("--python-layers", action="store_true", help="import the modules that Python layers name")


def add_json_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object, for scripts")


def add_run_options(parser: argparse.ArgumentParser, *, caffe_flags: bool = False) -> None:
    """All that `loading.load` reads, and --json."""
    parser.add_argument("net", metavar="NET", nargs="?" if caffe_flags else None, help="a prototxt")
    add_net_options(parser, caffe_flags=caffe_flags)
    add_input_options(parser)
    add_device_options(parser)
    add_code_options(parser)
    add_json_option(parser)


def numbers(text: str) -> NDArray[np.float32] | None:
    """Finite numbers or fractions with commas or spaces between them, or None if the text is something else."""
    try:
        parts = [part.partition("/") for part in re.split(r"\s*,\s*|\s+", text.strip("()[] "))]
        values = [float(above) / float(below if slash else 1) for above, slash, below in parts]
    except (ValueError, ZeroDivisionError):
        return None
    return np.array(values, np.float32) if all(abs(value) <= _LARGEST for value in values) else None


def output_file(path: str) -> str:
    """Refuses before the work what could not be written after it."""
    if not path or os.path.isdir(path):
        raise Error(f"{path or 'an empty name'}: cannot be written: a file's name is needed, not a folder's")
    if not os.path.isdir(os.path.dirname(path) or os.curdir):
        raise Error(f"{path}: cannot be written: there is no folder {os.path.dirname(path)}")
    return path


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 1 or more")
    return int(text)


def not_negative(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of 0 or more")


def _cpu_threads(text: str) -> int:
    """It takes effect at once, since any command may start the runtimes."""
    limit_threads(count := positive(text))
    return count


def _scale(text: str) -> NDArray[np.float32]:
    values = numbers(text)
    if values is None or not values.all():
        raise argparse.ArgumentTypeError(f"{text!r} is not a factor such as 0.017 or 1/255")
    return values


def _phase(text: str) -> int:
    if text.upper() not in ("TEST", "TRAIN"):
        raise argparse.ArgumentTypeError(f"{text!r} is neither TEST nor TRAIN")
    return TEST if text.upper() == "TEST" else TRAIN


def _names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def _named_shape(text: str) -> tuple[str, Shape]:
    name, _, sizes = text.rpartition("=")
    if not re.fullmatch(r"\d+([x×,]\d+)*", sizes):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shape such as 8x3x224x224")
    return name, tuple(map(int, re.findall(r"\d+", sizes)))
