"""Single layers against PyTorch and torchvision, and on a CPU also OpenCV 4, OpenVINO and ONNX Runtime.

python -m benchmarks.layers [--device D] [--odd] [--backward] [--only WORD] [--plot FILE]
"""

import argparse
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyopencl.array

import ocl4dnn
from benchmarks.layer_peers import CPU_PEERS, GPU_PEERS, Contestant
from benchmarks.layer_work import BINS, ENDS, SCALE, Work, table
from benchmarks.layer_yardsticks import BARE_LAUNCH, ON_NUMPY, WAITED_LAUNCH, Yardsticks, race
from ocl4dnn.layers import ROIPool
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.runtime.launches import LaunchList
from tests.harness import assert_close

OURS, HALF, LAST, GRID, LATER = "ocl4dnn", "fp16", "NHWC", "Fixed grid", "Checked later"
IN_NET, FED = "As a net", "Net, with the copy"
_LEAST_AGREEMENT = 0.99  # some peers move a few ROI bin edges


@dataclass
class Result:
    times: dict[str, float]
    copy_seconds: float
    """For as many bytes as the inputs and outputs hold."""

    @property
    def share(self) -> float:
        return self.copy_seconds / self.times[OURS]

    def speedup(self, ours: str = OURS) -> float:
        peers = [seconds for name, seconds in self.times.items() if name in CPU_PEERS | GPU_PEERS]
        return min(peers, default=np.nan) / self.times.get(ours, np.nan)


def ours(
    work: Work, inputs: list[Any], device: Device, queue: Any, layout: str = "NCHW", check: str = "now"
) -> tuple[Contestant, int]:
    """A checked contestant, and the bytes that it must move. Its arrays lie where the peers' do."""
    order = [0, 2, 3, 1] if layout == "NHWC" else range(inputs[0].ndim)
    layer, arrays = work.layer(queue, layout, check), [np.ascontiguousarray(inputs[0].transpose(order)), *inputs[1:]]
    if device.capabilities.is_gpu:
        arrays = [pyopencl.array.to_device(queue, array) for array in arrays]
    out = layer(*arrays)
    tops = out if work.mask else [out]
    results = [(top.get() if device.capabilities.is_gpu else top).transpose(np.argsort(order)) for top in tops]
    for got, want in zip(results, work.expected_ends(*inputs), strict=True):
        assert_close(got[ENDS], want, 1e-3 if got.dtype == np.float16 else 1e-5, work.name)
    contestant = Contestant(lambda: layer(*arrays, out=out), lambda: results[0], queue.finish)
    return contestant, sum(array.nbytes for array in (*arrays, *tops))


def as_nets(work: Work, inputs: list[Any], queue: Any) -> dict[str, Contestant]:
    """A net of the one layer: with the input in its blob, as OpenCV is timed, and with a copy into the blob."""
    net, feeds = ocl4dnn.Net(work.prototxt(), device=queue), dict(zip(work.bottoms, inputs, strict=True))

    def fed() -> Any:
        return net.forward(**feeds)["y"]

    return {IN_NET: Contestant(net.forward, fed), FED: Contestant(fed, fed)}


def measure(work: Work, device: Device, yardsticks: Yardsticks, rounds: int) -> tuple[dict[str, float], int]:
    inputs, queue = work.inputs(), yardsticks.queue
    own, nbytes = ours(work, inputs, device, queue)
    contestants = {OURS: own}
    if work.dtype == "float32":
        contestants[HALF] = ours(work, [inputs[0].astype(np.float16), *inputs[1:]], device, queue)[0]
    expected, others = own.values(), {}
    if not work.rois:
        if work.is_plain:
            others[GRID] = yardsticks.fixed_grid(work, inputs[0], expected.shape)
        if len(work.shape) == 4:
            others[LAST] = ours(work, inputs, device, queue, "NHWC")[0]
    elif device.capabilities.is_gpu:
        others[LATER] = ours(work, inputs, device, queue, check="later")[0]
    if work.dtype == "float32" and not device.capabilities.is_gpu:
        others |= as_nets(work, inputs, queue)
    for name, make in (GPU_PEERS if device.capabilities.is_gpu else CPU_PEERS).items():
        try:
            others[name] = make(work, inputs)
        except Exception as error:
            print(f"  {name} is left out: {' '.join(str(error).split())[:100]}")
    tolerance = 1e-4 * np.abs(expected).max()
    for name, other in others.items():
        agreement = np.mean(np.abs(other.values().reshape(expected.shape) - expected.astype(np.float32)) <= tolerance)
        assert agreement >= (_LEAST_AGREEMENT if work.rois else 1), f"{work.name}: {name} agrees on {agreement:.2%}"
    return race(contestants | others, rounds), nbytes


