"""Run a Python program, unchanged, in which `import caffe` and the Caffe importer of cv2.dnn are this library."""

import argparse
import os
import subprocess
import sys

from ocl4dnn.errors import Error
from ocl4dnn.model.wording import escaped
from ocl4dnn.standin.installing import pass_on


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--python-layers] (SCRIPT | -m MODULE | -c CODE) [ARGUMENT ...]"
    parser.set_defaults(json=False)
    parser.add_argument("--python-layers", action="store_true", help="let nets import their Python layers' modules")
    parser.add_argument("-m", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    parser.add_argument("-c", nargs=argparse.REMAINDER, help="run the code, as python -c does")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a Python file, and its own arguments")


def main(args: argparse.Namespace) -> int:
    words = ["-m", *args.m] if args.m else ["-c", *args.c] if args.c else []
    if not words and not args.script:
        raise Error("exec needs a script, or -m and a module; see `ocl4dnn exec --help`")
    if not words and not os.path.exists(args.script[0]):
        advice = "; leave out the name of the interpreter" if args.script[0].startswith("python") else ""
        raise Error(f"{escaped(args.script[0])}: no such file{advice}")
    pass_on("caffe", "cv2", python_layers=args.python_layers)
    # A fresh interpreter gives the program the `__main__`, paths, tracebacks and signals that `python` would.
    command = [sys.executable, *words, *args.script]
    if os.name == "nt":  # Windows cannot replace a process.
        return subprocess.call(command)
    os.execv(sys.executable, command)
