"""The `ocl4dnn` command. Each subcommand is a module with `add_arguments(parser)` and `main(args)`."""

import argparse
import contextlib
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from ocl4dnn import __version__
from ocl4dnn.cli import printing
from ocl4dnn.errors import Error, for_command
from ocl4dnn.model.wording import escaped

COMMANDS = {
    "run": "run a net and show its outputs",
    "exec": "run a pycaffe or cv2.dnn program, unchanged, on this library",
    "time": "time each layer on the device",
    "check": "find the first layer that differs from a recording, another device, fp32 or an ONNX file",
    "record": "store every layer's tops as a case for `check`",
    "export": "write a net as an ONNX file",
    "info": "show layers, shapes, parameters, FLOPs and memory, without a device",
    "tune": "find and keep the fastest kernels for a net on this device",
    "devices": "list the OpenCL devices",
    "doctor": "check every family of kernels on a device, for a bug report",
}

FAILED = 1
"""The command did its work, and the answer is no."""
REFUSED = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        if message.endswith("required: NET") and "--input" in self.format_usage():
            message += " (put it before --input, which takes several files)"
        if re.match("unrecognized arguments: [^-]", message) and "--input" in self.format_usage():
            message += " (pictures follow --input, a caffemodel follows --weights, and commas join numbers)"
        raise Error(f"{message}; see `{self.prog} --help`")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    if sys.stdout is None:  # closed, as some services leave it
        sys.stdout = io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names in a model need not fit the terminal's encoding
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return code
    except Error as error:
        complain(error)
    except MemoryError as error:
        complain(f"the host is out of memory: {error}")
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        _settle_output()
        return _BROKEN_PIPE
    except OSError as error:
        _settle_output()
        complain(": ".join(str(part) for part in (error.filename, error.strerror or error) if part))
    return REFUSED


def _settle_output() -> None:
    """Python flushes once more as it exits, and would report a second failure."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def complain(error: Error | str) -> None:
    text = error if isinstance(error, str) else for_command(error)
    print("ocl4dnn: error:", escaped(" ".join(text.splitlines())), file=sys.stderr)


def _dispatch(argv: list[str]) -> int:
    if argv and argv[0] in COMMANDS:
        command = importlib.import_module(f"ocl4dnn.cli.{argv[0]}")
        parser = _Parser(prog=f"ocl4dnn {argv[0]}", description=command.__doc__, allow_abbrev=False)
        command.add_arguments(parser)
        args = parser.parse_args(argv[1:])
        with printing.only_json() if args.json else contextlib.nullcontext():
            return int(command.main(args))
    parser = _Parser(prog="ocl4dnn", description="Run Caffe networks on any OpenCL device.")
    parser.add_argument("--version", action="version", version=f"ocl4dnn {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(argv)
    parser.print_help()
    return REFUSED
