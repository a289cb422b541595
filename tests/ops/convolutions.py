"""The convolution op by its definition, and a sweep of its candidates."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from ocl4dnn.ops.constant import Given
from ocl4dnn.ops.convolution import Convolution, gpu_gemm
from ocl4dnn.ops.convolution.gpu_tiles import Tile
from ocl4dnn.ops.functions import ADD, LEAKY_RELU
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime import source as sources
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import HARDWARE, sweep_ops
from tests.harness import assert_close, random


def reference(x, weights, bias, stride, pad, dilation, groups, transposed):
    x, weights = x.astype(np.float64), weights.astype(np.float64)
    batch, outputs, window = len(x), len(weights), weights.shape[2:]
    reach = [d * (k - 1) + 1 for d, k in zip(dilation, window, strict=True)]

    def mix(cells, i, j):
        cells = cells.reshape(batch, groups, -1, *cells.shape[2:])
        taps = weights[:, :, i, j].reshape(groups, outputs // groups, -1)
        return np.einsum("ngchw,gkc->ngkhw", cells, taps, optimize=True).reshape(batch, outputs, *cells.shape[3:])

    def lattice(i, j, size):
        axes = zip((i, j), dilation, stride, size, strict=True)
        return (..., *(slice(tap * d, tap * d + s * (n - 1) + 1, s) for tap, d, s, n in axes))

    if transposed:
        full = [s * (n - 1) + r for s, n, r in zip(stride, x.shape[2:], reach, strict=True)]
        y = np.zeros((batch, outputs, *full))
        for i, j in np.ndindex(window):
            y[lattice(i, j, x.shape[2:])] += mix(x, i, j)
        y = y[:, :, pad[0] : full[0] - pad[0], pad[1] : full[1] - pad[1]]
    else:
        x = np.pad(x, [(0, 0), (0, 0), (pad[0], pad[0]), (pad[1], pad[1])])
        size = [(n - r) // s + 1 for n, r, s in zip(x.shape[2:], reach, stride, strict=True)]
        y = sum(mix(x[lattice(i, j, size)], i, j) for i, j in np.ndindex(window))
    return y + bias[:, None, None]


def sweep_convolution(
    shape, outputs, window=1, stride=1, pad=0, dilation=1, groups=1, transposed=False, *,
    fused=False, hardware=("gpu",), precision="fp32", tolerance=1e-5, zeros=0.0,
):  # fmt: skip
    """Check every candidate and return their labels. `fused` adds a residual and a PReLU as the epilogue.

    `zeros` is the share of the input that is zero.
    """
    window, stride, pad, dilation = ((n, n) if isinstance(n, int) else n for n in (window, stride, pad, dilation))
    x, weights, bias = random(*shape), random(outputs, shape[1] // groups, *window, seed=1), random(outputs, seed=2)
    x[random(*shape, low=0, high=1, seed=5) < zeros] = 0
    want = reference(x, weights, bias, stride, pad, dilation, groups, transposed)
    source, target = Tensor.new(shape), Tensor.new(want.shape)
    inputs, steps = {source: x}, ()
    if fused:
        residual, slopes = Tensor.new(want.shape), random(outputs, seed=3)
        inputs[residual] = random(*want.shape, seed=4)
        slope = Tensor.of(Given(slopes)).broadcast(want.shape, 1)
        steps = Step(ADD, (residual,)), Step(LEAKY_RELU, (slope,))
        want = want + inputs[residual]
        want = np.where(want < 0, want * slopes[:, None, None], want)
    op = Convolution(source, target, Given(weights), Given(bias), stride, pad, dilation, groups, transposed, steps)
    labels = []
    for label, (got,) in sweep_ops([op], inputs, [target], open_device(), hardware, precision):
        assert_close(got, want, tolerance, label)
        labels.append(label)
    return labels


def emulate_ptx(monkeypatch, level):
    """The GPU that a CPU poses as gets the matrix units of this compute capability."""
    device = open_device()
    if device.capabilities.is_gpu or "cl_intel_required_subgroup_size" not in device.handle.extensions:
        pytest.skip("needs Intel's CPU runtime, for sub-groups of 32")
    read, emulation = sources._read, Path(__file__).with_name("ptx_emulation.h").read_text(encoding="utf-8")
    monkeypatch.setattr(sources, "_read", lambda file: emulation if file == "convolution_gpu_ptx.h" else read(file))
    monkeypatch.setattr(gpu_gemm, "wide_product", lambda tile: "")
    monkeypatch.setattr(gpu_gemm, "hopper", SimpleNamespace(OPTION=""))
    monkeypatch.setattr(Tile, "fits", lambda tile, device: True)
    monkeypatch.setitem(HARDWARE, "gpu", {**HARDWARE["gpu"], "ptx_level": level})
