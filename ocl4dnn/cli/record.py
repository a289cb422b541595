"""Store a net's inputs and every layer's tops as a case, which `ocl4dnn check` compares later runs with."""

import argparse
from pathlib import Path

from ocl4dnn.cli import printing
from ocl4dnn.cli.loading import load
from ocl4dnn.cli.options import add_run_options, positive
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
    group.add_argument(
        "--blob", action="append", default=[], metavar="NAME", help="store only these and the outputs; * is any text"
    )
    group.add_argument("--sample", type=positive, metavar="N", help="store at most N evenly spaced values of each blob")


def main(args: argparse.Namespace) -> int:
    require_free(args.out, force=args.force)
    loaded = load(args)
    sources = [Path(item.file).name for item in loaded.inputs.values() if item.file]
    about = Description(
        about=f"{Path(args.net).name} on {', '.join(dict.fromkeys(sources)) or 'seeded inputs'}.",
        net=args.net,
        weights=loaded.weights,
        phase=args.phase,
        level=args.level,
        stages=args.stage,
        blobs=args.blob,
    )
    start = starting_values(loaded.net, {})
    count, warnings = record(loaded.net, start, about, args.out, link=args.link, most=args.sample)
    for warning in warnings:
        printing.warn(warning)
    size = sum(file.stat().st_size for file in args.out.iterdir() if file.is_file())
    if args.json:
        stored = {"case": str(args.out), "tops": count, "bytes": size}
        printing.print_json({**loaded.as_json(), **stored, "warnings": warnings})
    else:
        saved = f"{args.out}, {printing.counted(count, 'top')} in {format_bytes(size)}"
        printing.facts([*loaded.facts(), ("Saved", saved)])
    return 0
