"""Arrays behave as those of Caffe on a CPU, on a device that shares the host's memory and on one that does not."""

import copy

import numpy as np
import pyopencl as cl
import pyopencl.array
import pyopencl.tools
import pytest

from ocl4dnn.net import executor_of
from ocl4dnn.runtime.discovery import open_device
from tests.harness import input_layer, make_net, random

X = np.float32([[-1, 2, -3, 4]])


def layer(name, kind, bottoms, tops=None, param=""):
    wires = [f'bottom: "{blob}"' for blob in bottoms.split()] + [f'top: "{blob}"' for blob in (tops or name).split()]
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(wires)} {param} }}\n'


DOUBLE = layer("a", "Power", "x", param="power_param { scale: 2 }")
CHAIN = DOUBLE + layer("b", "Power", "a", param="power_param { shift: 1 }")


@pytest.fixture(params=["own", "discrete"])
def net_of(request):
    device = copy.copy(open_device())
    device.shares_memory &= request.param == "own"
    return lambda text, shape=(1, 4): make_net(input_layer("x", *shape) + text, device=device)


def launched(net):
    return [id(bound) for bound in executor_of(net).last_ops()]


@pytest.mark.parametrize("view", [lambda a: a, lambda a: a[0, ::-1][::-1], np.ravel, memoryview])
def test_each_pass_fills_a_held_array(net_of, view):
    net = net_of(CHAIN)
    held = view(net.blobs["a"].data)
    for factor in (1, 10, -2):
        net.forward(x=factor * X)
        assert np.ravel(held).tolist() == (2 * factor * X[0]).tolist()


def test_a_pass_on_the_device_fills_a_held_array_too(net_of):
    net = net_of(CHAIN)
    held = net.blobs["a"].data
    net.forward_on_device(x=X)
    assert held.tolist() == (2 * X).tolist()


def test_a_write_through_a_held_array_reaches_the_next_layers(net_of):
    net = net_of(CHAIN)
    held = net.blobs["a"].data
    for value in (100, 7):
        net.forward(x=X)
        held[...] = value
        assert net.forward(start="b")["b"].tolist() == [[value + 1] * 4]


def test_a_held_input_may_be_refilled_before_an_inner_blob_is_read(net_of):
    net = net_of(CHAIN)
    held = net.blobs["x"].data
    for factor in (1, 2, 3):
        held[...] = factor * X
        net.forward()
        held[...] = 0
        assert net.blobs["a"].data.tolist() == (2 * factor * X).tolist()


def test_an_array_that_was_dropped_costs_nothing(net_of):
    net = net_of(CHAIN)
    net.forward(x=X)
    plain = launched(net)
    held = net.blobs["a"].data
    net.forward(x=X)
    assert launched(net) != plain
    del held
    for _ in range(3):
        net.forward(x=X)
    assert launched(net) == plain


def test_a_sweep_through_one_held_weight_array(net_of):
    net = net_of(layer("s", "Scale", "x"))
    weights, seen = net.params["s"][0].data[1:], []
    for value in (2, 3, 4):
        weights[...] = value
        seen.append(net.forward(x=X)["s"][0, 1])
    assert seen == [4, 6, 8]


@pytest.mark.parametrize("holds", [False, True])
def test_reading_a_weight_does_not_plan_again(net_of, holds):
    net, held = net_of(layer("s", "Scale", "x")), []
    net.forward(x=X)
    first = executor_of(net).last_ops()
    for _ in range(3):
        assert net.params["s"][0].data.sum() == 4
        held += [net.params["s"][0].data] * holds
        net.forward(x=X)
        assert launched(net) == list(map(id, first))


def test_an_edit_after_a_pass_leaves_its_blobs_alone(net_of):
    net = net_of(layer("s", "Scale", "x") + layer("b", "AbsVal", "s"))
    weights = net.params["s"][0].data
    net.forward(x=X)
    weights[...] = 9
    assert net.blobs["s"].data.tolist() == X.tolist()


def test_the_parameters_are_not_gathered_anew_for_each_use(net_of):
    net = net_of(layer("s", "Scale", "x"))
    assert net.params is net.params


@pytest.mark.parametrize(
    "view", [("Flatten", ""), ("Split", ""), ("Reshape", "reshape_param { shape { dim: [1, -1] } }")]
)
def test_some_tops_are_their_bottoms_memory(net_of, view):
    shared = DOUBLE + layer("v", view[0], "a", param=view[1])
    net = net_of(shared + layer("b", "Power", "v"))
    net.forward(x=X)
    net.blobs["a"].data[...] = 7
    assert net.forward(start="b")["b"].tolist() == [[7] * 4]
    net = net_of(shared + layer("relu", "ReLU", "v", "v") + layer("sum", "Eltwise", "a v"))
    assert net.forward(x=X)["sum"].tolist() == [[0, 8, 0, 16]]
    assert net.blobs["a"].data.tolist() == [[0, 4, 0, 8]]


def test_an_inner_blob_keeps_its_values_when_it_is_reshaped(net_of):
    net = net_of(CHAIN, (2, 2))
    net.forward(x=X.reshape(2, 2))
    net.blobs["a"].reshape(1, 2)
    assert net.forward(start="b")["b"].tolist() == [[-1, 5]]


def test_forward_all_takes_five_axes(net_of):
    clips = random(5, 1, 2, 2, 2)
    np.testing.assert_array_equal(net_of(DOUBLE, (2, 1, 2, 2, 2)).forward_all(x=clips)["a"], 2 * clips)


def test_an_input_in_shared_virtual_memory(net_of):
    net = net_of(DOUBLE)
    try:
        array = cl.array.to_device(net.queue, X, allocator=cl.tools.SVMAllocator(net.queue.context, queue=net.queue))
    except (cl.Error, AttributeError):
        pytest.skip("the device has no shared virtual memory")
    assert net.forward_on_device(x=array)["a"].get().tolist() == (2 * X).tolist()


def test_a_blob_has_the_same_bits_however_often_it_was_read(net_of):
    product = 'inner_product_param { num_output: 16 weight_filler { type: "gaussian" } }'
    text = layer("fc", "InnerProduct", "x", param=product)
    text += layer("feature", "Scale", "fc", param='scale_param { filler { type: "gaussian" } }')
    net, x = net_of(text + layer("out", "Concat", "feature fc"), (3, 320)), random(3, 320)
    seen = {(net.forward(x=x)["out"].tobytes(), net.blobs["feature"].data.tobytes()) for _ in range(5)}
    assert len(seen) == 1
