"""Whatever the planner does to a net, every blob keeps its values."""

import numpy as np
import pytest

from ocl4dnn.net import executor_of
from ocl4dnn.ops.convolution import Convolution
from ocl4dnn.runtime.discovery import open_device
from tests.harness import assert_close, input_layer, make_net, random
from tests.models import layer
from tests.plan.random_nets import RandomNet


def check_random_net(seed, tolerance=1e-5, **options):
    model = RandomNet(seed)
    net = make_net(model.text, **options)
    for name, blobs in net.params.items():
        for blob, values in zip(blobs, model.params[name], strict=True):
            blob.data[...] = values
    outputs = {name: array.copy() for name, array in net.forward(data=model.input).items()}
    for name, want in model.blobs.items():
        got = outputs[name] if name in outputs else net.blobs[name].data
        assert got.shape == want.shape
        assert np.abs(got - want).max() <= tolerance * max(np.abs(want).max(), 1), f"{name} in\n{model.text}"


@pytest.mark.parametrize("seed", range(30))
def test_random_nets(seed):
    check_random_net(seed, optimize=seed % 10 > 0)


@pytest.mark.parametrize("seed", range(30, 33))
def test_random_nets_in_half_precision(seed):
    check_random_net(seed, 1e-2, precision="fp16")


@pytest.mark.parametrize("seed", range(33, 36))
def test_random_nets_laid_out_for_a_gpu(seed):
    check_random_net(seed, device=open_device().posing_as(is_gpu=True, vector_width=4, max_group_size=256))


def convolution(name, bottom, outputs=16):
    param = f'num_output: {outputs} kernel_size: 1 weight_filler {{ type: "xavier" }}'
    wires = f'bottom: "{bottom}" top: "{name}"'
    return f'layer {{ name: "{name}" type: "Convolution" {wires} convolution_param {{ {param} }} }}\n'


def in_place(kind, blob, param=""):
    return f'layer {{ name: "{blob}_{kind}" type: "{kind}" bottom: "{blob}" top: "{blob}" {param} }}\n'


def planned(text):
    return [timing.bound.op for timing in executor_of(make_net(input_layer("data", 2, 3, 5, 5) + text)).profile()]


def test_a_residual_block_is_one_launch_for_each_convolution():
    text = convolution("a", "data") + convolution("b", "a") + in_place("BatchNorm", "b") + in_place("Scale", "b")
    text += 'layer { name: "sum" type: "Eltwise" bottom: "a" bottom: "b" top: "sum" }' + in_place("ReLU", "sum")
    _, second, _ = planned(text)  # the last makes the output dense
    assert [origin.position for origin in second.origins] == [2, 3, 4, 5, 6]
    assert len(second.steps) == 2, "BatchNorm and Scale are in the weights"


@pytest.mark.parametrize(
    "window", ["kernel_size: 2 stride: 2", "pool: AVE kernel_size: 3 pad: 1", "pool: AVE kernel_size: 7 pad: 3"]
)
def test_a_relu_joins_the_pooling_before_it(window):
    text = f'layer {{ name: "p" type: "Pooling" bottom: "data" top: "p" pooling_param {{ {window} }} }}'
    net, x = make_net(input_layer("data", 2, 3, 9, 9) + text + in_place("ReLU", "p")), random(2, 3, 9, 9) - 0.1
    x[0, 0, :2, :2] = np.nan
    want = np.maximum(net.forward(data=x, end="p")["p"], 0)
    np.testing.assert_array_equal(net.forward(data=x)["p"], want)
    assert (want == 0).any() and len(executor_of(net).last_ops()) == 1


def test_concat_and_slice_cost_no_launch():
    text = convolution("a", "data") + convolution("b", "data", 26)
    text += 'layer { name: "join" type: "Concat" bottom: "a" bottom: "b" top: "join" }'
    text += 'layer { type: "Slice" bottom: "join" top: "x" top: "y" slice_param { slice_point: 32 } }'
    text += convolution("c", "x") + convolution("d", "y")
    *convolutions, _, _ = planned(text)  # the last two make the outputs dense
    assert all(isinstance(op, Convolution) for op in convolutions)
    assert [origin.position for op in convolutions for origin in op.origins] == [1, 2, 5, 6]


def test_a_deep_net_reuses_its_buffers():
    text = input_layer("c0", 1, 16, 8, 8) + "".join(convolution(f"c{i + 1}", f"c{i}") for i in range(12))
    fast, plain = make_net(text), make_net(text, optimize=False)
    x = random(1, 16, 8, 8)
    assert_close(fast.forward(c0=x)["c12"], plain.forward(c0=x)["c12"])
    assert executor_of(fast).stream.workspace_bytes <= 3 * x.nbytes


def test_a_mask_joined_to_half_precision_features_stays_exact():
    text = input_layer("data", 1, 3, 80, 80) + convolution("a", "data")
    text += layer("pool", "Pooling", "a", "pooled mask", "pooling_param { kernel_size: 2 stride: 2 }")
    text += layer("join", "Concat", "pooled mask", "both") + layer("part", "Slice", "both", "values places")
    net = make_net(text, precision="fp16")
    places = net.forward(data=random(1, 3, 80, 80))["places"]
    assert (places[..., -1, :] % 2).any(), "halves above 2048 are even"
    np.testing.assert_array_equal(places, net.blobs["mask"].data)


def test_boxes_that_a_half_precision_layer_refines_stay_exact():
    text = input_layer("data", 1, 1, 1, 4100) + input_layer("rois", 1, 5) + input_layer("hidden", 1, 8)
    text += layer("deltas", "InnerProduct", "hidden", "deltas", "inner_product_param { num_output: 5 }")
    text += layer("refine", "Eltwise", "rois deltas", "refined")
    text += layer("pool", "ROIPooling", "data refined", "out", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }")
    columns = np.arange(4100).reshape(1, 1, 1, -1)
    assert make_net(text, precision="fp16").forward(data=columns, rois=[[0, 4090, 0, 4097, 0]])["out"].item() == 4097


def test_a_very_long_chain_of_affine_layers_after_a_convolution():
    text = input_layer("data", 1, 4, 2, 2)
    text += layer("conv", "Convolution", "data", "out", "convolution_param { num_output: 4 kernel_size: 1 }")
    text += layer("add", "Power", "out", "out", "power_param { shift: 1 }") * 1200
    np.testing.assert_array_equal(make_net(text).forward()["out"], np.full((1, 4, 2, 2), 1200))
