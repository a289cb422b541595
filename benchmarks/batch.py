"""`ocl4dnn run` on a folder of JPEG files, against bare decoding and bare inference on the same cores.

python -m benchmarks.batch [--case NAME] [--count N] [--rounds N] [--resume]
"""

import argparse
import filecmp
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

import ocl4dnn
from benchmarks.cases import find_case, load_case
from ocl4dnn.batch import read
from ocl4dnn.batch.pipeline import usable_cores

SHAPES = Path(__file__).resolve().parents[1] / "nets" / "shapes.prototxt"
SIZE = (500, 375)  # the commonest in ImageNet
DISTINCT = 100
TOLERANCE = 1e-3
# A child's rusage starts from its parent's size, so the child itself is asked.
COMMAND = """
import atexit, sys
atexit.register(lambda: print(*(line for line in open("/proc/self/status") if "VmHWM" in line), file=sys.stderr))
from ocl4dnn.cli import main
sys.exit(main(sys.argv[1:]))
"""


@dataclass
class Model:
    prototxt: Path
    weights: Path

    def start(self, pictures: Path, output: Path) -> "subprocess.Popen[str]":
        arguments = ["run", self.prototxt, "--weights", self.weights, "--input", pictures, "--output", output]
        command = [sys.executable, "-c", COMMAND, *map(str, arguments)]
        return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)

    def run(self, pictures: Path, output: Path) -> float:
        """The peak of resident memory, in MB."""
        process = self.start(pictures, output)
        words = process.communicate()[1]
        if process.returncode:
            raise SystemExit(words)
        return int(words.split()[-2]) * 1024 / 1e6


def write_pictures(folder: Path, count: int) -> list[Path]:
    """Smooth patches with grain, which compress about as photos do. Later files are links to the first ones."""
    folder.mkdir()
    dice, paths = np.random.default_rng(0), [folder / f"{index:07}.jpg" for index in range(count)]
    for index, path in enumerate(paths):
        if index >= DISTINCT:
            os.link(paths[index % DISTINCT], path)
            continue
        patches = Image.fromarray(dice.integers(20, 236, (12, 16, 3), np.uint8)).resize(SIZE, Image.Resampling.BILINEAR)
        grain = dice.integers(-12, 13, (*SIZE[::-1], 1))
        Image.fromarray((np.asarray(patches) + grain).astype(np.uint8)).save(path, quality=90)
    return paths


def decode(path: Path, size: tuple[int, ...]) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))


def bare_decoding(paths: list[Path], size: tuple[int, ...]) -> None:
    cores = usable_cores()
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(lambda first: sum(decode(path, size).size for path in paths[first::cores]), range(cores)))


def bare_inference(net: ocl4dnn.Net, batch: np.ndarray, count: int) -> None:
    for _ in range(0, count, len(batch)):
        net.forward(**{net.inputs[0]: batch})


def as_blob(paths: list[Path], size: tuple[int, ...]) -> np.ndarray:
    return np.stack([decode(path, size)[..., ::-1].transpose(2, 0, 1) for path in paths]).astype(np.float32, "C")


def check(output: Path, net: ocl4dnn.Net, paths: list[Path], size: tuple[int, ...]) -> None:
    """Every result against a single pass on its picture."""
    name = net.outputs[0]
    wanted = [net.forward(**{net.inputs[0]: as_blob([path], size)})[name][0].copy() for path in paths[:DISTINCT]]
    for path, (key, blobs), want in zip(
        paths, read(output), itertools.islice(itertools.cycle(wanted), len(paths)), strict=True
    ):
        if key != path.name or not np.abs(blobs[name] - want).max() <= TOLERANCE * np.abs(want).max():
            raise SystemExit(f"the result for {path.name} is wrong")


def check_resume(model: Model, pictures: Path, unbroken: Path, output: Path) -> None:
    names = sorted(os.listdir(unbroken))
    process = model.start(pictures, output)
    while process.poll() is None and not (output / names[len(names) // 2]).exists():
        time.sleep(0.01)
    process.kill()
    process.communicate()
    left = len(list(output.glob("part-*")))
    model.run(pictures, output)
    if sorted(os.listdir(output)) != names or filecmp.cmpfiles(unbroken, output, names, shallow=False)[0] != names:
        raise SystemExit("the resumed run differs from the unbroken one")
    print(f"killed after {left} of {len(names) - 1} parts and resumed: the same bytes")


def timed(work: Callable[..., object], *arguments: object) -> float:
    started = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - started


def measure(model: Model, scratch: Path, count: int, rounds: int) -> None:
    net, paths = ocl4dnn.Net(model.prototxt, model.weights), write_pictures(scratch / "all", count)
    size, few = net.blobs[net.inputs[0]].shape[2:], write_pictures(scratch / "few", max(count // 10, 1))
    model.run(few[0].parent, scratch / "warm")  # builds the kernels
    peaks = [model.run(few[0].parent, scratch / "tenth")]
    batch = as_blob(paths[: json.loads((scratch / "warm" / "job.json").read_bytes())["batch"]], size)
    bare_inference(net, batch, 3 * len(batch))
    times: dict[str, list[float]] = {"bare decoding": [], "bare inference": [], "ocl4dnn run": []}
    for index in range(rounds):
        times["bare decoding"].append(timed(bare_decoding, paths, size))
        times["bare inference"].append(timed(bare_inference, net, batch, count))
        times["ocl4dnn run"].append(
            timed(lambda to: peaks.append(model.run(scratch / "all", to)), scratch / f"{index}")
        )
    check(scratch / "0", net, paths, size)
    files = f"{count:,} files of {paths[0].stat().st_size / 1e3:.0f} kB"
    print(f"{net.device}, {usable_cores()} cores, {files}, batches of {len(batch)}")
    for name, own in times.items():
        print(f"{name:15}{count / statistics.median(own):8,.0f} pictures/s  ({', '.join(f'{t:.2f}' for t in own)} s)")
    decoding, inference, whole = map(statistics.median, times.values())
    slower = max(decoding, inference)
    print(f"of the slower: {slower / whole:.0%}, where both in turn would reach {slower / (decoding + inference):.0%}")
    print(f"peak memory: {peaks[0]:.0f} MB for {len(few):,} pictures, {max(peaks[1:]):.0f} MB for {count:,}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--case", help="a reference case to run in place of nets/shapes.prototxt")
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--resume", action="store_true", help="also kill a run halfway, and compare the resumed one")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch, model = Path(folder), Model(SHAPES, SHAPES.with_suffix(".caffemodel"))
        if args.case:
            case = load_case(find_case(args.case))
            model = Model(case.prototxt, scratch / "weights.caffemodel")
            case.save_weights(model.weights)
        measure(model, scratch, args.count, args.rounds)
        if args.resume:
            check_resume(model, scratch / "all", scratch / "0", scratch / "resumed")


if __name__ == "__main__":
    main()
