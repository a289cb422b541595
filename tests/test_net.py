"""What `Net` promises about blobs and parameters, whatever it fuses."""

import gc
import pickle
import weakref

import numpy as np
import pyopencl.array
import pytest

import ocl4dnn
from ocl4dnn.model import write_weights
from ocl4dnn.net import executor_of
from tests.harness import assert_close, input_layer, make_net, random

BODY = """
layer { name: "mix" type: "Convolution" bottom: "data" top: "mix" convolution_param { num_output: 5 kernel_size: 1 } }
layer { name: "act" type: "ReLU" bottom: "mix" top: "act" }
"""
TEXT = input_layer("data", 2, 6, 4, 3) + BODY
X, W, B = random(2, 6, 4, 3), random(5, 6, 1, 1), random(5)


def mixed(x, weights=W):
    return np.einsum("nchw,kc->nkhw", x.astype(np.float64), weights[:, :, 0, 0]) + B[:, None, None]


@pytest.fixture
def weights(tmp_path):
    write_weights(tmp_path / "w.caffemodel", "net", [("mix", "Convolution", [], [], [W, B])])
    return tmp_path / "w.caffemodel"


@pytest.fixture
def net(weights):
    return make_net(TEXT, weights)


def test_names_and_shapes_are_known_before_any_pass(net):
    assert (net.inputs, net.outputs, list(net.params)) == (["data"], ["act"], ["mix"])
    assert {name: blob.shape for name, blob in net.blobs.items()} == {
        "data": (2, 6, 4, 3), "mix": (2, 5, 4, 3), "act": (2, 5, 4, 3)
    }  # fmt: skip
    net.blobs["data"].reshape(1, 6, 9, 8)
    net.reshape()
    assert net.blobs["act"].shape == (1, 5, 9, 8)


def test_weights_and_phase_come_in_either_order(weights):
    nets = ocl4dnn.Net(TEXT.encode(), ocl4dnn.TEST, weights), ocl4dnn.Net(TEXT.encode(), weights, ocl4dnn.TEST)
    for net in (*nets, ocl4dnn.Net(TEXT.encode(), ocl4dnn.TEST, weights=weights)):
        np.testing.assert_array_equal(net.params["mix"][0].data, W)


def test_arrays_that_the_caller_holds_stay_attached(net):
    source, result = net.blobs["data"].data, net.blobs["act"].data
    for x in (X, -X):
        source[...] = x
        net.forward()
        assert_close(result, np.maximum(mixed(x), 0))


def test_a_fused_blob_shows_the_last_pass_whatever_changed_since(net):
    source = net.blobs["data"].data
    net.forward(data=X)
    source[...] = 0
    net.params["mix"][0].data[...] = 7
    assert_close(net.blobs["mix"].data, mixed(X))


def test_a_write_through_a_held_parameter_is_saved_but_leaves_the_last_pass_alone(weights, tmp_path):
    net = make_net(TEXT.replace('type: "ReLU"', 'type: "Power" power_param { scale: 2 }'), weights)
    held = net.params["mix"][0].data
    net.forward(data=X)
    held[...] = 7
    assert_close(net.blobs["mix"].data, mixed(X))
    net.save(tmp_path / "edited.caffemodel")
    assert (make_net(TEXT, tmp_path / "edited.caffemodel").params["mix"][0].data == 7).all()


def test_an_input_keeps_its_values_when_it_shrinks(net):
    net.forward(data=X)
    net.blobs["data"].reshape(1, 6, 4, 3)
    assert_close(net.forward()["act"], np.maximum(mixed(X[:1]), 0))


def test_a_blob_that_is_read_after_every_pass_gets_stored_with_the_same_bits(weights):
    net = make_net(TEXT + 'layer { type: "Softmax" bottom: "act" top: "prob" }', weights)
    seen = set()
    for _ in range(4):
        prob = net.forward(data=X)["prob"].tobytes()
        stored = [name for name in ("act", "mix") if not executor_of(net).store.memories[name].pending]
        seen.add((prob, net.blobs["act"].data.tobytes(), net.blobs["mix"].data.tobytes()))
    assert (len(seen), stored) == (1, ["act", "mix"])
    assert_close(net.forward(data=-X)["prob"].sum(axis=1), np.ones((2, 4, 3)))
    assert_close(net.blobs["act"].data, np.maximum(mixed(-X), 0))


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint8", ">f4"])
def test_inputs_of_any_real_type_and_order(net, dtype):
    x = np.asfortranarray((X * 9 + 9).astype(dtype))
    assert_close(net.forward(data=x)["act"], np.maximum(mixed(x), 0))


def test_an_array_given_to_forward_is_not_kept(net):
    x = X.copy()
    net.forward(data=x)
    x[...] = 0
    assert_close(net.blobs["data"].data, X)
    assert_close(net.forward()["act"], np.maximum(mixed(X), 0))


