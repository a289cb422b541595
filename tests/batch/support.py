"""Folders of pictures, small nets for them, and ways to run a job."""

import os
import subprocess
import sys

import numpy as np
from PIL import Image

import ocl4dnn
from ocl4dnn.cli import main
from ocl4dnn.pictures.decoding import open_picture, to_pixels
from ocl4dnn.pictures.values import Preprocessing
from tests.conftest import ROOT
from tests.harness import input_layer

SHAPES = ROOT / "nets" / "shapes.prototxt"
WEIGHTS = SHAPES.with_suffix(".caffemodel")
SMALL = ["--batch", 4, "--part-size", 8]
COPY = 'layer { name: "copy" type: "ReLU" bottom: "data" top: "copy" }'


def noise(seed, height=12, width=10, channels=3):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def write_pictures(folder, count):
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(count):
        Image.fromarray(noise(index, 12 + index % 3)).save(folder / f"{index:03}.png")
    return folder


def write_net(folder, layers=COPY, shape=(1, 3, 4, 4)):
    path = folder / "net.prototxt"
    path.write_text(input_layer("data", *shape) + layers)
    return path


def run(net, source, output, *options):
    sources = source if isinstance(source, list) else [source]
    return main(["run", *map(str, [net, "--input", *sources, "--output", output, *options])])


def run_apart(net, source, output, *options, first="", **settings):
    """In a process of its own, after the statements in `first`."""
    script = f"import sys\n{first}\nfrom ocl4dnn.cli import main\nsys.exit(main(sys.argv[1:]))"
    arguments = map(str, ["run", net, "--input", source, "--output", output, *options])
    settings = {"capture_output": True, "text": True, "timeout": 200, "cwd": ROOT, **settings}
    return subprocess.run([sys.executable, "-c", script, *arguments], **settings)


def contents(folder):
    return {name: (folder / name).read_bytes() for name in os.listdir(folder)}


def write_times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("part-*")}


def one_by_one(net_file, paths, weights=None, size=None):
    """What a plain `Net` makes of each picture."""
    net = ocl4dnn.Net(net_file, weights)
    size = net.blobs["data"].shape[2:] if size is None else size
    for path in paths:
        values = Preprocessing().apply(to_pixels(open_picture(path), size))[None]
        yield {name: array.copy() for name, array in net.forward(data=values).items()}
