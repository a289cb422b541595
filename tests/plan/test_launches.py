"""Small neighbouring convolutions share a launch on a GPU, and give what they give apart."""

import numpy as np
import pytest

from ocl4dnn.net import executor_of
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import poses
from tests.harness import assert_close, input_layer, make_net, random
from tests.ops.convolutions import reference


def convolution(name, bottom, outputs, window=1, stride=1, dilation=1, group=1, slope=None):
    settings = f"num_output: {outputs} kernel_size: {window} stride: {stride} dilation: {dilation} group: {group}"
    settings += f" pad: {window // 2 * dilation}"
    wiring = f'name: "{name}" bottom: "{bottom}" top: "{name}"'
    text = f'layer {{ {wiring} type: "Convolution" convolution_param {{ {settings} }} }}\n'
    relu = f'type: "ReLU" bottom: "{name}" top: "{name}" relu_param {{ negative_slope: {slope} }}'
    return text if slope is None else f'{text}layer {{ name: "{name}_relu" {relu} }}\n'


def joining(kind, *bottoms):
    listed = " ".join(f'bottom: "{name}"' for name in bottoms)
    return f'layer {{ name: "joined" type: "{kind}" {listed} top: "joined" }}\n'


def gpu_net(shape, text, **options):
    device = list(poses(open_device(), ["gpu"]).values())[-1].posing_as(chain_groups=0)
    net = make_net(input_layer("data", *shape) + text, device=device, strict=False, **options)
    for seed, blobs in enumerate(net.params.values()):
        for blob in blobs:
            blob.data[...] = random(*blob.shape, seed=seed)
    return net


def by_definition(net, x):
    blobs = {"data": x}
    for layer in net.layers[1:]:
        param, bottoms = layer.param, [blobs[name] for name in layer.message.bottom]
        if layer.type == "Convolution":
            geometry = [(values[0],) * 2 for values in (param.stride, param.pad, param.dilation)]
            result = reference(*bottoms, *(blob.data for blob in layer.blobs), *geometry, param.group, False)
        elif layer.type == "ReLU":
            result = np.where(bottoms[0] < 0, bottoms[0] * param.negative_slope, bottoms[0])
        elif layer.type == "Scale":
            result = bottoms[0] * layer.blobs[0].data[:, None, None] + layer.blobs[1].data[:, None, None]
        elif layer.type == "Log":
            result = np.log(bottoms[0])
        else:
            result = sum(bottoms) if layer.type == "Eltwise" else np.concatenate(bottoms, axis=1)
        blobs[layer.message.top[0]] = result
    return blobs


def checked_stages(net, tolerance=1e-5, inner=()):
    """The candidates of the stages that hold convolutions."""
    x = random(*net.blobs["data"].shape)
    want = by_definition(net, x)
    for name, got in net.forward(data=x).items():
        assert_close(got, want[name], tolerance, name)
    for name in inner:
        assert_close(net.blobs[name].data, want[name], tolerance, name)
    stages = [timing.bound for timing in executor_of(net).profile({"data": x})]
    return [stage.candidate for stage in stages if type(stage.op).__name__ != "Pointwise"]


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("tf32", 2e-3), ("fp16", 3e-3)])
def test_a_depthwise_convolution_joins_the_next(precision, tolerance):
    text = (
        convolution("a", "data", 70, 3, group=70, slope=0.25)
        + convolution("b", "a", 70)
        + joining("Eltwise", "data", "b")
    )
    (name,) = checked_stages(gpu_net((2, 70, 5, 7), text, precision=precision), tolerance)
    assert name.startswith("separable")


def test_strides_and_dilation_carry_over_and_the_blob_between_can_be_read():
    text = convolution("a", "data", 12, 5, 2, 2, group=12) + convolution("b", "a", 9, slope=0)
    (name,) = checked_stages(gpu_net((1, 12, 11, 14), text), inner=["a"])
    assert name.startswith("separable")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("tf32", 2e-3), ("fp16", 3e-3)])
@pytest.mark.parametrize("function", ['"ReLU"', '"Log"'])
def test_steps_before_a_1x1_convolution_become_its_prologue(precision, tolerance, function):
    """The logarithm of a spare channel is infinite, and must not reach a sum."""
    scale = 'layer { name: "s" type: "Scale" bottom: "a" top: "s" scale_param { bias_term: true } }'
    text = convolution("a", "data", 141, 3) + scale + f'layer {{ name: "f" type: {function} bottom: "s" top: "f" }}'
    text += convolution("b", "f", 141) + joining("Eltwise", "a", "b")
    net = gpu_net((2, 3, 5, 7), text, precision=precision)
    net.params["s"][1].data[...] += 40 * (function == '"Log"')
    first, second = checked_stages(net, tolerance, inner=["f"])
    assert second.startswith("separable") and not first.startswith("separable")


def test_a_depthwise_result_with_two_readers_is_stored():
    text = convolution("a", "data", 8, 3, group=8) + convolution("b", "a", 8) + joining("Eltwise", "a", "b")
    assert len(checked_stages(gpu_net((1, 8, 4, 5), text))) == 2


@pytest.mark.parametrize(
    ("right", "launches"),
    [
        ({"window": 3, "slope": 0}, 1),
        ({"window": 1, "slope": 0}, 1),
        ({"window": 3, "slope": 0.5}, 2),
        ({"window": 3, "slope": 0, "dilation": 2}, 2),
    ],
)
def test_convolutions_side_by_side_join_if_they_read_alike(right, launches):
    text = convolution("a", "data", 8, slope=0) + convolution("b", "data", 6, **right) + joining("Concat", "a", "b")
    net = gpu_net((2, 8, 5, 6), text + convolution("c", "joined", 8, 3))
    assert len(checked_stages(net)) == launches + 1


@pytest.mark.parametrize(
    "text",
    [
        convolution("a", "first", 32, 3, group=32, slope=0) + convolution("b", "a", 64),
        convolution("a", "first", 32) + convolution("b", "first", 32, 3) + joining("Concat", "a", "b"),
    ],
    ids=["in a row", "side by side"],
)
def test_a_size_is_joined_alike_whichever_came_first(text):
    """Otherwise its bits would depend on what ran before."""
    text = convolution("first", "data", 32) + text + convolution("last", "joined" if "joined" in text else "b", 8)
    small, large = random(1, 8, 6, 7), random(1, 8, 300, 310)

    def last_pass(*inputs):
        net = gpu_net(small.shape, text)
        results = [net.forward(data=x)["last"] for x in inputs]
        return [bound.candidate for bound in executor_of(net).last_ops()], results[-1]

    assert len(last_pass(small)[0]) < len(last_pass(large)[0])
    np.testing.assert_equal(last_pass(small, large), last_pass(large))
    np.testing.assert_equal(last_pass(large, small), last_pass(small))


def test_sizes_with_the_same_small_planes_share_a_join_and_its_kernel():
    text = convolution("first", "data", 32, stride=2) + convolution("a", "first", 32, 3, group=32, slope=0)
    net, found = gpu_net((1, 8, 6, 7), text + convolution("b", "a", 64)), []
    for plane in (6, 7), (9, 11), (10, 12):
        net.forward(data=random(1, 8, *plane))
        found += [bound for bound in executor_of(net).last_ops() if bound.candidate.startswith("separable")]
    first, second, third = found
    assert second is third and first is not second