def test_an_edited_parameter_takes_effect(net):
    net.forward(data=X)
    net.params["mix"][0].data[...] *= 2
    assert_close(net.forward()["act"], np.maximum(mixed(X, 2 * W), 0))
    assert_close(net.blobs["mix"].data, mixed(X, 2 * W))


def test_a_first_layer_in_place_leaves_the_replay_its_input(weights):
    first = 'layer { type: "Power" bottom: "data" top: "data" power_param { shift: 1 } }'
    net = make_net(input_layer("data", *X.shape) + first + BODY, weights)
    net.forward(data=X)
    assert_close(net.blobs["mix"].data, mixed(X + 1))
    assert_close(net.blobs["data"].data, X + 1)


def test_shapes_may_change_on_every_pass(net):
    for shape in [(1, 6, 9, 9), (3, 6, 20, 11), (0, 6, 2, 2), (1, 6, 9, 9)]:
        x = random(*shape)
        assert_close(net.forward(data=x)["act"], np.maximum(mixed(x), 0))
        assert_close(net.blobs["mix"].data, mixed(x))


def test_a_range_of_layers_reads_and_writes_blobs(net):
    assert_close(net.forward(end="mix", data=X)["mix"], mixed(X))
    net.blobs["mix"].data[...] *= -1
    assert_close(net.forward(start="act")["act"], np.maximum(-mixed(X), 0))


def test_the_steady_state_builds_and_allocates_nothing(net, monkeypatch):
    net.forward(data=X)
    monkeypatch.setattr("ocl4dnn.executor.segment.Plan", None)
    monkeypatch.setattr("ocl4dnn.runtime.memory.Buffer", None)
    assert_close(net.forward(data=-X)["act"], np.maximum(mixed(-X), 0))


def test_device_arrays_go_in_and_come_out(net):
    result = net.forward_on_device(data=pyopencl.array.to_device(net.queue, X))["act"]
    assert_close(result.get(), np.maximum(mixed(X), 0))
    for name, want in {"data": X, "mix": mixed(X), "act": np.maximum(mixed(X), 0)}.items():
        assert_close(net.blobs[name].data, want)


def test_an_input_without_a_declared_shape_is_sized_by_the_caller(weights):
    net = make_net('input: "data"' + BODY, weights)
    with pytest.raises(ocl4dnn.Error, match=r'no shape for "data"'):
        net.forward()
    assert_close(net.forward(data=X)["act"], np.maximum(mixed(X), 0))


def test_a_failed_pass_leaves_no_stale_values_and_a_working_net(net):
    net.forward(data=X)
    with pytest.raises(ocl4dnn.Error, match=r'"mix".*7'):
        net.forward(data=random(2, 7, 4, 3))
    with pytest.raises(ocl4dnn.Error, match="failed"):
        net.blobs["mix"].data  # noqa: B018
    assert_close(net.forward(data=X)["act"], np.maximum(mixed(X), 0))


def test_a_layer_that_the_weights_lack_must_be_written_first(weights):
    text = TEXT.replace('name: "mix"', 'name: "mix2"')
    net = make_net(text, weights)
    assert net.params["mix2"][0].data.shape == W.shape  # a look is not a write
    with pytest.raises(ocl4dnn.Error, match=r'"mix2".*no weights.*did you mean "mix"'):
        net.forward()
    net.params["mix2"][0].data[...], net.params["mix2"][1].data[...] = W, 0
    assert_close(net.forward(data=X)["act"], np.maximum(mixed(X) - B[:, None, None], 0))
    assert not make_net(text, weights, strict=False).forward(data=X)["act"].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.forward(date=X), r'no blob "date"; did you mean "data"'),
        (lambda net: net.forward(blobs=["mux"]), r'no blob "mux"'),
        (lambda net: net.forward(X), r"by keyword, as in forward\(data="),
        (lambda net: net.forward({"data": X}), r"by keyword"),
        (lambda net: net.forward(mix=mixed(X)), r'"mix".*not an input.*start='),
        (pickle.dumps, r"cannot be pickled"),
        (lambda net: net.forward(end="nope"), r'no layer "nope"'),
        (lambda net: net.forward(start="act", end="mix"), r"comes after"),
        (lambda net: net.forward(data="text"), r'"data".*real numbers'),
        (lambda net: net.blobs["data"].reshape(1, -2), "negative"),
        (lambda net: net.blobs["data"].reshape(1.5), "whole numbers"),
        (lambda net: net.blobs["data"].reshape(10**5, 6, 10**4, 10**4), r"240 TB"),
        (lambda net: make_net(TEXT, precision="int8"), "precision"),
    ],
)
def test_wrong_calls_are_named(net, call, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        call(net)


def test_a_dropped_net_is_freed_without_the_cycle_collector(weights):
    net = make_net(TEXT, weights)
    result = net.forward(data=X)["act"]
    stream = weakref.ref(executor_of(net).stream)
    gc.disable()
    try:
        del net
        assert stream() is None
    finally:
        gc.enable()
    assert_close(result, np.maximum(mixed(X), 0))
