"""Whole nets on the CPU at batch 1, in fp32, against OpenCV 4, OpenVINO and ONNX Runtime.

python -m benchmarks.cpu_nets [NET ...] [--plot FILE]
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import ocl4dnn
from benchmarks.cases import SHARED_CASES, Case, find_case, load_case, relative_error
from benchmarks.cpu_contestants import CONTESTANTS, NEED_ONNX, Files, Inputs, serve
from ocl4dnn.export.model import to_onnx
from ocl4dnn.net import executor_of
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.ops.convolution.joined import parts_of
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.rates import peak_rates

HEADLINE = ("resnet50", "googlenet", "squeezenet_1_1", "mobilenet_v1")
PYRAMID = "mtcnn_pyramid"
TOLERANCE = 1e-3
_SETTLE_SECONDS = 0.05  # a thread pool spins for a while after its work

Times = dict[str, float]


def pyramid_feeds() -> list[Inputs]:
    """Twelve scales of a 640 x 480 picture, as MTCNN takes them to find faces from 10 pixels up."""
    random = np.random.default_rng(0)
    sizes = [(int(576 * 0.709**level) + 1, int(768 * 0.709**level) + 1) for level in range(12)]
    return [{"data": random.uniform(-1, 1, (1, 3, *size)).astype(np.float32)} for size in sizes]


def prepare(case: Case, feeds: list[Inputs], folder: Path) -> tuple[Files, list[Any], int]:
    """The files for the contestants, the outputs that they must give, and the operations of a pass over the feeds."""
    net = case.net
    ops = [timing.bound.op for inputs in feeds for timing in executor_of(net).profile(inputs)]
    flops = sum(part.flops for op in ops for part in parts_of(op) if isinstance(part, Convolution))
    outputs = net.outputs or list(net.layers[-1].message.bottom)  # a net may end in Silence
    expected = [array.copy() for array in net.forward(outputs, **feeds[-1]).values()]
    writers = {top: layer.name for layer in net.layers for top in layer.message.top}
    layers = [writers[name] for name in outputs]
    files = Files(case.prototxt, folder / "net.caffemodel", folder / "net.onnx", outputs, layers)
    case.save_weights(files.weights)
    shapes = {name: array.shape for name, array in feeds[-1].items()}
    try:  # the peers are quickest when they know the shapes
        onnx.save(to_onnx(executor_of(net).graph, shapes, outputs, fixed=len(feeds) == 1), files.onnx)
    except ocl4dnn.Error as error:
        print(f"  there is no ONNX file: {error}")
    return files, expected, flops


def difference(got: Any, want: Any) -> float:
    if want.ndim == 4 and want.shape[-1] == 7:  # detections: near ties change places, so compare the best scores
        got, want = (np.sort(rows.reshape(-1, 7)[:, 2])[::-1][: min(want.shape[2], 20)] for rows in (got, want))
    return relative_error(got, want)


def race(files: Files, feeds: list[Inputs], expected: list[Any], options: argparse.Namespace) -> Times:
    """Each contestant's median time over alternating rounds. One that fails or disagrees is reported and left out."""
    context = multiprocessing.get_context("spawn")
    pipes, processes = {}, []
    for name in options.contestants:
        if name in NEED_ONNX and not files.onnx.exists():
            continue
        pipe, far_end = context.Pipe()
        processes.append(context.Process(target=serve, args=(name, files, feeds, far_end), daemon=True))
        processes[-1].start()
        outputs = pipe.recv()
        error = np.inf if isinstance(outputs, str) else max(map(difference, outputs, expected))
        if error <= TOLERANCE:
            pipes[name] = pipe
        else:
            cause = " ".join(outputs.split())[:100] if isinstance(outputs, str) else f"it differs by {error:.1g}"
            print(f"  {name} is left out: {cause}")
            processes[-1].kill()
    times: dict[str, list[float]] = {name: [] for name in pipes}
    for _ in range(options.rounds):
        for name, pipe in pipes.items():
            time.sleep(_SETTLE_SECONDS)
            pipe.send(options.seconds)
            times[name] += pipe.recv()
    for process in processes:
        process.kill()
        process.join()
    return {name: statistics.median(values) for name, values in times.items()}


