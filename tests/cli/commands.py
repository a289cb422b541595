"""Runs the command line in this process."""

import contextlib
import io
import json
from typing import NamedTuple

import numpy as np

from ocl4dnn.cli import main
from ocl4dnn.runtime.discovery import open_device
from tests.conftest import ROOT

NETS = ROOT / "nets"
SHAPES = NETS / "shapes.prototxt"
STAR = NETS / "star.png"


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=lambda word: 1 / 0)

    def row(self, first_word):
        return next(line.split() for line in self.out.splitlines() if line.split()[:1] == [first_word])


class _Terminal(io.StringIO):
    encoding = "utf-8"

    def isatty(self):
        return True


def ocl4dnn(*arguments, code=0, terminal=False):
    out, err = _Terminal() if terminal else io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        result = Result(main(list(map(str, arguments))), out.getvalue(), err.getvalue())
    assert result.code == code, result.out + result.err
    return result


def refusal(*arguments):
    """The one line that a mistake gives."""
    (line,) = ocl4dnn(*arguments, code=2).err.splitlines()
    assert line.startswith("ocl4dnn: error: ")
    return line


def layer(name, kind, bottoms, tops=None, extra=""):
    wires = [f'bottom: "{blob}"' for blob in bottoms.split()] + [f'top: "{blob}"' for blob in (tops or name).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wires)} {extra} }}\n'


def write_net(folder, *layers):
    path = folder / "model.prototxt"
    path.write_text("".join(layers), "utf-8")
    return path


def write_array(folder, values, name="values"):
    np.save(folder / f"{name}.npy", np.asarray(values, np.float32))
    return folder / f"{name}.npy"


def fused_into_conv1():
    """The layers of the shapes net that its first convolution's kernel computes too."""
    return ["relu1"] if open_device().capabilities.is_gpu else ["relu1", "pool1"]
