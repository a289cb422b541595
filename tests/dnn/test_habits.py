"""What programs get away with under OpenCV 4: wrong declared sizes, a fork after loading, threads on one net."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ocl4dnn
from tests.harness import assert_close, input_layer, make_net, random
from tests.models import convolution, layer, run_python, write_model

BODY = convolution("conv", "data", "conv", 2) + layer(
    "fc", "InnerProduct", "conv", "fc", "inner_product_param { num_output: 2 }"
)
TWICE = (
    input_layer("x", 1, 2) + layer("a", "Power", "x", "a", "power_param { scale: 2 }") + layer("b", "AbsVal", "a", "b")
)


@pytest.mark.parametrize("declared", [(1, 1, 1, 1), (-1, 3, -1, -1), (1, 3, 9, 9), (0, 0, 0, 0)])
def test_the_blob_that_is_set_decides_the_size(tmp_path, declared):
    right, weights = write_model(tmp_path, input_layer("data", 1, 3, 4, 5) + BODY)
    net, x = ocl4dnn.dnn.readNetFromCaffe((input_layer("data", *declared) + BODY).encode(), weights), random(2, 3, 4, 5)
    net.setInput(x)
    assert_close(net.forward(), ocl4dnn.Net(right, weights).forward(data=x)["fc"], 0)


def test_a_wrong_size_names_the_input():
    net = make_net(input_layer("data", 1, 3, 4, 5) + BODY)
    words = '"fc".*the input "data" was given 1x3x9x9, where the prototxt declares 1x3x4x5'
    with pytest.raises(ocl4dnn.Error, match=words):
        net.forward(data=random(1, 3, 9, 9))
    with pytest.raises(ocl4dnn.Error, match=words):
        net.reshape()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_net_that_was_only_loaded_runs_in_a_forked_worker():
    program = f"""
import os, ocl4dnn
net = ocl4dnn.dnn.readNetFromCaffe({TWICE.encode()})
net.setPreferableTarget(ocl4dnn.dnn.DNN_TARGET_CPU), net.getLayerNames()
if os.fork():
    os.wait()
else:
    net.setInput([[1, -2]])
    print(net.forward().tolist())
"""
    assert run_python("-c", program).stdout == "[[2.0, 4.0]]\n"


def test_each_thread_gets_the_answer_to_its_own_input():
    net = ocl4dnn.dnn.readNetFromCaffe(TWICE.encode())
    with ThreadPoolExecutor(1) as other:
        for value in (1, 5):
            net.setInput([[-value, 0]])
            other.submit(net.setInput, [[7], [8]]).result()
            assert net.forward("a").tolist() == [[-2 * value, 0]]
            assert net.forward("b").tolist() == [[2 * value, 0]]
            assert other.submit(net.forward).result().tolist() == [[14], [16]]


def test_one_thread_may_feed_another_also_after_a_warm_up():
    net = ocl4dnn.dnn.readNetFromCaffe(TWICE.encode())
    net.setInput(np.zeros((1, 2)))
    net.forward()
    with ThreadPoolExecutor(1) as feeder:
        for value in (1, 2, 3):
            feeder.submit(net.setInput, [[value, 0]]).result()
            assert net.forward().tolist() == [[2 * value, 0]]
