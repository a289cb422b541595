"""What a net costs on the CPU besides its steady time: start-up, loading, programs, memory, and growth with the batch.

python -m benchmarks.cpu_costs
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import ocl4dnn
from benchmarks.cases import SHARED_CASES, Case, find_case, load_case, relative_error
from benchmarks.cpu_nets import TOLERANCE, pyramid_feeds
from ocl4dnn.net import executor_of
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.discovery import open_device

_PRELUDE = "import sys, numpy; _, net, weights, source, result = sys.argv; x = numpy.load(source)\n"
SCRIPTS = {
    "ocl4dnn": """
import ocl4dnn
net = ocl4dnn.Net(net, weights, device="cpu")
numpy.save(result, net.forward(data=x)["prob"])
print(ocl4dnn.net.executor_of(net).stream.device.programs.built)
""",
    "OpenCV": """
import cv2
net = cv2.dnn.readNetFromCaffe(net, weights)
net.setInput(x)
numpy.save(result, net.forward())
""",
}
_READERS = {"ocl4dnn": ("ocl4dnn", "Net"), "OpenCV": ("cv2", "dnn.readNetFromCaffe")}
_LOADING = """
import sys, time, {0}
start = time.perf_counter()
net = {0}.{1}(*sys.argv[1:])
print(time.perf_counter() - start, next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def start_up(case: Case, rounds: int) -> None:
    compileall.compile_dir(Path(ocl4dnn.__file__).parent, quiet=1)  # as pip does on install
    expected = case.net.forward(**case.inputs)["prob"]
    with tempfile.TemporaryDirectory() as name:
        weights, source, result, cache = (Path(name) / file for file in ("w.caffemodel", "x.npy", "y.npy", "cache"))
        case.save_weights(weights)
        np.save(source, case.inputs["data"])

        def run(script: str) -> tuple[float, str]:
            command = [sys.executable, "-c", _PRELUDE + SCRIPTS[script], case.prototxt, weights, source, result]
            start = time.perf_counter()
            output = subprocess.check_output(command, env={**os.environ, "OCL4DNN_CACHE": str(cache)}, text=True)
            seconds = time.perf_counter() - start
            if relative_error(np.load(result), expected) > TOLERANCE:
                raise SystemExit(f"{script} gave a wrong result")
            return seconds, output.strip()

        print("Cold cache: {:.2f} s, {} programs".format(*run("ocl4dnn")))
        times = [[run(script)[0] for script in SCRIPTS] for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(f"Warm cache: {ours:.2f} s, against {theirs:.2f} s with OpenCV: {ours / theirs:.2f}x as long")


def loading(case: Case, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        case.save_weights(weights := Path(folder, "w.caffemodel"))
        commands = [[sys.executable, "-c", _LOADING.format(*how), case.prototxt, weights] for how in _READERS.values()]
        runs = [[subprocess.check_output(command).split() for command in commands] for _ in range(rounds)]
        size = weights.stat().st_size
    for name, (seconds, kilobytes) in zip(_READERS, np.median(np.array(runs, float), axis=0), strict=True):
        peak = kilobytes * 1024 / size
        print(f"{name} loads {size / 1e6:.0f} MB of {case.name} in {seconds:.2f} s, and peaks at {peak:.1f}x as much")


def batches(case: Case) -> None:
    net = case.net
    for batch in (1, 10, 100):
        x = np.repeat(case.inputs["data"], batch, axis=0)
        times = []
        for _ in range(3 + 30 // batch):
            start = time.perf_counter()
            prob = net.forward(data=x)["prob"]
            times.append(time.perf_counter() - start)
        if relative_error(prob[-1], prob[0]) > TOLERANCE:
            raise SystemExit("the items of a batch differ")
        held = executor_of(net).stream.workspace_bytes + 4 * sum(
            net.blobs[name].count for name in (*net.inputs, *net.outputs)
        )
        share = held / (4 * sum(blob.count for blob in net.blobs.values()))
        print(
            f"Batch {batch}: {statistics.median(times[1:]) / batch * 1e3:.1f} ms and {held / batch / 1e6:.1f} MB "
            f"of activations for each image, {share:.0%} of the blobs' sum"
        )


def pyramid(cases: Path) -> None:
    device = Device(open_device("cpu").handle)  # one that holds no programs yet
    net = load_case(find_case("mtcnn_det1", cases), device=device).net
    for label in ("first", "second"):
        counts = [len(device.programs)]
        for inputs in pyramid_feeds():
            net.forward(**inputs)
            counts.append(len(device.programs))
        print(f"MTCNN pyramid, {label} pass: programs added by each size: {np.diff(counts).tolist()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", type=Path, default=SHARED_CASES)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    resnet = load_case(find_case("resnet50", options.cases), device="cpu")
    print(f"ResNet-50 on {resnet.net.device}")
    start_up(resnet, options.rounds)
    batches(resnet)
    pyramid(options.cases)
    loading(load_case(find_case("vgg16", options.cases), device="cpu"), options.rounds)


if __name__ == "__main__":
    main()
