"""A picture's convolution and its MAX pooling in one kernel on a CPU."""

import numpy as np
import pytest

from ocl4dnn.engine import proofs
from ocl4dnn.ops.constant import Given
from ocl4dnn.ops.convolution import Convolution, cpu_pooled
from ocl4dnn.ops.functions import ADD
from ocl4dnn.ops.pool import Pool
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.ops.window import Axis
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import sweep_ops
from tests.harness import assert_close, random
from tests.layers import pooling_reference
from tests.ops.convolutions import reference
from tests.ops.pooled_pictures import FORMS, OVERLAPPING, RELU, Pair, check_backward_loop, joined_op

CONVOLUTION = FORMS["odd values"][:-2]


@pytest.fixture
def device():
    if open_device().capabilities.is_gpu:
        pytest.skip("the kernel is for CPUs")
    return open_device()


@pytest.mark.parametrize(
    ("pool", "after"),
    [
        (OVERLAPPING, ""),
        (OVERLAPPING | {"pad": 1}, RELU),
        (OVERLAPPING | {"pad": 2, "round_mode": "CEIL_INSIDE"}, ""),
        ({"kernel_size": 3, "stride": [1, 3], "round_mode": "FLOOR"}, ""),
        ({"kernel_size": 2, "stride": 2}, ""),
        ({"kernel_size": 2, "pad": [1, 0]}, RELU),
    ],
)
@pytest.mark.parametrize("cores", [1, 5, 64])
def test_each_window_from_a_tiny_picture_to_one_of_several_segments(device, pool, after, cores):
    pair = Pair(device.posing_as(compute_units=cores), "fp32", *CONVOLUTION, pool, after)
    for plane in (35, 53), (5, 5), (6, 8), (120, 14), (9, 490):
        x = random(2, 3, *plane)
        assert_close(pair.net.forward(data=x)["p"], pair.pooled(x))
        assert pair.is_joined


@pytest.mark.parametrize(
    ("form", "precision"), [("residual network", "fp32"), ("spare values", "fp32"), ("odd values", "fp16")]
)
def test_other_convolutions_and_half_storage(device, form, precision):
    pair = Pair(device, precision, *FORMS[form])
    x = random(*pair.shape)
    assert_close(pair.net.forward(data=x)["p"], pair.pooled(x), 2e-3 if precision == "fp16" else 1e-5)
    assert pair.is_joined


def test_other_vector_units_on_poisoned_memory_with_an_operand_for_each_pixel(device):
    x, weights, bias, added = random(3, 2, 30, 33), random(21, 2, 3, 3), random(21), random(3, 21, 28, 31, seed=1)
    convolved = reference(x, weights, bias, (1, 1), (0, 0), (1, 1), 1, False) + added
    (want,) = pooling_reference.by_options(convolved, {"pool": "MAX"} | OVERLAPPING)
    source, other, between, target = (Tensor.new(array.shape) for array in (x, added, added, want))
    ops = [
        Convolution(source, between, Given(weights), Given(bias), steps=(Step(ADD, (other,)),)),
        Pool(between, target, "MAX", Axis(28, 3, 2), Axis(31, 3, 2), rounding="CEIL"),
    ]
    results = dict(sweep_ops(ops, {source: x, other: added}, [target], device, ("avx512", "avx2", "neon")))
    assert sum(label.endswith("/cpu_pooled") for label in results) >= 3
    for label, (got,) in results.items():
        assert_close(got, want, label=label)


@pytest.mark.parametrize(
    "pool",
    [
        OVERLAPPING | {"pool": "AVE"},
        {"kernel_size": 4},
        {"kernel_size": 2, "stride": 3, "round_mode": "FLOOR"},
        OVERLAPPING | {"dilation": 2},
    ],
)
def test_other_poolings_stay_apart(device, pool):
    pair = Pair(device, "fp32", *CONVOLUTION, pool, "")
    x = random(*pair.shape)
    assert_close(pair.net.forward(data=x)["p"], pair.pooled(x))
    assert not pair.is_joined


def test_nan_and_infinity_give_the_bits_of_the_layers_apart_and_the_blob_between_can_be_read(device):
    joined, apart = (Pair(device, "fp32", *CONVOLUTION, OVERLAPPING, "", optimize=flag) for flag in (True, False))
    x = random(*joined.shape)
    x[0, 0, 10, 12], x[0, 1, 20:, :20], x[1, 2, 3, 40] = np.nan, np.nan, np.inf
    want = apart.net.forward(data=x)["p"]
    assert want.min() == np.finfo(np.float32).min and want.max() == np.inf
    np.testing.assert_array_equal(joined.net.forward(data=x)["p"], want)
    assert joined.is_joined
    np.testing.assert_array_equal(joined.net.blobs["c"].data, apart.net.blobs["c"].data)


def test_a_loop_of_backward_passes_finds_the_values_between(device):
    check_backward_loop(device, "fp32", 1e-5)


def test_a_proof_finds_a_fault(device, monkeypatch):
    op = joined_op(Pair(device, "fp32", *FORMS["odd values"]))
    assert proofs.agrees(op, "cpu_pooled", device)
    monkeypatch.setattr(cpu_pooled, "_LEAST_FLOAT", 0.0)
    assert not proofs.agrees(op, "cpu_pooled", device)
