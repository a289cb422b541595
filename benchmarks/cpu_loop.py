"""One cv2.dnn program under ocl4dnn and under OpenCV 4: video frames, changing sizes, and a process's first answer.

python -m benchmarks.cpu_loop [frames] [sizes] [start] [cold] [--nets NET ...] [--device pocl]
"""

import argparse
import compileall
import itertools
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

import ocl4dnn
from benchmarks.cases import SHARED_CASES, find_case, load_case, relative_error

LIBRARIES = ("ocl4dnn", "cv2")
TOLERANCE = 1e-3
_SCRIPT = Path(__file__).with_name("cpu_loop_script.py")
_SETTLE_SECONDS = 0.05  # a thread pool spins for a while after its work
_SIZE_RANGE = 32


class Settings(NamedTuple):
    size: tuple[int, int]
    scale: float
    mean: tuple[float, ...]
    swap: bool
    frames: int
    """How many make a round."""


DETECTORS = {
    "res10_ssd": Settings((300, 300), 1, (104, 177, 123), False, 6),
    "mobilenet_ssd": Settings((300, 300), 1 / 127.5, (127.5,) * 3, False, 6),
    "ultraface_rfb_320": Settings((320, 240), 1 / 128, (127,) * 3, True, 24),
    "retinaface_ssd": Settings((320, 240), 1, (104, 117, 123), False, 24),
}
RESIZED = {
    "mobilenet_v2": Settings((96, 96), 0.017, (104, 117, 124), False, 8),
    "mtcnn_det1": Settings((160, 120), 1 / 128, (127.5,) * 3, True, 40),
}
PARTS = {
    "frames": ("A 720p frame", DETECTORS),
    "sizes": ("A new size on every frame", RESIZED),
    "start": ("A process to its first answer", DETECTORS),
    "cold": ("The same with an empty cache", DETECTORS),
}


def prepare(name: str, settings: Settings, cases: Path, folder: Path) -> None:
    """Writes the files that the script reads. The frames pan across a photo."""
    source = find_case(name, cases)
    shutil.copyfile(source / "net.prototxt", folder / "net.prototxt")
    if (source / "weights.caffemodel").exists():
        shutil.copyfile(source / "weights.caffemodel", folder / "net.caffemodel")
    else:
        load_case(source, device="cpu").save_weights(folder / "net.caffemodel")
    photo = np.asarray(Image.open(cases / "photos" / "astronaut.jpg").resize((1340, 720)))
    np.save(folder / "frames.npy", [photo[:, left : left + 1280, ::-1] for left in range(0, 61, 20)])
    (folder / "settings.json").write_text(json.dumps(settings._asdict()))


def launch(library: str, folder: Path, **environment: str) -> "subprocess.Popen[str]":
    """Starts the script, and waits for its first answer."""
    command = [sys.executable, _SCRIPT, library, folder, folder / library]
    process = subprocess.Popen(
        command, env=os.environ | environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )
    if not process.stdout.readline():
        raise SystemExit(f"the script failed under {library}")
    return process


def require_agreement(folder: Path) -> None:
    with open(folder / "ocl4dnn", "rb") as ours, open(folder / "cv2", "rb") as theirs:
        while theirs.peek():
            got, want = np.load(ours), np.load(theirs)
            if want.ndim == 4 and want.shape[-1] == 7:  # detections: near ties change places, so compare the scores
                count = min(got.shape[2], 20)
                got, want = (np.sort(rows[0, 0, :, 2])[::-1][:count] for rows in (got, want))
            if (error := relative_error(got, want)) > TOLERANCE:
                raise SystemExit(f"the results differ by {error:.1g}")


def new_sizes(width: int, height: int) -> Iterator[Any]:
    """Yields each size that is up to 31 pixels larger, once and in no order."""
    sizes = list(itertools.product(range(width, width + _SIZE_RANGE), range(height, height + _SIZE_RANGE)))
    return itertools.cycle(random.Random(0).sample(sizes[1:], len(sizes) - 1))


def time_frames(folder: Path, sizes: Iterator[Any], count: int, rounds: int) -> Iterator[list[float]]:
    """Yields each library's seconds for a frame, round by round. A first round is not counted."""
    processes = [launch(library, folder) for library in LIBRARIES]
    for index in range(rounds + 1):
        line, times = json.dumps(list(itertools.islice(sizes, count))), []
        for process in processes:
            time.sleep(_SETTLE_SECONDS)
            print(line, file=process.stdin, flush=True)
            times.append(float(process.stdout.readline()))
        require_agreement(folder)
        if index:
            yield times
    for process in processes:
        process.communicate()


def time_process(library: str, folder: Path, **environment: str) -> float:
    start = time.perf_counter()
    launch(library, folder, **environment).communicate()
    return time.perf_counter() - start


def time_starts(folder: Path, rounds: int) -> Iterator[list[float]]:
    time_process("ocl4dnn", folder)  # fills the cache
    for _ in range(rounds):
        yield [time_process(library, folder) for library in LIBRARIES]
        require_agreement(folder)


def time_cold_start(folder: Path) -> Iterator[list[float]]:
    ours = time_process("ocl4dnn", folder, OCL4DNN_CACHE=str(folder / "cache"), POCL_CACHE_DIR=str(folder / "pocl"))
    yield [ours, statistics.median(time_process("cv2", folder) for _ in range(3))]
    require_agreement(folder)


def measure(part: str, settings: Settings, folder: Path, rounds: int) -> list[float]:
    if part == "frames":  # fills the cache, or a chain would be built meanwhile, on OpenCV's time
        launch("ocl4dnn", folder).communicate(json.dumps([settings.size] * settings.frames * (rounds + 1)))
    if part in ("frames", "sizes"):
        sizes = itertools.repeat(settings.size) if part == "frames" else new_sizes(*settings.size)
        times = time_frames(folder, sizes, settings.frames, rounds)
    else:
        times = time_starts(folder, rounds) if part == "start" else time_cold_start(folder)
    return [statistics.median(column) for column in zip(*times, strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=[[], *PARTS], help="all by default")
    parser.add_argument("--nets", nargs="+", choices=DETECTORS | RESIZED, default=DETECTORS | RESIZED)
    parser.add_argument("--cases", type=Path, default=SHARED_CASES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    os.environ["OCL4DNN_DEVICE"] = options.device
    compileall.compile_dir(Path(ocl4dnn.__file__).parent, quiet=1)  # as pip does on install
    for part in options.parts or PARTS:
        title, nets = PARTS[part]
        print(f"\n| {title} | ocl4dnn, ms | OpenCV, ms | x OpenCV |\n|---|---|---|---|")
        ratios = []
        for name in (name for name in nets if name in options.nets):
            with tempfile.TemporaryDirectory() as folder:
                prepare(name, nets[name], options.cases, Path(folder))
                ours, theirs = measure(part, nets[name], Path(folder), options.rounds)
            ratios.append(theirs / ours)
            print(f"| {name} | {ours * 1e3:.2f} | {theirs * 1e3:.2f} | {ratios[-1]:.3g} |", flush=True)
        if ratios:
            print(f"| Geometric mean, and least | | | {statistics.geometric_mean(ratios):.3g}, {min(ratios):.3g} |")


if __name__ == "__main__":
    main()
