"""A 1x1 convolution, a depthwise one and perhaps another 1x1 one in one kernel on a CPU."""

from dataclasses import replace

import numpy as np
import pytest

from ocl4dnn.engine import proofs
from ocl4dnn.net import executor_of
from ocl4dnn.ops.constant import Given
from ocl4dnn.ops.convolution import Convolution, cpu_depthwise
from ocl4dnn.ops.convolution.joined import parts_of
from ocl4dnn.ops.functions import ADD, AT_MOST, RELU
from ocl4dnn.ops.steps import Step
from ocl4dnn.ops.tensor import Tensor
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import sweep_ops
from tests.harness import assert_close, input_layer, make_net, random
from tests.ops.convolutions import reference

RELU6 = Step(RELU), Step(AT_MOST, (6.0,))


@pytest.fixture
def device():
    if open_device().capabilities.is_gpu:
        pytest.skip("the kernel is for CPUs")
    return open_device()


def sweep_block(device, shape, wide, outputs, stride, pad, hardware=(), residual=False):
    """Checks every candidate, and returns their labels. `outputs` is 0 for a block without a last layer."""
    inputs = {(source := Tensor.new(shape)): (want := random(*shape))}
    layers = [(wide, 1, 1, (0, 0), 1, RELU6), (wide, 3, stride, pad, wide, RELU6), (outputs, 1, 1, (0, 0), 1, ())]
    ops = []
    for count, window, step, border, groups, steps in layers[: 3 if outputs else 2]:
        weights, bias = 2 * random(count, want.shape[1] // groups, window, window), random(count, seed=len(ops))
        want = reference(want, weights, bias, (step, step), border, (1, 1), groups, False)
        want = want.clip(0, 6) if steps else want
        if residual and not steps:
            inputs[other := Tensor.new(want.shape)] = random(*want.shape, seed=7)
            want, steps = want + inputs[other], (Step(ADD, (other,)),)
        geometry = {"stride": (step, step), "pad": border, "groups": groups, "steps": steps}
        ops.append(Convolution(source, source := Tensor.new(want.shape), Given(weights), Given(bias), **geometry))
    labels = []
    for label, (got,) in sweep_ops(ops, inputs, [source], device, hardware):
        assert_close(got, want, label=label)
        labels.append(label)
    return labels


@pytest.mark.parametrize("outputs", [0, 19])
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("plane", [(1, 1), (2, 5), (9, 1), (7, 7), (3, 56), (3, 57), (4, 113), (61, 3), (30, 30)])
def test_planes_from_a_pixel_to_several_strips(device, plane, stride, outputs):
    assert "native/cpu_expanded" in sweep_block(device, (3, 9, *plane), 53, outputs, stride, (1, 1))


@pytest.mark.parametrize("pad", [(0, 0), (0, 1), (1, 0)])
@pytest.mark.parametrize("stride", [1, 2])
def test_without_padding(device, stride, pad):
    assert "native/cpu_expanded" in sweep_block(device, (2, 6, 8, 60), 40, 16, stride, pad)


@pytest.mark.parametrize(("wide", "outputs"), [(9, 1), (32, 16), (48, 33), (96, 49), (130, 100), (400, 0)])
def test_every_share_of_a_last_block(device, wide, outputs):
    assert "native/cpu_expanded" in sweep_block(device, (1, 8, 9, 10), wide, outputs, 1, (1, 1))


@pytest.mark.parametrize("outputs", [0, 30])
def test_other_vector_units_and_a_residual(device, outputs):
    labels = sweep_block(device, (2, 30, 12, 59), 70, outputs, 1, (1, 1), ("avx512", "avx2", "neon"), residual=True)
    assert sum(label.endswith("/cpu_expanded") for label in labels) >= 3


def convolution(name, bottom, settings, after="ReLU"):
    text = f'layer {{ name: "{name}" type: "Convolution" bottom: "{bottom}" top: "{name}" convolution_param {{ '
    text += f'{settings} weight_filler {{ type: "xavier" }} }} }}'
    return text + f'layer {{ name: "{name}/after" type: "{after}" bottom: "{name}" top: "{name}" }}' * bool(after)


def block_net(device, wide=40, window="kernel_size: 3 pad: 1", outputs=8, after="ReLU", more="", **options):
    text = "force_backward: true " + input_layer("data", 2, 8, 20, 21)
    text += convolution("wide", "data", f"num_output: {wide} kernel_size: 1", after)
    text += convolution("filtered", "wide", f"num_output: {wide} group: {wide} {window}")
    text += convolution("narrow", "filtered", f"num_output: {outputs} kernel_size: 1", "")
    net = make_net(text + more, device=device, **options)
    for seed, blob in enumerate(blob for blobs in net.params.values() for blob in blobs):
        blob.data[...] = random(*blob.shape, seed=seed)
    return net


def joined(net):
    """The number of layers in each joined op of the last pass."""
    return [len(parts_of(own.op)) for own in executor_of(net).last_ops() if own.candidate == "cpu_expanded"]


@pytest.mark.parametrize(
    ("changes", "lengths"),
    [
        ({}, [3]),
        ({"outputs": 40}, [2]),
        ({"wide": 8, "outputs": 4}, [3]),
        ({"wide": 8}, []),
        ({"after": "PReLU"}, []),
        ({"after": "TanH"}, [3]),
        ({"window": "kernel_size: 5 pad: 2"}, []),
        ({"window": "kernel_size: 3 pad: 2"}, []),
        ({"window": "kernel_size: 3 dilation: 2"}, []),
        ({"window": "kernel_size: 3 stride_h: 1 stride_w: 2"}, []),
        ({"more": 'layer { name: "also" type: "AbsVal" bottom: "wide" top: "also" }'}, []),
        ({"more": 'layer { name: "also" type: "AbsVal" bottom: "filtered" top: "also" }'}, [2]),
        ({"precision": "fp16"}, []),
    ],
)
def test_what_is_joined(device, changes, lengths):
    net, apart, x = block_net(device, **changes), block_net(device, **changes, optimize=False), random(2, 8, 20, 21)
    got, want = net.forward(data=x), apart.forward(data=x)
    assert joined(net) == lengths
    for name in want:
        assert_close(got[name], want[name], 4e-3 if "precision" in changes else 1e-5)


def test_nan_reaches_only_its_own_windows_and_the_blobs_between_can_be_read(device):
    net, apart, x = block_net(device), block_net(device, optimize=False), random(2, 8, 20, 21)
    x[0, 3, 19, 20] = x[1, 0, 7, 0] = np.nan
    assert np.isnan(apart.forward(data=x)["narrow"]).sum() == 8 * (4 + 6)
    net.forward(data=x)
    assert joined(net) == [3]
    for name in "narrow", "filtered", "wide":
        assert_close(net.blobs[name].data, apart.blobs[name].data)


def test_a_size_has_the_same_bits_whichever_came_first(device):
    net = block_net(device)
    for plane in (20, 21), (3, 4), (70, 64), (1, 9):
        x = random(2, 8, *plane)
        np.testing.assert_array_equal(net.forward(data=x)["narrow"], block_net(device).forward(data=x)["narrow"])


def test_a_loop_of_backward_passes_finds_the_values_between(device):
    net, apart = block_net(device), block_net(device, optimize=False)
    for seed in range(3):
        x = random(2, 8, 20, 21, seed=seed)
        seeds = random(*apart.forward(data=x)["narrow"].shape)
        net.forward(data=x)
        assert_close(net.backward(narrow=seeds)["data"], apart.backward(narrow=seeds)["data"])


def block_op(net):
    net.forward()
    (op,) = (own.op for own in executor_of(net).last_ops() if own.candidate == "cpu_expanded")
    return op


def test_many_cores_compute_the_last_layer_apart(device):
    """Each would otherwise own one row, and expand three."""
    op = block_op(block_net(device.posing_as(compute_units=2), wide=1000))
    for cores, first in (2, "cpu_expanded"), (64, "separately"):
        assert next(op.candidates(replace(device.capabilities, compute_units=cores))).name == first


def test_a_proof_finds_a_fault_in_the_middle_layer(device, monkeypatch):
    net = block_net(device)
    net.params["wide"][0].data[...] = 0
    op, packed = block_op(net), cpu_depthwise._pack
    assert proofs.agrees(op, "cpu_expanded", device)
    monkeypatch.setattr(cpu_depthwise, "_pack", lambda *given: 2 * packed(*given))
    assert not proofs.agrees(op, "cpu_expanded", device)
