"""Time every kernel that could run each layer of a net, and keep the fastest for this device and these shapes."""

import argparse
from typing import Any

from rich.console import Console
from rich.progress import track

from ocl4dnn.cli import printing
from ocl4dnn.cli.loading import load
from ocl4dnn.cli.options import add_run_options, positive
from ocl4dnn.inspection.profile import positions
from ocl4dnn.net import Net, executor_of
from ocl4dnn.ops.base import Op
from ocl4dnn.ops.tensor import format_shape
from ocl4dnn.tuning.tuner import Verdict, tunable, tune


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser)
    parser.add_argument_group("tuning").add_argument(
        "--race-ms", type=positive, default=100, metavar="N", help="how long an op's best kernels race (default: 100)"
    )


def main(args: argparse.Namespace) -> int:
    loaded = load(args)
    net, device = loaded.net, executor_of(loaded.net).stream.device
    device.tuning.require_writable()
    net.forward()
    groups = tunable((bound.op for bound in executor_of(net).last_ops()), device)
    known, console = executor_of(net).last_sources(), Console(stderr=True)
    steps = track(
        groups, "Tuning", auto_refresh=False, console=console, transient=True, disable=not console.is_terminal
    )
    rows = [(ops, tune(ops[0], device, known, args.race_ms / 1e3)) for ops in steps]
    default = sum(len(ops) * verdict.seconds[verdict.default] for ops, verdict in rows)
    tuned = sum(len(ops) * verdict.seconds[verdict.winner] for ops, verdict in rows)
    if args.json:
        totals = {"default_ms": default * 1e3, "tuned_ms": tuned * 1e3, "store": str(device.tuning.folder)}
        printing.print_json({**loaded.as_json(), **totals, "ops": [_as_json(net, *row) for row in rows]})
    else:
        printing.facts(fact for fact in loaded.facts() if fact[0] != "Weights")  # which play no part
        _print_rows(net, rows)
        changed = sum(verdict.winner != verdict.default for _, verdict in rows)
        times = f"{printing.milliseconds(default)} ms by default, {printing.milliseconds(tuned)} ms tuned"
        summary = f"{changed} of {printing.counted(len(rows), 'op')} changed: {times}"
        printing.facts([("Result", summary), ("Saved", str(device.tuning.folder))])
    return 0


def _layer_names(net: Net, ops: list[Op]) -> list[str]:
    return list(dict.fromkeys(net.layers[positions(op, default=len(net.layers) - 1)[0]].name for op in ops))


def _as_json(net: Net, ops: list[Op], verdict: Verdict) -> dict[str, Any]:
    return {
        "layers": _layer_names(net, ops),
        "op": ops[0].signature(),
        "default": verdict.default,
        "chosen": verdict.winner,
        "ms": {name: seconds * 1e3 for name, seconds in verdict.seconds.items()},
        "rejected": verdict.rejected,
    }


def _print_rows(net: Net, rows: list[tuple[list[Op], Verdict]]) -> None:
    cells: list[list[printing.Cell]] = []
    remarks = []
    for ops, verdict in rows:
        first, *others = _layer_names(net, ops)
        default, tuned = (printing.milliseconds(verdict.seconds[name]) for name in (verdict.default, verdict.winner))
        change: list[printing.Cell] = (
            [printing.dim("kept"), ""] if verdict.winner == verdict.default else [printing.bold(verdict.winner), tuned]
        )
        name = f"{first} and {len(others)} more" if others else first
        cells.append([name, format_shape(ops[0].outputs[0].shape), verdict.default, default, *change])
        remarks += [f"{first}: {candidate} is left out: {cause}" for candidate, cause in verdict.rejected.items()]
    print()
    printing.table(["Layer", "Output", "Default", ">ms", "Chosen", ">ms"], cells)
    print()
    for remark in remarks:
        printing.line(remark)
