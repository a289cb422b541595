"""On a CPU, a convolution after a ReLU skips the zeros, and gives what it would without skipping."""

import numpy as np
import pytest

from ocl4dnn.net import executor_of
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.runtime.discovery import open_device
from tests.harness import input_layer, make_net, random
from tests.layers.helpers import text_of
from tests.layers.samples import FILLED

LAST = text_of("Convolution", f"convolution_param {{ num_output: 128 kernel_size: 1 {FILLED} }}", ["b"], ["y"], "last")
RELU = text_of("ReLU", "", ["x"], ["a"], "relu")


@pytest.fixture(autouse=True)
def _on_a_cpu():
    if open_device().capabilities.is_gpu:
        pytest.skip("only CPUs skip zeros")


def net_of(before, channels=128):
    return make_net(input_layer("x", 1, channels, 6, 5) + before + LAST)


def last_bound(net):
    return [bound for bound in executor_of(net).last_ops() if isinstance(bound.op, Convolution)][-1]


def then(kind, settings="", bottoms=("a",)):
    return RELU + text_of(kind, settings, list(bottoms), ["b"], "next")


@pytest.mark.parametrize(
    ("before", "channels", "is_rectified"),
    [
        (text_of("ReLU6", "", ["x"], ["b"]), 128, True),
        (text_of("Clip", "clip_param { min: 0 max: 1 }", ["x"], ["b"]), 128, True),
        (text_of("Clip", "clip_param { min: -1 max: 1 }", ["x"], ["b"]), 128, False),
        (text_of("ReLU", "relu_param { negative_slope: 0.1 }", ["x"], ["b"]), 128, False),
        (then("Sigmoid"), 128, False),
        (then("Concat", bottoms="aa"), 128, True),
        (then("Concat", bottoms="xa"), 128, False),
        (then("Pooling", "pooling_param { kernel_size: 2 }"), 128, True),
        (then("Pooling", "pooling_param { kernel_size: 2 }"), 64, False),
    ],
)
def test_the_planner_knows_where_zeros_are(before, channels, is_rectified):
    net = net_of(before, channels)
    net.forward()
    assert last_bound(net).op.rectified == is_rectified
    if open_device().capabilities.vector_width >= 8:
        assert (last_bound(net).candidate == "cpu_sparse") == is_rectified


@pytest.mark.parametrize("weight", [0.5, np.inf, np.nan])
def test_skipping_changes_no_value_even_where_zero_meets_infinity(weight):
    x = np.rint(8 * random(1, 128, 6, 5))  # sums of such numbers are exact in any order
    x[0, 7, 2, 2] = np.nan
    results = {}
    for name in "cpu_sparse", "direct":
        net = net_of(text_of("ReLU", "", ["x"], ["b"]))
        for blob in net.params["last"]:
            blob.data[...] = np.rint(8 * random(*blob.shape, seed=1))
        net.params["last"][0].data[3, 70] = weight
        net.forward(x=x)
        offered = [item.name for item in last_bound(net).op.candidates(open_device().capabilities)]
        forced = name if name in offered else next(other for other in offered if other != "cpu_sparse")
        executor_of(net).configure(candidate=forced)
        results[name] = net.forward(x=x)["y"]
        assert last_bound(net).candidate == forced
    np.testing.assert_array_equal(*results.values())
    with np.errstate(invalid="ignore"):
        spoiled = np.isnan(np.maximum(x[0, 70], 0) * weight) | np.isnan(x[0, 7])
    np.testing.assert_array_equal(np.isnan(results["cpu_sparse"][0, 3]), spoiled)


def test_an_image_has_the_same_bits_beside_any_other():
    net = make_net(input_layer("x", 3, 128, 5, 5) + text_of("ReLU", "", ["x"], ["b"]) + LAST)
    executor_of(net).configure(candidate="cpu_sparse")
    image, other = random(2, 128, 5, 5)
    first = net.forward(x=np.array([image, image, other]))["y"].copy()
    second = net.forward(x=np.array([other, -other, image]))["y"]
    assert last_bound(net).candidate == "cpu_sparse"
    np.testing.assert_array_equal(first[0], first[1])
    np.testing.assert_array_equal(first[0], second[2])
