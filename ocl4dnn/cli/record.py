"""Store a net's inputs and every layer's tops as a case, which `ocl4dnn check` compares later runs with."""

import argparse
from pathlib import Path

from ocl4dnn.cli import printing
from ocl4dnn.cli.loading import load
from ocl4dnn.cli.options import add_run_options
from ocl4dnn.errors import Error
from ocl4dnn.regression.case import WEIGHTS
from ocl4dnn.regression.checking import for_precision
from ocl4dnn.regression.description import Description
from ocl4dnn.regression.recording import record, require_free
from ocl4dnn.regression.stepping import starting_values
from ocl4dnn.runtime.memory import format_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    group = parser.add_argument_group("case")
    group.add_argument("--out", type=Path, required=True, metavar="DIR", help="the case's folder")
    group.add_argument("--force", action="store_true", help="replace the case that is there")
    group.add_argument("--link", action="store_true", help="refer to the prototxt and weights, and do not copy them")


def main(args: argparse.Namespace) -> int:
    require_free(args.out, force=args.force)
    loaded = load(args)
    own = args.out / WEIGHTS
    if not loaded.weights and own.exists() and Path(args.net).resolve().parent == args.out.resolve():
        raise Error(f"{own}: the fillers' values would replace it; to keep it, name it with --weights")
    sources = [Path(item.file).name for item in loaded.inputs.values() if item.file]
    about = Description(
        about=f"{Path(args.net).name} on {', '.join(dict.fromkeys(sources)) or 'seeded inputs'}.",
        net=args.net,
        weights=loaded.weights,
        phase=args.phase,
        level=args.level,
        stages=args.stage,
    )
    start = starting_values(loaded.net, {})
    count = record(loaded.net, start, for_precision(about, args.precision), args.out, link=args.link)
    size = sum(file.stat().st_size for file in args.out.iterdir() if file.is_file())
    if args.json:
        printing.print_json({**loaded.as_json(), "case": str(args.out), "tops": count, "bytes": size})
    else:
        saved = f"{args.out}, {printing.counted(count, 'top')} in {format_bytes(size)}"
        printing.facts([*loaded.facts(), ("Saved", saved)])
    return 0
