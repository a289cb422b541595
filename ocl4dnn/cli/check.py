"""Compare a net, layer by layer, with recorded cases, a live run on another device or in fp32, or an ONNX file."""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from ocl4dnn.cli import FAILED, REFUSED, complain, printing
from ocl4dnn.cli.loading import load, load_plugins, open_net
from ocl4dnn.cli.options import (
    add_code_options,
    add_device_options,
    add_input_options,
    add_json_option,
    add_net_options,
    not_negative,
    output_file,
)
from ocl4dnn.errors import Error, for_command
from ocl4dnn.executor.wiring import Value
from ocl4dnn.files.archives import Array
from ocl4dnn.net import Net, executor_of
from ocl4dnn.regression import recording
from ocl4dnn.regression.case import DESCRIPTION, Case, find_cases
from ocl4dnn.regression.checking import check, for_precision
from ocl4dnn.regression.description import Description
from ocl4dnn.regression.outcome import LayerOutcome, Outcome
from ocl4dnn.regression.stepping import starting_values, walk
from ocl4dnn.regression.verdict import check_case, run_of, sides
from ocl4dnn.runtime.discovery import open_device

_SETTLED_BY_CASE = ("input", "shape", "seed", "mean", "scale", "channel_order", "keep_size", "phase", "level", "stage")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="DIR|NET", help="cases, folders of cases, or a prototxt to run twice"
    )
    group = parser.add_argument_group("comparison")
    group.add_argument("--isolate", action="store_true", help="feed each layer the expected bottoms")
    group.add_argument(
        "--against", metavar="D|FILE.onnx", help="expect what this device gives in fp32, or this file in ONNX Runtime"
    )
    group.add_argument("--tolerance", type=not_negative, metavar="T", help="in place of the case's general one")
    group.add_argument("--update", action="store_true", help="record again the cases that do not pass")
    group.add_argument(
        "--report", type=output_file, metavar="FILE.html", help="write a page with plots and difference maps"
    )
    group.add_argument("--verbose", action="store_true", help="of several cases, show the layers that pass too")
    add_net_options(parser)
    add_input_options(parser)
    add_device_options(parser)
    add_code_options(parser)
    add_json_option(parser)


def main(args: argparse.Namespace) -> int:
    targets = [found for path in args.paths for found in ([path] if _is_net(path) else find_cases(path))]
    _require_consistent(args, targets)
    load_plugins(args)
    for device in {args.device, args.device if _is_onnx(args) else args.against or args.device}:
        open_device(device)  # so that a wrong one is one mistake, and not one for each case
    outcomes: list[Outcome] = []
    errors: dict[str, str] = {}
    updated: dict[str, list[str]] = {}  # each folder with its warnings
    for target in targets:
        try:
            if outcome := _check_and_update(target, args, updated):
                if not args.json:
                    _show(outcome, brief=len(targets) > 1 and not args.verbose, several=len(targets) > 1)
                outcomes.append(outcome if args.report else outcome.without_arrays())
        except Error as error:
            complain(error)
            errors[str(target)] = for_command(error)
    failed = [outcome for outcome in outcomes if outcome.failures]
    if args.report:
        from ocl4dnn.regression.report import write_report

        write_report(args.report, outcomes, errors)
    if args.json:
        cases = [outcome.as_json() for outcome in outcomes]
        changed = {"updated": list(updated), "warnings": [text for texts in updated.values() for text in texts]}
        printing.print_json({"passed": not failed and not errors, "cases": cases, "errors": errors, **changed})
    else:
        printing.facts(("Updated", folder) for folder in updated)
        if len(targets) > 1:
            unchecked = f", {len(errors)} could not be checked" if errors else ""
            printing.line(printing.bold(f"{len(outcomes) - len(failed)} passed, {len(failed)} failed{unchecked}"))
    return REFUSED if errors else FAILED if failed and not args.update else 0


def _is_net(path: Path) -> bool:
    return path.name != DESCRIPTION and (path.is_file() or (path.suffix == ".prototxt" and not path.is_dir()))


def _is_onnx(args: argparse.Namespace) -> bool:
    return str(args.against).lower().endswith(".onnx")


def _against_onnx(
    title: str,
    subject: list[tuple[str, str]],
    net: Net,
    start: Mapping[Value, Array],
    rules: Description,
    args: argparse.Namespace,
) -> Outcome:
    from ocl4dnn.export.running import onnx_values

    expected = onnx_values(args.against, executor_of(net).graph, start)
    layers = check(net, start, expected, rules, isolate=args.isolate)
    for layer in layers:
        layer.excuse = layer.excuse.replace("not recorded", "not in the file")
    return Outcome(title, [*subject, *sides(f"{args.against} in ONNX Runtime", net, args.isolate)], layers)


