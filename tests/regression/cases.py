"""Recording cases, and tampering with them."""

import numpy as np

import ocl4dnn as library
from ocl4dnn.files.archives import read_arrays, write_arrays
from tests.cli.commands import NETS, SHAPES, ocl4dnn

HALVE_PLUGIN = """
from ocl4dnn.plugins import Activation, register

@register("Halve")
class Halve(Activation):
    expression = "{expression}"
"""


def record(folder, net, *options):
    ocl4dnn("record", net, "--out", folder / "case", *options)
    return folder / "case"


def alter(case, name, change, file="expected.npz"):
    arrays = read_arrays(case / file)
    arrays[name] = np.asarray(change(arrays[name]), np.float32)
    with open(case / file, "wb") as archive:
        write_arrays(archive, arrays.items())


def append(case, text):
    with open(case / "case.yaml", "a", encoding="utf-8") as file:
        file.write(text + "\n")


def altered_weights(path):
    """The shape classifier with one weight of conv2 changed, in output channel 5."""
    net = library.Net(SHAPES, NETS / "shapes.caffemodel")
    net.params["conv2"][0].data[5, 3, 1, 1] += 0.5
    net.save(path)
    return path


def verdicts(*arguments, code=0):
    (case,) = ocl4dnn("check", *arguments, "--json", code=code).json["cases"]
    return {row["name"]: row["verdict"] for row in case["layers"]}


def failing(*arguments):
    return [name for name, verdict in verdicts(*arguments, code=1).items() if verdict.startswith("FAIL")]


def contents(folder):
    return {path.relative_to(folder): path.is_file() and path.read_bytes() for path in folder.rglob("*")}
