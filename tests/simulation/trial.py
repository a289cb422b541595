"""Runs one sample on the simulator, and notes what was reported and which kernels ran."""

import contextlib
import os
import re
import tempfile
import time
import traceback
from typing import NamedTuple
from unittest import mock

from ocl4dnn.engine.compiled import CompiledOps
from ocl4dnn.engine.stream import Options, Stream
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import _run_poisoned, poses, sweep_ops
from tests.harness import assert_close

_COMPILER_REMARK = re.compile(r"^\d+ warnings? generated\.\n", re.MULTILINE)


class Launched(NamedTuple):
    module: str
    """Of the op."""
    candidate: str
    file: str
    kernel: str


class Trial(NamedTuple):
    report: str
    launched: set[Launched]
    seconds: float


def try_sample(sample):
    launched, started = set(), time.perf_counter()
    with tempfile.TemporaryFile("w+", errors="replace") as report:
        with _stderr_into(report), _noting(launched), sample.unlock():
            try:
                _sweep(sample)
            except Exception:
                os.write(2, traceback.format_exc().encode())
        report.seek(0)
        return Trial(_COMPILER_REMARK.sub("", report.read()), launched, time.perf_counter() - started)


def _sweep(sample):
    """The candidates must agree, which also shows that the simulator did their work."""
    ops, inputs, results = sample.lowered()
    runs = dict(sweep_ops(ops, inputs, results, open_device("oclgrind"), sample.hardware, sample.precision))
    if sample.chained:
        runs |= {f"{pose}/chain": _chained(ops, inputs, results, pose) for pose in ("native", "gpu")}
    want = runs["native/universal"]
    is_half = sample.precision == "fp16" or any(tensor.dtype == "float16" for tensor in inputs)
    for label, tops in runs.items():
        for got, expected in zip(tops, want, strict=True):
            assert_close(got, expected, 2e-3 if is_half else 2e-5, label)


def _chained(ops, inputs, results, pose):
    device = poses(open_device("oclgrind"), ["gpu"])[pose].posing_as(chain_groups=1)
    compiled = CompiledOps(ops, [tensor.storage for tensor in (*inputs, *results)], device, Options())
    return _run_poisoned(
        compiled._quickened(arriving=False, waits=True), Stream(device), list(inputs.values()), results
    )


@contextlib.contextmanager
def _stderr_into(file):
    saved = os.dup(2)
    os.dup2(file.fileno(), 2)
    try:
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def _noting(launched):
    def launch(compiled, stream, buffers, original=CompiledOps.launch):
        owners = {id(kernel): bound for bound in compiled.bound for kernel in bound.kernels}
        for kernel in compiled.kernels:
            bound = owners.get(id(kernel), compiled.bound[0])
            file, name = kernel.launch.source.file, kernel.launch.kernel
            launched.add(Launched(type(bound.op).__module__, bound.candidate, file, name))
            if file == "chain_cpu.cl" and len(kernel.constants) > 1:  # which it has located, but for its own table
                launched.add(Launched(type(bound.op).__module__, bound.candidate, file, "locate"))
        return original(compiled, stream, buffers)

    return mock.patch.object(CompiledOps, "launch", launch)
