"""A forward and a backward pass at batch 1, from host arrays to host arrays, against PyTorch and Caffe.

python -m benchmarks.gradients [NET ...] [--caffe PYTHON] [--device D]
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.cases import SHARED_CASES, Case, find_case, load_case
from benchmarks.torch_graph import folded_nodes, to_torch
from ocl4dnn.net import executor_of

UNDER_CAFFE = """
import sys, time, caffe, numpy as np
net, (data, top_diff) = caffe.Net(sys.argv[1], caffe.TEST, weights=sys.argv[2]), [np.load(x) for x in sys.argv[3:5]]
net.blobs[net.inputs[0]].reshape(*data.shape)
times = []
for _ in range(6):
    start = time.time()
    net.forward(**{net.inputs[0]: data})
    gradient = net.backward(**{net.outputs[0]: top_diff})[net.inputs[0]]
    times.append(time.time() - start)
np.save(sys.argv[5], gradient)
print(np.median(times[1:]))
"""
MOST_DISTANCE = 2e-2
"""Between two gradients, relative to their norm. A near tie at a ReLU may flip, which changes a patch of them."""


def under_caffe(python: str, case: Case, data: Any, top_diff: Any) -> tuple[float, Any]:
    with tempfile.TemporaryDirectory() as name:
        files = [Path(name, file) for file in ("net.prototxt", "net.caffemodel", "x.npy", "diff.npy", "out.npy")]
        files[0].write_text(f"force_backward: true\n{case.prototxt.read_text(encoding='utf-8')}", encoding="utf-8")
        case.save_weights(files[1])
        np.save(files[2], data)
        np.save(files[3], top_diff)
        done = subprocess.run([python, "-c", UNDER_CAFFE, *files], capture_output=True, text=True, check=True)
        return float(done.stdout), np.load(files[4])


def in_torch(case: Case, data: Any, top_diff: Any, device: str, layout: Any) -> Callable[[], Any]:
    def place(array: Any) -> torch.Tensor:
        tensor = torch.as_tensor(np.array(array), dtype=torch.float32, device=device)
        return tensor.contiguous(memory_format=layout) if tensor.ndim == 4 else tensor

    forward, seed = to_torch(case.net, folded_nodes(case.net), place), place(top_diff)

    def both() -> Any:
        x = place(data).requires_grad_()
        return torch.autograd.grad(forward(x), x, seed)[0].cpu().numpy()

    return both


def race(case: Case, options: argparse.Namespace) -> dict[str, float]:
    net, ((source, data),) = case.net, case.inputs.items()
    data = data[:1]
    executor_of(net).stream.is_eager = True  # or chains would be built meanwhile
    scores = net.forward(**{source: data})[net.outputs[0]]
    top_diff = (scores == scores.max()).astype(np.float32)

    def ours() -> Any:
        net.forward(**{source: data})
        return net.backward(**{net.outputs[0]: top_diff})[source]

    def require_agreement(name: str, gradient: Any) -> None:
        if not (distance := np.linalg.norm(gradient - ours()) / np.linalg.norm(gradient)) < MOST_DISTANCE:
            raise SystemExit(f"{case.name}: {name} differs by {distance:.1g}")

    device = "cuda" if options.device == "gpu" else "cpu"
    layouts = {"PyTorch": torch.contiguous_format, "PyTorch, channels-last": torch.channels_last}
    runs = {"ocl4dnn": ours, **{name: in_torch(case, data, top_diff, device, form) for name, form in layouts.items()}}
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(options.rounds):
        for name, run in runs.items():
            require_agreement(name, run().copy())
            time.sleep(0.05)  # a thread pool spins for a while after its work
            for _ in range(8):
                start = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - start)
    medians = {name: statistics.median(own) for name, own in times.items()}
    if options.caffe:
        medians["Caffe"], gradient = under_caffe(options.caffe, case, data, top_diff)
        require_agreement("Caffe", gradient)
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nets", nargs="*", default=["googlenet", "resnet50", "vgg16", "squeezenet_1_1", "mobilenet_v1"])
    parser.add_argument("--cases", type=Path, default=SHARED_CASES)
    parser.add_argument("--caffe", metavar="PYTHON", help="an interpreter that has Caffe")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    print("| Net | ocl4dnn, ms | x PyTorch | x Caffe |\n|---|---|---|---|")
    for name in options.nets:
        times = race(load_case(find_case(name, options.cases), device=options.device), options)
        ours, peer = times["ocl4dnn"], min(seconds for key, seconds in times.items() if "PyTorch" in key)
        caffe = f"{times['Caffe'] / ours:.1f}" if options.caffe else "–"
        print(f"| {name} | {ours * 1e3:.3g} | {peer / ours:.2f} | {caffe} |", flush=True)


if __name__ == "__main__":
    main()
