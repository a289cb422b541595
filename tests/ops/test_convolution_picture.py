"""A picture's convolution on matrix units, alone and with a MAX pooling. Without them, a CPU emulates the units."""

import numpy as np
import pytest

from ocl4dnn.net import executor_of
from ocl4dnn.ops.convolution import cpu, gpu, gpu_picture
from ocl4dnn.ops.convolution.gpu_program import has_ptx
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import poses
from tests.harness import assert_close, input_layer, make_net, random
from tests.layers import pooling_reference
from tests.ops.convolutions import emulate_ptx, reference, sweep_convolution

TOLERANCES = {"tf32": 1e-3, "fp16": 2e-3}
PICTURES = {
    "odd values": {"shape": (2, 3, 19, 37), "outputs": 20, "window": 3, "stride": 2, "pad": 1, "fused": True},
    "padded pixels": {"shape": (1, 3, 18, 5), "outputs": 70, "window": (2, 3), "stride": (2, 1), "pad": (0, 2)},
    "grey": {"shape": (1, 1, 7, 18), "outputs": 5, "window": (1, 5), "pad": (0, 2)},
}
POOLS = {
    "overlapping": {"kernel_size": 3, "stride": 2},
    "padded": {"kernel_size": 3, "stride": 2, "pad": 1},
    "apart": {"kernel_size": 2, "stride": 3, "round_mode": "FLOOR"},
}


@pytest.fixture
def device(monkeypatch):
    """One on which the kernel is expected to be the quickest, however small the picture."""
    if not has_ptx(open_device().capabilities):
        emulate_ptx(monkeypatch, 80)
    offers = gpu_picture.offers
    monkeypatch.setattr(gpu_picture, "offers", lambda *given: (own._replace(cost=0) for own in offers(*given)))
    monkeypatch.setattr(gpu, "_KINDS", (gpu_picture.offers,))
    return list(poses(open_device(), ["gpu"]).values())[-1]


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("picture", PICTURES)
def test_alone(device, monkeypatch, picture, precision):
    monkeypatch.setattr(cpu, "candidates", lambda op, device: ())
    labels = sweep_convolution(**PICTURES[picture], precision=precision, tolerance=TOLERANCES[precision])
    assert any(label.endswith("/mma_picture") for label in labels)


def pooling_net(device, precision, pool, after=""):
    settings = " ".join(f"{key}: {value}" for key, value in pool.items())
    text = input_layer("data", 2, 3, 35, 41)
    text += 'layer { name: "c" type: "Convolution" bottom: "data" top: "c" convolution_param {'
    text += " num_output: 40 kernel_size: 3 stride: 2 pad: 1 } }"
    text += f'layer {{ name: "p" type: "Pooling" bottom: "c" top: "p" pooling_param {{ {settings} }} }}{after}'
    net = make_net(text, device=device, precision=precision, strict=False)
    for seed, blob in enumerate(net.params["c"]):
        blob.data[...] = random(*blob.shape, seed=seed)
    return net


def convolved(net, x):
    return reference(x, *(blob.data for blob in net.params["c"]), (2, 2), (1, 1), (1, 1), 1, False)


def candidates(net):
    return {type(bound.op).__name__: bound.candidate for bound in executor_of(net).last_ops()}


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("pool", POOLS)
def test_with_a_pooling(device, pool, precision):
    """The second size is carried over from the first one's plan."""
    rectifies = pool == "padded"
    net = pooling_net(
        device, precision, POOLS[pool], 'layer { name: "r" type: "ReLU" bottom: "p" top: "p" }' * rectifies
    )
    for x in random(2, 3, 35, 41), random(2, 3, 9, 39):
        (want,) = pooling_reference.by_options(convolved(net, x), {"pool": "MAX", **POOLS[pool]})
        assert_close(net.forward(data=x)["p"], np.maximum(want, 0) if rectifies else want, TOLERANCES[precision])
        assert candidates(net)["Pooled"] == "mma_picture"
    assert_close(net.blobs["c"].data, convolved(net, x), TOLERANCES[precision])


def test_nan_reaches_only_its_own_windows(device):
    """In tf32, since the emulation of halves does not keep NaN."""
    net, x = pooling_net(device, "tf32", POOLS["overlapping"]), random(2, 3, 35, 41)
    x[0, 0, 10, 12] = np.nan
    got, middle = net.forward(data=x)["p"], convolved(net, x)
    assert_close(net.blobs["c"].data, middle, 1e-3)
    (want,) = pooling_reference.by_options(np.nan_to_num(middle, nan=-1e9), {"pool": "MAX", **POOLS["overlapping"]})
    assert_close(got, want, 1e-3)


def test_other_poolings_keep_their_own_launch(device):
    net = pooling_net(device, "tf32", {"pool": "AVE", **POOLS["overlapping"]})
    net.forward()
    assert "Pooled" not in candidates(net) and "Pool" in candidates(net)