def speedups(times: Times, ours: str = "ocl4dnn") -> tuple[float, float]:
    """Over OpenCV, and over the faster of OpenVINO and ONNX Runtime. NaN where they did not run."""
    best = min((times[name] for name in NEED_ONNX if name in times), default=np.nan)
    return times.get("OpenCV", np.nan) / times.get(ours, np.nan), best / times.get(ours, np.nan)


def row(cells: Sequence[Any]) -> str:
    texts = [cell if isinstance(cell, str) else "–" if np.isnan(cell) else f"{cell:.3g}" for cell in cells]
    return f"| {' | '.join(texts)} |"


def plot(results: dict[str, Times], path: Path) -> None:
    import matplotlib

    matplotlib.use("Agg")
    from matplotlib import pyplot

    nets = [net for net, times in results.items() if "OpenCV" in times]
    figure, axes = pyplot.subplots(figsize=(7.5, 1.2 + 0.22 * len(nets)), layout="constrained")
    for name, marker in zip(("ocl4dnn", "PoCL", "OpenVINO", "ORT"), "oD^x", strict=True):
        ratios = [speedups(results[net], name)[0] for net in nets]
        axes.plot(ratios, nets, marker, label={"PoCL": "ocl4dnn on PoCL"}.get(name, name), alpha=0.85)
    axes.axvline(1, color="grey")
    axes.set(xscale="log", xlabel="Speed relative to OpenCV 4")
    axes.set_xticks([0.5, 1, 2, 4, 8], ["0.5x", "1x", "2x", "4x", "8x"])
    axes.set_xticks([], minor=True)
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=4)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", help=f"names of cases, or {PYRAMID}; all by default")
    parser.add_argument("--cases", type=Path, default=SHARED_CASES)
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=list(CONTESTANTS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.15, help="of each contestant in each round")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    everything = [path.name for kind in ("classics", "trained") for path in sorted((options.cases / kind).iterdir())]

    print("Times in ms; GFLOP/s as if every convolution were direct.\n")
    header = ["Net", *options.contestants, "GFLOP/s", "x OpenCV", "x OpenVINO or ORT"]
    print(row(header), row(["---"] * len(header)), sep="\n")
    results, peaks = {}, []
    for name in options.nets or dict.fromkeys([*HEADLINE, *everything, PYRAMID]):
        case = load_case(find_case("mtcnn_det1" if name == PYRAMID else name, options.cases), device="cpu")
        feeds = pyramid_feeds() if name == PYRAMID else [{key: array[:1] for key, array in case.inputs.items()}]
        with tempfile.TemporaryDirectory() as folder:
            files, expected, flops = prepare(case, feeds, Path(folder))
            del case
            results[name] = times = race(files, feeds, expected, options)
        milliseconds = [times.get(contestant, np.nan) * 1e3 for contestant in options.contestants]
        print(row([name, *milliseconds, f"{flops / times['ocl4dnn'] / 1e9:.0f}", *speedups(times)]), flush=True)
        peaks.append(peak_rates(open_device("cpu"))[1])  # a single reading may find a core taken
    print(f"\nFMA peak: {max(peaks) / 1e9:.0f} GFLOP/s")
    complete = results.keys() >= set(HEADLINE)
    for ours in [name for name in ("ocl4dnn", "Unchained", "PoCL") if complete and name in options.contestants]:
        means = np.exp(np.log([speedups(results[name], ours) for name in HEADLINE]).mean(axis=0))
        print(f"\n{ours}, geometric mean of {', '.join(HEADLINE)}: {means[0]:.2f}x OpenCV, {means[1]:.2f}x the faster")
    if options.plot:
        plot(results, options.plot)


if __name__ == "__main__":
    main()
