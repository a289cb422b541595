"""Time a forward pass, and each layer's kernels on the device. The flags of `caffe time` work too."""

import argparse
import json
import statistics
import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

from ocl4dnn.cli import printing
from ocl4dnn.cli.loading import Loaded, load
from ocl4dnn.cli.options import add_run_options, output_file, positive
from ocl4dnn.engine.stream import Timing
from ocl4dnn.errors import Error
from ocl4dnn.files.atomic import atomic_write
from ocl4dnn.inspection.profile import LayerTime, bytes_moved, layer_times, positions
from ocl4dnn.net import Net, executor_of
from ocl4dnn.plan.views import is_copy


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_options(parser, caffe_flags=True)
    group = parser.add_argument_group("timing")
    group.add_argument("--iterations", "-iterations", type=positive, default=50, metavar="N", help="default: 50")
    group.add_argument(
        "--trace", type=output_file, metavar="FILE.json", help="write one pass's kernels for ui.perfetto.dev"
    )
    group.add_argument("--model", "-model", metavar="NET", help="the same as NET")
    group.add_argument("--gpu", "-gpu", metavar="N", help="the same as --device gpu:N")


def main(args: argparse.Namespace) -> int:
    _take_caffe_flags(args)
    loaded = load(args)
    executor_of(loaded.net).stream.is_eager = True
    loaded.net.forward()  # builds the kernels and packs the weights
    seconds, passes = _measure(loaded, args.iterations)
    rows = layer_times(loaded.net, passes)
    device = sum(row.seconds for row in rows)
    if args.trace:
        typical = sorted(passes, key=lambda timings: sum(timing.seconds for timing in timings))[len(passes) // 2]
        with atomic_write(args.trace) as file:
            file.write(json.dumps({"traceEvents": list(_events(loaded.net, typical))}).encode())
    if args.json:
        times = {
            "forward_ms": statistics.median(seconds) * 1e3,
            "best_ms": min(seconds) * 1e3,
            "device_ms": device * 1e3,
        }
        layers = [row.as_json() for row in rows]
        printing.print_json({**loaded.as_json(), "iterations": args.iterations, **times, "layers": layers})
        return 0
    printing.facts(loaded.facts())
    print()
    printing.table(["Layer", "Type", "Kernel", ">ms", ">GFLOP/s", ">GB/s"], _layer_cells(rows))
    print()
    printing.table(["Type", ">ms", ">Share", ""], _type_cells(rows, device))
    print()
    printing.facts(_totals(rows, seconds) + [("Saved", args.trace)] * bool(args.trace))
    return 0


def _take_caffe_flags(args: argparse.Namespace) -> None:
    if (args.net is None) == (args.model is None):
        raise Error("name one prototxt, as NET or with -model; see `ocl4dnn time --help`")
    if args.gpu and args.device:
        raise Error("give -gpu or --device, not both")
    args.net = args.net or args.model
    args.weights = args.weights or None  # scripts pass -weights "" for none
    if args.gpu:  # of several, `caffe time` uses the first
        args.device = "gpu" if args.gpu == "all" else f"gpu:{args.gpu.split(',')[0]}"


def _measure(loaded: Loaded, iterations: int) -> tuple[list[float], list[list[Timing]]]:
    """Whole passes are timed apart from profiled ones, since profiling slows the launches."""
    seconds, passes = [], []
    for _ in range(iterations):
        loaded.feed()
        start = time.perf_counter()
        loaded.net.forward()
        seconds.append(time.perf_counter() - start)
        loaded.feed()
        passes.append(executor_of(loaded.net).profile())
    return seconds, passes


def _layer_cells(rows: list[LayerTime]) -> Iterator[list[printing.Cell]]:
    for row in rows:
        layer = row.node.layer
        if row.has_kernels or layer.ends_on_host:
            rates = [_rate(amount, row.seconds) for amount in (row.flops, row.nbytes)]
            yield [layer.name, layer.type, row.how, printing.milliseconds(row.seconds), *rates]
        for other in row.fused:
            yield [printing.dim(f"+ {other.name}"), printing.dim(other.type), printing.dim("fused"), "", "", ""]


def _type_cells(rows: list[LayerTime], total: float) -> Iterator[list[printing.Cell]]:
    by_type: Counter[str] = Counter()
    for row in rows:
        by_type[row.node.layer.type] += round(row.seconds * 1e9)
    for name, nanoseconds in (+by_type).most_common():
        share = nanoseconds * 1e-9 / total
        yield [name, printing.milliseconds(nanoseconds * 1e-9), f"{share:.1%}", printing.bar(share, 30)]


def _totals(rows: list[LayerTime], seconds: list[float]) -> list[tuple[str, str]]:
    device, flops = sum(row.seconds for row in rows), sum(row.flops for row in rows)
    rate = f", {_rate(flops, device)} GFLOP/s" if flops and device else ""
    median, best = printing.milliseconds(statistics.median(seconds)), printing.milliseconds(min(seconds))
    return [
        ("Kernels", f"{printing.milliseconds(device)} ms on the device{rate}"),
        ("Forward", f"{median} ms from host to host (median of {len(seconds)}; best {best})"),
    ]


def _rate(amount: int, seconds: float) -> str:
    return f"{amount / seconds / 1e9:,.1f}" if amount and seconds else ""


def _events(net: Net, timings: list[Timing]) -> Iterator[dict[str, Any]]:
    """Chrome's trace format. Time that the host spends between two runs of kernels is left out."""
    yield {"ph": "M", "pid": 1, "name": "process_name", "args": {"name": net.device}}
    origin = end = 0.0
    for bound, start, seconds in timings:
        origin = origin if start else end
        begin = max(origin + start, end)
        end = begin + seconds
        layers = [net.layers[position] for position in positions(bound.op, default=len(net.layers) - 1)]
        details = {
            "kernel": "copy" if is_copy(bound.op) else bound.candidate,
            "layers": [layer.name for layer in layers],
            "flops": bound.op.flops,
            "bytes": bytes_moved(bound.op),
        }
        span = {"ph": "X", "pid": 1, "tid": 1, "ts": begin * 1e6, "dur": seconds * 1e6}
        yield {"name": layers[0].name, "cat": layers[0].type, **span, "args": details}
