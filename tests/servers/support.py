"""One small net for all of these tests, so that few kernels are built, and fresh processes to hurt it in."""

import ctypes
import os
import subprocess
import sys
import textwrap

from tests.conftest import ROOT
from tests.harness import input_layer, make_net

CONVOLUTION = """layer {{ name: "{top}" type: "Convolution" bottom: "{bottom}" top: "{top}"
  convolution_param {{ num_output: {outputs} kernel_size: 3 pad: 1 weight_filler {{ type: "xavier" }} }} }}
"""
POOL = 'layer { name: "out" type: "Pooling" bottom: "conv" top: "out" pooling_param { kernel_size: 2 stride: 2 } }'
SMALL = input_layer("data", 1, 3, 16, 16) + CONVOLUTION.format(bottom="data", top="conv", outputs=16) + POOL
PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np
import ocl4dnn
from tests.harness import random
from tests.servers.support import chain, heap_bytes, small_net
"""


def small_net():
    return make_net(SMALL)


def chain(length, size):
    """Many equal convolutions: much work from few programs."""
    names = ["data", *(f"c{index}" for index in range(1, length)), "out"]
    layers = (CONVOLUTION.format(bottom=names[index], top=names[index + 1], outputs=64) for index in range(length))
    return make_net(input_layer("data", 1, 64, size, size) + "".join(layers))


class _HeapReport(ctypes.Structure):
    _fields_ = (
        ("before", ctypes.c_size_t * 4),
        ("mapped", ctypes.c_size_t),
        ("between", ctypes.c_size_t * 2),
        ("used", ctypes.c_size_t),
        ("after", ctypes.c_size_t * 2),
    )


def heap_bytes():
    """All that is allocated, by the driver too. Unlike the resident size, it does not count holes."""
    report = ctypes.CDLL(None).mallinfo2
    report.restype = _HeapReport
    return (heap := report()).used + heap.mapped


def start(script, environment=None, wrapper=()):
    command = [*wrapper, sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    settings = {key: value for key, value in {**os.environ, **(environment or {})}.items() if value is not None}
    return subprocess.Popen(command, cwd=ROOT, env=settings, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE)


def output(process):
    """What the process prints. It must end well, and say nothing on stderr."""
    try:
        out, err = process.communicate(timeout=200)
    finally:
        process.kill()
    assert (process.returncode, err) == (0, ""), err
    return out
