import numpy as np
import pyopencl.array
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ocl4dnn
from ocl4dnn.layers import Softmax
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import sweep_layer
from tests.harness import assert_close, input_layer, make_net, random, sweep
from tests.layers.pooling_reference import softmax


def check(x, axis=1, log=False, hardware=("gpu",)):
    tolerance = 1e-3 if x.dtype == np.float16 else 1e-5
    return sweep(Softmax(axis=axis, log_softmax=log), x, softmax(x, axis, log), tolerance, hardware)


@pytest.mark.parametrize(("log", "dtype"), [(False, "float32"), (True, "float16")])
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(shape=st.lists(st.sampled_from([1, 2, 21, 37]), min_size=1, max_size=4), data=st.data())
def test_every_candidate_on_any_axis_of_any_shape(log, dtype, shape, data):
    axis = data.draw(st.integers(-len(shape), len(shape) - 1))
    assert len(check(random(*shape, low=-6, high=6, dtype=dtype), axis, log)) >= 3


@pytest.mark.parametrize("shape", [(37, 1000), (3, 8192), (2, 40001), (2, 70, 1100), (1, 2400, 19), (300, 2), (99, 21)])
def test_long_and_many_lines(shape):
    check(random(*shape, low=-6, high=6))


@pytest.mark.parametrize(("log", "dtype"), [(True, "float32"), (False, "float16")])
@pytest.mark.parametrize("shape", [(5, 1000), (2, 21, 64)])
def test_the_other_pairs_of_type_and_logarithm(shape, log, dtype):
    check(random(*shape, low=-6, high=6, dtype=dtype), log=log)


@pytest.mark.parametrize("shape", [(5, 21), (2, 21, 37)])
def test_narrower_vector_units(shape):
    check(random(*shape), hardware=("avx2", "neon"))


@pytest.mark.parametrize("log", [False, True])
@pytest.mark.parametrize("shape", [(8, 1000), (8, 21, 37)])
def test_huge_infinite_and_missing_values(shape, log):
    x = random(*shape)
    x[0] *= 1e30
    x[1] -= 1e4
    x[2, ::2], x[3, :-1], x[4], x[5, 3], x[6, 7] = -np.inf, -np.inf, -np.inf, np.nan, np.inf
    check(x[:1], log=log)
    check(x[1:], log=log)


def test_vectors_of_neighbouring_lines(monkeypatch):
    monkeypatch.setattr("ocl4dnn.ops.softmax.gpu._LEAST_SIDEWAYS_SIZE", 0)
    assert any("gpu_sideways" in label for label in check(random(3, 21, 10, 22, dtype="float16")))


def test_small_probabilities_are_accurate_too():
    x = np.linspace(-80, 0, 1000, dtype=np.float32)[None]
    for label, (got,) in sweep_layer(Softmax(), [x], open_device()):
        np.testing.assert_allclose(got, softmax(x), rtol=1e-5, err_msg=label)


@pytest.mark.parametrize("shape", [(4301, 1000), (1, 5, 2**20)])
def test_a_result_too_large_for_the_cache(shape):
    x = random(*shape)
    assert_close(Softmax()(x), softmax(x))


@pytest.mark.parametrize("view", [np.s_[:, 1:], np.s_[..., ::2], np.s_[::-1, ::-1], np.s_[:, :, 1:, 2:]])
def test_strided_device_arrays(view):
    x = random(3, 21, 5, 8)
    on_device = pyopencl.array.to_device(open_device().new_queue(), x)
    for axis in (1, 3):
        assert_close(Softmax(axis=axis)(on_device[view]).get(), softmax(x[view], axis))


@pytest.mark.parametrize("shape", [(37, 1000), (2, 21, 37), (300, 2), (99, 21)])
def test_in_place(shape):
    x = random(*shape)
    on_device = pyopencl.array.to_device(open_device().new_queue(), x)
    assert_close(Softmax()(on_device, out=on_device).get(), softmax(x))


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 4e-3)])
def test_a_pyramid_after_a_convolution_adds_no_program(precision, tolerance):
    text = input_layer("data", 1, 3, 30, 41) + (
        'layer { name: "conv" type: "Convolution" bottom: "data" top: "conv" '
        'convolution_param { num_output: 2 kernel_size: 1 weight_filler { type: "gaussian" } } }'
        'layer { name: "prob" type: "Softmax" bottom: "conv" top: "prob" }'
    )
    net, programs, counts = make_net(text, precision=precision), open_device().programs, set()
    for plane in [(30, 41), (16, 16), (3, 4), (1, 2), (1, 1)]:
        net.blobs["data"].reshape(1, 3, *plane)
        net.blobs["data"].data[...] = x = random(1, 3, *plane)
        got = net.forward()["prob"]
        assert_close(got, softmax(np.einsum("oi,nihw->nohw", net.params["conv"][0].data[:, :, 0, 0], x)), tolerance)
        counts.add(sum(source.file.startswith("softmax") for source in programs._loaded))
    assert len(counts) == 1


def test_empty_blobs_stay_empty():
    assert [Softmax()(np.zeros(shape)).shape for shape in [(0, 5), (5, 0)]] == [(0, 5), (5, 0)]


@pytest.mark.parametrize(("shape", "axis"), [((4,), 1), ((2, 3), -3), ((), 0)])
def test_an_axis_out_of_range(shape, axis):
    with pytest.raises(ocl4dnn.Error, match=f"axis {axis} is out of range"):
        Softmax(axis=axis)(np.zeros(shape))


@pytest.mark.parametrize(("beta", "log"), [(0.25, False), (3, True), (-2, False)])
@pytest.mark.parametrize("shape", [(3, 301), (2, 5, 37)])
def test_beta_scales_the_scores(shape, beta, log):
    x = 5 * random(*shape)
    sweep(Softmax(beta=beta, log_softmax=log), x, softmax(beta * x.astype(float), log=log))


@pytest.mark.parametrize("shape", [(3, 301), (2, 5, 37), (19, 3)])
def test_a_logarithm_near_zero_keeps_its_digits(shape):
    x = random(*shape)
    x[:, 1] = 40
    x[0, 2] = 40  # two greatest values share the probability
    rest = np.where(x == 40, 0, np.exp(x.astype(float) - 40)).sum(axis=1)
    rest[0] += 1
    for label, (got,) in sweep_layer(Softmax(log_softmax=True), [x], open_device()):
        np.testing.assert_allclose(got[:, 1], -np.log1p(rest), rtol=1e-4, err_msg=label)
