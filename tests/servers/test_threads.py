import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from ocl4dnn.layers.convolution import Convolution
from ocl4dnn.net import executor_of
from tests.harness import random
from tests.servers.support import output, small_net, start

INPUTS = [random(1 + seed % 2, 3, 16, 16, seed=seed) for seed in range(8)]


@pytest.fixture(autouse=True)
def hasty_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def side_by_side(work, count=4):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(work, range(count)))


def passes(net, rounds=1):
    return [net.forward(data=x)["out"].copy() for x in INPUTS * rounds]


def test_nets_on_separate_threads_share_weights_and_their_device_copies():
    owner = small_net()
    owner.params["conv"][0].data[...] *= 3
    want = passes(owner)

    def work(_):
        net = small_net()
        net.share_with(owner)
        np.testing.assert_equal(passes(net, 10), want * 10)
        return net

    def device_copies(net):
        return {id(held) for held in executor_of(net).last_pass[0].compiled.constants}

    assert all(device_copies(net) == device_copies(owner) != set() for net in side_by_side(work))


def test_one_layer_from_several_threads():
    layer = Convolution(num_output=16, kernel_size=3, pad=1, weight_filler={"type": "xavier"})
    results = side_by_side(lambda first: [layer(x) for x in INPUTS[first:] * 10])
    np.testing.assert_equal(results, [[layer(x) for x in INPUTS[first:]] * 10 for first in range(4)])


def test_calls_on_one_net_take_turns():
    net = small_net()
    want = [net.forward_all(data=x[:1])["out"] for x in INPUTS]
    got = side_by_side(lambda index: [net.forward_all(data=INPUTS[index][:1])["out"] for _ in range(50)])
    np.testing.assert_equal(got, [[item] * 50 for item in want[:4]])


@pytest.mark.parametrize("keeps_array", [False, True])
def test_an_edit_is_not_lost_to_a_pass_on_another_thread(keeps_array):
    mine, theirs = small_net(), small_net()
    theirs.share_with(mine)
    weights = mine.params["conv"][0].data[:]
    assert side_by_side(lambda _: passes(theirs), 1)[0][0].any()
    weights[...] = 0
    if keeps_array:
        assert not passes(mine)[0].any()
    else:
        del weights
    assert not side_by_side(lambda _: passes(theirs), 1)[0][0].any()


def test_passes_during_edits_end_on_the_last_values():
    owner, stop = small_net(), threading.Event()
    owner.params["conv"][0].data[...] = 0

    def work(index):
        if index == 0:
            for value in range(1, 201):
                owner.params["conv"][1].data[...] = value
                stop.wait(0.0005)
            return stop.set()
        net = small_net()
        net.share_with(owner)
        while not stop.is_set():
            assert 0 <= net.forward()["out"].min() <= 200
        return set(net.forward()["out"].flat)

    assert side_by_side(work, 3)[1:] == [{200}, {200}]


def test_the_same_input_gives_the_same_bits_whatever_came_before():
    net = small_net()
    want = passes(net)[0].tobytes().hex()
    net.forward(data=np.full((3, 3, 40, 40), np.nan))
    assert net.blobs["conv"].data.size and passes(net)[0].tobytes().hex() == want
    assert output(start('print(small_net().forward(data=random(1, 3, 16, 16))["out"].tobytes().hex())')).strip() == want


def test_a_thread_that_outlives_the_main_one_builds_kernels_and_feeds_large_inputs(tmp_path):
    script = """
def work():
    threading.main_thread().join()
    print(small_net().forward(data=random(3000, 3, 16, 16))["out"].shape)

threading.Thread(target=work).start()
"""
    assert output(start(script, {"OCL4DNN_CACHE": str(tmp_path)})) == "(3000, 16, 8, 8)\n"


@pytest.mark.parametrize("first_call", ["", "predict()"], ids=["only afterwards", "also before"])
def test_a_thread_that_outlives_the_main_one_decodes_pictures(first_call):
    script = f"""
from ocl4dnn.batch import Predictor

def predict():
    return Predictor("nets/shapes.prototxt", "nets/shapes.caffemodel")({{"path": ["nets/star.png"] * 3}})["prob"]

def work():
    threading.main_thread().join()
    print(predict().shape, predict().max() > 0.9)

{first_call}
threading.Thread(target=work).start()
"""
    assert output(start(script)) == "(3, 6) True\n"
