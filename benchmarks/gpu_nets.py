"""Whole nets on a GPU at batch 1 and 64, against the fastest form of PyTorch and against OpenCV 4's OpenCL target.

python -m benchmarks.gpu_nets [NET ...] [--peers PyTorch OpenCV] [--save FILE.json] [--plot FILE]
python -m benchmarks.gpu_nets --load FILE.json [--plot FILE]
"""

import argparse
import itertools
import json
import math
import multiprocessing
import statistics
import threading
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from benchmarks.cases import SHARED_CASES, find_case, relative_error
from benchmarks.gpu_contestants import CONTESTANTS, HOST_TO_HOST, OURS, Result, Setting
from benchmarks.gpu_shapes import FIVE_NETS, UNFITTED

TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2}
BATCHES = (1, 64)
RIVALS = {"PyTorch": OURS, "OpenCV": HOST_TO_HOST}
"""For each peer, our contestant whose data lies where the peer's does."""

Record = dict[str, Any]
Pairs = dict[tuple[str, int], dict[str, tuple[float, float]]]
"""Our seconds and a peer's, by precision and batch and then by net."""


def _serve(contestant: str, folder: Path, precisions: Sequence[str], pipe: Connection) -> None:
    runs = list(CONTESTANTS[contestant](folder, precisions, BATCHES))
    pipe.send(len(runs))
    pipe.recv()
    for setting, run in runs:
        pipe.send((setting, run()))
    threading.Event().wait()  # leaving keeps the driver busy, while the next one is timed


def _results(options: argparse.Namespace) -> Iterator[tuple[str, Setting, Result]]:
    """All contestants prepare at once, and then take turns. Ours in fp32 comes first for each net."""
    context, precisions = multiprocessing.get_context("spawn"), ["fp32", *options.reduced]
    pipes = []
    for net, contestant in itertools.product(options.nets, (OURS, *options.peers)):
        for share in [[precision] for precision in precisions] if contestant == "PyTorch" else [precisions]:
            pipe, far_end = context.Pipe()
            arguments = contestant, find_case(net, options.cases), share, far_end
            context.Process(target=_serve, args=arguments, daemon=True).start()
            far_end.close()
            pipes.append((net, contestant, pipe))
    ready = []
    for net, contestant, pipe in pipes:
        try:
            ready.append((net, pipe, pipe.recv()))
        except EOFError:
            print(f"{contestant} is left out on {net}: it failed as shown above")
    for net, pipe, count in ready:
        pipe.send("go")
        yield from ((net, *pipe.recv()) for _ in range(count))


def measure(options: argparse.Namespace) -> list[Record]:
    records: list[Record] = []
    references: dict[tuple[str, int], Any] = {}
    for net, setting, result in _results(options):
        error = relative_error(result.output, references.setdefault((net, setting.batch), result.output))
        record = {"net": net, **setting._asdict(), "seconds": result.seconds, "error": error, "remark": result.remark}
        records.append(record)
        print(net, *setting, f"{result.seconds * 1e3:.3f} ms, error {error:.1g}", result.remark, flush=True)
        if options.save:
            options.save.write_text(json.dumps(records, indent=1), encoding="utf-8")
    return records


def pairs_with(peer: str, records: Sequence[Record]) -> Pairs:
    seconds = {(r["contestant"], r["precision"], r["batch"], r["net"]): r["seconds"] for r in records}
    pairs: Pairs = {}
    for (contestant, precision, batch, net), theirs in seconds.items():
        if contestant == peer:
            pairs.setdefault((precision, batch), {})[net] = seconds[RIVALS[peer], precision, batch, net], theirs
    return pairs