def _require_consistent(args: argparse.Namespace, targets: list[Path]) -> None:
    net = next(filter(_is_net, targets), None)
    if net and args.against is None and args.precision == "fp32":
        raise Error(f"{net}: a net needs --against or --precision to compare with; a recorded case is a folder")
    if args.update and (net or args.against or args.isolate or args.weights or args.precision != "fp32"):
        raise Error("--update records a case as it stands, in fp32: no NET, --against, --isolate or --weights")
    parser = argparse.ArgumentParser()
    add_arguments(parser)
    for name in _SETTLED_BY_CASE:
        if repr(getattr(args, name)) != repr(parser.get_default(name)) and not all(map(_is_net, targets)):
            raise Error(f"--{name.replace('_', '-')} applies to a prototxt; a case has its own inputs and state")


def _check_and_update(target: Path, args: argparse.Namespace, updated: dict[str, list[str]]) -> Outcome | None:
    if _is_net(target):
        return _check_net(target, args)
    case = Case.read(target)
    net, start = case.open(args.weights, device=args.device, precision=args.precision, python_layers=args.python_layers)
    if args.against is not None:
        rules = for_precision(replace(case.description, sample={}), args.precision, args.tolerance)
        subject = [("Case", str(target))] + [("Weights", args.weights)] * bool(args.weights)
        if _is_onnx(args):
            return _against_onnx(str(target), subject, net, start, rules, args)
        reference, _ = case.open(args.weights, device=args.against, python_layers=args.python_layers)
        layers = check(net, start, dict(walk(reference, start)), rules, isolate=args.isolate)
        return Outcome(str(target), [*subject, *sides(run_of(reference), net, args.isolate)], layers)
    try:
        expected = case.expected(executor_of(net).graph)
    except Error:
        if not args.update:
            raise
        outcome = None  # the net has changed, or the values are lost
    else:
        options = {"isolate": args.isolate, "tolerance": args.tolerance, "weights": args.weights}
        outcome = check_case(case, net, start, expected, **options)
    if args.update and (outcome is None or outcome.failures):
        updated[str(target)] = recording.update(case, net, start)
        for warning in updated[str(target)]:
            printing.warn(warning)
    return outcome


def _check_net(path: Path, args: argparse.Namespace) -> Outcome:
    given = {**vars(args), "net": str(path)}
    loaded = load(argparse.Namespace(**given))
    rules, inputs = (
        for_precision(Description(), args.precision, args.tolerance),
        {name: item.values for name, item in loaded.inputs.items()},
    )
    if _is_onnx(args):
        return _against_onnx(
            str(path), loaded.facts()[:-1], loaded.net, starting_values(loaded.net, inputs), rules, args
        )
    reference, _ = open_net(argparse.Namespace(**given | {"device": args.against or args.device, "precision": "fp32"}))
    start = starting_values(reference, inputs)
    layers = check(loaded.net, start, dict(walk(reference, start)), rules, isolate=args.isolate)
    return Outcome(str(path), [*loaded.facts()[:-1], *sides(run_of(reference), loaded.net, args.isolate)], layers)


def _show(outcome: Outcome, *, brief: bool, several: bool) -> None:
    failures = outcome.failures
    if brief and not failures:
        printing.line(printing.Styled("ok", "green"), f"  {outcome.title}")
        return
    printing.facts(outcome.facts)
    print()
    layers = failures if brief else outcome.layers
    fused = [">Fused"] if any(layer.worst(fused=True) for layer in layers) else []
    printing.table(["Layer", "Type", ">Error", *fused, ">Tolerance", "Verdict"], [_row(x, bool(fused)) for x in layers])
    print()
    printing.line(outcome.summary, ", and in the first of them:" if failures else "")
    if failures:
        for text in outcome.explanation():
            printing.line(f"  {text}")
        printing.line(printing.Styled(f"first divergence: {failures[0].name}", "bold red"))
    else:
        printing.line(printing.Styled("no divergence", "bold green"))
    if several:
        print()


def _row(layer: LayerOutcome, with_fused: bool) -> list[printing.Cell]:
    error, fused, tolerance = layer.figures()
    verdict = printing.Styled(layer.verdict, "bold red" if layer.failed else "green" if layer.comparisons else "dim")
    return [layer.name, layer.type, error, *[fused] * with_fused, tolerance, verdict]
