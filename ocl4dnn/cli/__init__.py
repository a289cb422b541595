"""The `ocl4dnn` command. Each subcommand is a module with `add_arguments(parser)` and `main(args)`."""

import argparse
import importlib
import io
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

from ocl4dnn.errors import Error
from ocl4dnn.model.wording import escaped

COMMANDS = {
    "run": "run a net and show its outputs",
    "time": "time each layer on the device",
    "check": "find the first layer that differs from a recording, another device or fp32",
    "record": "store every layer's tops as a case for `check`",
    "info": "show layers, shapes, parameters, FLOPs and memory, without a device",
    "tune": "find and keep the fastest kernels for a net on this device",
    "devices": "list the OpenCL devices",
}

FAILED = 1
"""The command did its work, and the answer is no."""
REFUSED = 2
_INTERRUPTED = 130
_BROKEN_PIPE = 141


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Error(f"{message}; see `{self.prog} --help`")


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib import metadata

        try:
            print("ocl4dnn", metadata.version("ocl4dnn"))
        except metadata.PackageNotFoundError:
            print("ocl4dnn, from a checkout that is not installed")
        parser.exit()


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names in a model need not fit the terminal's encoding
    try:
        code = _dispatch(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
        return code
    except Error as error:
        complain(error)
        return REFUSED
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more as it exits
        return _BROKEN_PIPE


def complain(error: Error | str) -> None:
    print("ocl4dnn: error:", escaped(for_commands(" ".join(str(error).splitlines()))), file=sys.stderr)


def for_commands(message: str) -> str:
    """The library's advice is for programmers."""
    message = re.sub(r"; write net\.params\[.*", "", message)
    return message.replace("import the module first, or pass python_layers=True", "give --python-layers")


def _dispatch(argv: list[str]) -> int:
    if argv and argv[0] in COMMANDS:
        command = importlib.import_module(f"ocl4dnn.cli.{argv[0]}")
        parser = _Parser(prog=f"ocl4dnn {argv[0]}", description=command.__doc__, allow_abbrev=False)
        command.add_arguments(parser)
        return int(command.main(parser.parse_args(argv[1:])))
    parser = _Parser(prog="ocl4dnn", description="Run Caffe networks on any OpenCL device.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    parser.parse_args(argv)
    parser.print_help()
    return REFUSED