def print_table(peer: str, pairs: Pairs) -> None:
    print(f"\nMilliseconds, ours / {peer}'s, and the speed-up:\n")
    rows = [["Net", *(f"{precision}, batch {batch}" for precision, batch in pairs)], ["---"] * (len(pairs) + 1)]
    nets = list(dict.fromkeys(net for column in pairs.values() for net in column))
    groups = {
        "fitted": [net for net in nets if net not in UNFITTED],
        "unfitted": [net for net in nets if net in UNFITTED],
    }
    for title, group in {**groups, "all": nets}.items():
        for net in group if title in groups else ():
            times = (column.get(net, (math.nan, math.nan)) for column in pairs.values())
            rows.append([net, *(f"{_short(a * 1e3)} / {_short(b * 1e3)} = {_short(b / a)}x" for a, b in times)])
        ratios = [[b / a for net, (a, b) in column.items() if net in group] for column in pairs.values()]
        if all(ratios) and peer == "PyTorch":  # OpenCV's outliers would dominate a mean
            rows.append(
                [f"Geometric mean, {title}", *(f"**{_short(statistics.geometric_mean(own))}x**" for own in ratios)]
            )
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n")


def print_host_costs(records: Sequence[Record]) -> None:
    print("\nMilliseconds in fp32, from host to host / on the device:\n")
    seconds = {(r["contestant"], r["net"], r["batch"]): r["seconds"] for r in records if r["precision"] == "fp32"}
    print("| Net |", *(f"batch {batch} |" for batch in BATCHES), "\n|" + " --- |" * (len(BATCHES) + 1))
    for net in dict.fromkeys(record["net"] for record in records):
        times = ((seconds[HOST_TO_HOST, net, batch], seconds[OURS, net, batch]) for batch in BATCHES)
        print(f"| {net} |", *(f"{a * 1e3:.3g} / {b * 1e3:.3g} = {_short(a / b)} |" for a, b in times))


def _short(value: float) -> str:
    return f"{value:,.{2 if value < 10 else 1 if value < 100 else 0}f}"


def plot(pairs: Pairs, device: str, path: Path) -> None:
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    figure, panels = pyplot.subplots(1, len(BATCHES), sharex=True, sharey=True, figsize=(8, 4.6), layout="constrained")
    for (precision, batch), column in pairs.items():
        shift = (list(TOLERANCES).index(precision) - 1) * 0.27
        ratios = [theirs / ours for ours, theirs in column.values()]
        panels[BATCHES.index(batch)].barh([i + shift for i in range(len(ratios))], ratios, 0.27, label=precision)
    for panel, batch in zip(panels, BATCHES, strict=True):
        panel.axvline(1, color="black", linewidth=1)
        panel.set(title=f"Batch {batch}", xlabel="Speed relative to PyTorch at its best")
    panels[0].set_yticks(range(len(column)), list(column))
    panels[0].invert_yaxis()
    panels[0].legend(*panels[-1].get_legend_handles_labels(), loc="lower right")
    figure.suptitle(device, fontsize="medium")
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", default=FIVE_NETS + UNFITTED)
    parser.add_argument("--cases", type=Path, default=SHARED_CASES)
    parser.add_argument("--peers", nargs="*", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--reduced", nargs="*", choices=("tf32", "fp16"), default=["tf32", "fp16"], help="besides fp32")
    parser.add_argument("--save", type=Path)
    parser.add_argument("--load", type=Path, help="report saved results, and measure nothing")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()

    records = json.loads(options.load.read_text(encoding="utf-8")) if options.load else measure(options)
    print(f"\nOn {records[0]['remark']}")
    for peer in RIVALS:
        if pairs := pairs_with(peer, records):
            print_table(peer, pairs)
    print_host_costs(records)
    if options.plot:
        plot(pairs_with("PyTorch", records), records[0]["remark"], options.plot)
    wrong = [record for record in records if not record["error"] <= TOLERANCES[record["precision"]]]
    for record in wrong:
        print("{contestant} differs by {error:.1g} on {net}, {precision}, batch {batch}".format(**record))
    if wrong:
        raise SystemExit(1)


if __name__ == "__main__":
    main()
