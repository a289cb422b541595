import numpy as np
import pytest

from ocl4dnn.ops.constant import Given
from ocl4dnn.ops.functions import AFFINE, Function
from ocl4dnn.ops.pointwise import Pointwise
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import sweep_ops
from tests.harness import assert_close, random

VIEWS = {
    "whole": (lambda t: t, lambda x: x),
    "channels_last": (lambda t: t.transpose(0, 2, 3, 1), lambda x: x.transpose(0, 2, 3, 1)),
    "cropped": (lambda t: t.narrow(3, 1, 37).narrow(1, 4, 9), lambda x: x[:, 4:13, :, 1:38]),
    "mirrored": (lambda t: t.narrow(3, 43, 44, -1), lambda x: x[..., ::-1]),
}


@pytest.mark.parametrize("name", VIEWS)
def test_steps_on_a_strided_source(name):
    x = random(2, 20, 7, 44)
    source = Tensor.new(x.shape)
    view, cells = VIEWS[name][0](source), VIEWS[name][1](x).astype(np.float64)
    scale = random(view.shape[1], seed=1)
    steps = (
        Step(AFFINE, (Tensor.of(Given(scale)).broadcast(view.shape, 1), 0.25)),
        Step(Function("floored", "fmax(-0.5f, x) * a", scalar_only=True), (3.0,)),
    )
    target = Tensor.new(view.shape)
    results = dict(sweep_ops([Pointwise(view, target, steps)], {source: x}, [target], open_device()))
    assert len(results) > (0 if open_device().capabilities.is_gpu else 1), "a CPU has vector paths too"
    for label, (got,) in results.items():
        assert_close(got, np.maximum(-0.5, cells * scale[:, None, None] + 0.25) * 3, label=label)


@pytest.mark.parametrize("shape", [(2, 21, 131), (1, 259, 16), (3, 32, 48)])
def test_copies_that_swap_two_axes(shape):
    x = random(*shape)
    source = Tensor.new(shape)
    view = source.transpose(0, 2, 1)
    target = Tensor.new(view.shape)
    for label, (got,) in sweep_ops([Pointwise(view, target)], {source: x}, [target], open_device(), ("avx2",)):
        np.testing.assert_array_equal(got, x.transpose(0, 2, 1), label)


def test_a_gpu_takes_several_rows_where_it_has_no_vectors(monkeypatch):
    monkeypatch.setattr("ocl4dnn.ops.pointwise._LEAST_IN_ROWS", 0)
    x, source, target = random(2, 19, 5), Tensor.new((2, 19, 5)), Tensor.new((2, 5, 19)).transpose(0, 2, 1)
    op = Pointwise(source.narrow(2, 1, 1).broadcast(x.shape), Tensor.new(x.shape), (Step(AFFINE, (source, 0.5)),))
    ops = [op, Pointwise(op.target, target, (Step(AFFINE, (2.0, 0.0)),))]
    results = dict(sweep_ops(ops, {source: x}, [op.target, target], open_device()))
    assert any(label.endswith("gpu_rows") for label in results)
    for label, (once, twice) in results.items():
        assert_close(once, x[..., 1:2] * x + 0.5, label=label)
        assert_close(twice, 2 * once, label=label)
