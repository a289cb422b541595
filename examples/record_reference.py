#!/usr/bin/env python3
"""Record a case for `ocl4dnn check` from real Caffe or from OpenCV 4.

    python record_reference.py caffe deploy.prototxt --weights net.caffemodel --input data=x.npy --out my_case

Copy this file to wherever they are installed. Besides one of them, it needs only NumPy and Python 3.6 or later.
"""

import argparse
import collections
import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np

TOKEN = re.compile(r"""#.*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|[{}<>]|[^\s{}<>\[\]:,;#"']+""")


def run_caffe(args: argparse.Namespace, inputs: dict, folder: Path) -> tuple:
    """Returns the oracle's name, and each top's name and values in the order in which they were computed."""
    import caffe

    if args.gpu is not None:
        caffe.set_device(args.gpu)
        caffe.set_mode_gpu()
    net = caffe.Net(args.net, caffe.TEST, weights=args.weights)
    if not args.weights and net.params:
        net.save(str(folder / "weights.caffemodel"))
    for name in sorted(set(inputs) - set(net.inputs)):
        sys.exit(f"{args.net} has no input {name!r}; it takes {', '.join(net.inputs)}")
    random = np.random.RandomState(0)
    for name in net.inputs:
        values = inputs.setdefault(name, random.uniform(0, 1, net.blobs[name].data.shape).astype(np.float32))
        net.blobs[name].reshape(*values.shape)
        net.blobs[name].data[...] = values
    blob_names, tops = list(net._blob_names), []
    for index, layer in enumerate(net.layers):
        net._forward(index, index)
        for name in (blob_names[blob] for blob in net._top_ids(index)):
            added_by_caffe = name == "(automatic)" or (layer.type == "Split" and re.search(r"_\d+_split_\d+$", name))
            if layer.type.endswith("Data"):
                inputs[name] = np.array(net.blobs[name].data)
            elif layer.type != "Input" and not added_by_caffe:
                tops.append((name, np.array(net.blobs[name].data)))
    return f"Caffe {caffe.__version__} on the {'CPU' if args.gpu is None else 'GPU'}.", tops


def run_opencv(args: argparse.Namespace, inputs: dict, folder: Path) -> tuple:
    """Like `run_caffe`, with None for the values of a top that OpenCV does not keep."""
    import cv2

    if not inputs:
        sys.exit("OpenCV needs --input")
    net = cv2.dnn.readNetFromCaffe(args.net, args.weights or "")
    net.enableFusion(False)
    for name, values in inputs.items():
        net.setInput(values, name)
    known = set(net.getLayerNames())
    layers = [(name, tops) for name, tops in layer_tops(args.net) if name in known]
    if len(dict(layers)) != len(layers):
        sys.exit("OpenCV renames layers that share a name; give each its own")
    results = net.forwardAndRetrieve([name for name, _ in layers])
    tops = []
    for position, (_, names) in enumerate(layers):
        arrays = results[position]
        tops += [(name, arrays[index] if index < len(arrays) else None) for index, name in enumerate(names)]
    return f"OpenCV {cv2.__version__} on the CPU.", tops


def layer_tops(path: str) -> list:
    """Each layer's name and tops. OpenCV does not tell the names of blobs."""
    layers, depth, key = [], 0, None
    for token in TOKEN.findall(Path(path).read_text(encoding="utf-8-sig", errors="replace")):
        if token in ("{", "<"):
            depth += 1
            layers += [{"name": [], "top": []}] if depth == 1 else []
        elif token in ("}", ">"):
            depth -= 1
        elif token[0] not in "\"'#":
            key = token
        elif token[0] != "#" and depth == 1 and key in ("name", "top"):
            layers[-1][key].append(token[1:-1])
    return [(layer["name"][0], layer["top"]) for layer in layers if layer["name"]]


def read_inputs(arguments: list) -> dict:
    inputs = {}
    for argument in arguments:
        name, _, path = ("", "", argument) if os.path.exists(argument) else argument.rpartition("=")
        if not path.endswith(".npz") and not name:
            sys.exit(f"{argument}: give an .npz file, or BLOB=FILE.npy")
        inputs.update(np.load(path) if path.endswith(".npz") else {name: np.load(path)})
    return {name: np.array(values, np.float32, order="C") for name, values in inputs.items()}


def write_arrays(path: Path, arrays: dict) -> None:
    """`numpy.savez` cannot store a blob named "file"."""
    with zipfile.ZipFile(str(path), "w") as archive:
        for name, values in arrays.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, values)


def write_tops(folder: Path, tops: list) -> None:
    """A blob's last values go by its name, and its nth before that by `name@n`."""
    totals, seen = collections.Counter(name for name, _ in tops), collections.Counter()
    last, overwritten = {}, {}
    for name, values in tops:
        seen[name] += 1
        if values is not None and seen[name] == totals[name]:
            last[name] = values
        elif values is not None:
            overwritten[f"{name}@{seen[name]}"] = values
    write_arrays(folder / "expected.npz", last)
    if overwritten:
        write_arrays(folder / "overwritten.npz", overwritten)


def record(args: argparse.Namespace, folder: Path) -> None:
    inputs = read_inputs(args.input)
    description = {"version": 1, "about": f"{Path(args.net).name}, every layer."}
    for key, source, name in (("net", args.net, "net.prototxt"), ("weights", args.weights, "weights.caffemodel")):
        if source and args.link:
            description[key] = Path(os.path.relpath(str(Path(source).resolve()), str(args.out.resolve()))).as_posix()
        elif source:
            shutil.copyfile(source, str(folder / name))
    description["oracle"], tops = (run_caffe if args.oracle == "caffe" else run_opencv)(args, inputs, folder)
    description["tolerance"] = 1e-4
    write_arrays(folder / "inputs.npz", inputs)
    write_tops(folder, tops)
    lines = [f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in description.items()]
    (folder / "case.yaml").write_text("".join(lines), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("oracle", choices=["caffe", "opencv"])
    parser.add_argument("net", help="a prototxt")
    parser.add_argument("--weights", help="a caffemodel")
    parser.add_argument("--input", action="append", default=[], metavar="BLOB=FILE.npy|FILE.npz")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder")
    parser.add_argument("--link", action="store_true", help="refer to the prototxt and weights, and do not copy them")
    parser.add_argument("--gpu", type=int, metavar="N", help="run Caffe on this GPU")
    args = parser.parse_args()
    if args.out.exists():
        sys.exit(f"{args.out} exists already")
    for path in filter(None, (args.net, args.weights)):
        if not os.path.isfile(path):
            sys.exit(f"{path}: no such file")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".record-", dir=str(args.out.parent)) as scratch:
        draft = Path(scratch, "case")
        draft.mkdir()
        record(args, draft)
        draft.rename(args.out)
    print(f"Recorded {args.out}. Check it with: ocl4dnn check {args.out}")


if __name__ == "__main__":
    main()