def backward_rates(work: Work, device: Device, yardsticks: Yardsticks, rounds: int) -> list[float]:
    """The bytes in a second that the gradient moves when it is given the forward results that it needs.

    The first figure is for whole calls. On a GPU the second is for their kernels, launched again and again.
    """
    layer, queue = replace(work, mask=work.kind == "MAX").layer(yardsticks.queue), yardsticks.queue
    if work.kind == "ROI MAX":
        layer = ROIPool(pooled_h=BINS, pooled_w=BINS, spatial_scale=SCALE, mask=True, check="later", device=queue)
    arrays = [pyopencl.array.to_device(queue, x) if device.capabilities.is_gpu else x for x in work.inputs()]
    top = layer(*arrays)
    top_diff, *mask = top if isinstance(top, tuple) else (top.copy(),)
    out = layer.backward(top_diff, *arrays, top=top)
    if work.kind != "Softmax":  # the gradient is spread and not changed
        total, spread = (
            float((x.get() if device.capabilities.is_gpu else x).sum(dtype=float)) for x in (top_diff, out)
        )
        assert work.pad or abs(total - spread) <= 1e-3 * top_diff.size**0.5 + 1e-2 * abs(total), work.name
    call = partial(layer.backward, top_diff, *arrays, top=top, out=out)
    with mock.patch.object(LaunchList, "enqueue", autospec=True, side_effect=LaunchList.enqueue) as enqueue:
        call(), call()
    runs = [call, *([partial(enqueue.call_args.args[0].enqueue, queue, 0)] if device.capabilities.is_gpu else [])]
    moved = sum(x.nbytes for x in (top_diff, *mask, out)) + out.nbytes * (work.kind == "Softmax")
    times = race({str(at): Contestant(run, lambda: out, queue.finish) for at, run in enumerate(runs)}, rounds)
    return [moved / seconds for seconds in times.values()]


def print_row(cells: Sequence[Any]) -> None:
    texts = [cell if isinstance(cell, str) else "–" if np.isnan(cell) else f"{cell:.3g}" for cell in cells]
    print(f"| {' | '.join(texts)} |", flush=True)


def plot(results: dict[str, Result], title: str, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 1.1 + 0.26 * len(results)), layout="constrained")
    left, right = figure.subplots(ncols=2, sharey=True)
    left.bar_label(left.barh(list(results), [result.speedup() for result in results.values()]), fmt="%.1fx", padding=2)
    shares = [100 * result.share for result in results.values()]
    right.bar_label(right.barh(list(results), shares, color="tab:green"), fmt="%.0f%%", padding=2)
    for axes, label, mark in ((left, "Speed over the fastest peer", 1), (right, "Share of copy bandwidth", 100)):
        axes.axvline(mark, color="grey", zorder=0)
        axes.set(xlabel=label, xmargin=0.18)
    left.invert_yaxis()
    figure.suptitle(title)
    figure.savefig(path, dpi=85)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device")
    parser.add_argument("--odd", action="store_true", help="odd and small shapes in place of the usual ones")
    parser.add_argument("--backward", action="store_true", help="the gradients' share of copy bandwidth")
    parser.add_argument("--only", default="", help="the rows whose names hold this")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    device = open_device(options.device)
    on_gpu, yardsticks = device.capabilities.is_gpu, Yardsticks(device)

    bandwidth = yardsticks.copy_bandwidth(options.rounds)
    print(f"{device.name} copies {bandwidth / 1e9:,.0f} GB/s, read plus written. Times in ms.\n")
    works = [work for work in table(gpu=on_gpu, odd=options.odd) if options.only in work.name]
    if options.backward:
        for work in (work for work in works if work.dtype == "float32"):
            rates = backward_rates(work, device, yardsticks, options.rounds)
            print_row([work.name, *(f"{rate / bandwidth:.0%}" for rate in rates)])
        return
    columns = [OURS, *(GPU_PEERS if on_gpu else CPU_PEERS), HALF, LAST, GRID, *([LATER] if on_gpu else [IN_NET, FED])]
    print_row(["Work", "Speed-up", "Of copy", *columns])
    print_row(["---"] * (3 + len(columns)))
    results = {}
    for work in works:
        times, nbytes = measure(work, device, yardsticks, options.rounds)
        results[work.name] = result = Result(times, nbytes / bandwidth)
        milliseconds = [times.get(column, np.nan) * 1e3 for column in columns]
        print_row(
            [
                work.name,
                "–" if np.isnan(result.speedup()) else f"{result.speedup():.2f}x",
                f"{result.share:.0%}",
                *milliseconds,
            ]
        )
    for column in OURS, IN_NET, FED:
        if speedups := [ratio for result in results.values() if not np.isnan(ratio := result.speedup(column))]:
            print(f"\n{column}: geometric mean {statistics.geometric_mean(speedups):.2f}x, least {min(speedups):.2f}x")
    overheads = yardsticks.call_overheads()
    for name, seconds in overheads.items():
        unit = WAITED_LAUNCH if name == ON_NUMPY else BARE_LAUNCH
        print(f"Host time for {name}: {seconds * 1e6:.1f} µs, or {seconds / overheads[unit]:.1f} times {unit}")
    if options.plot:
        plot(results, device.name, options.plot)


if __name__ == "__main__":
    main()
