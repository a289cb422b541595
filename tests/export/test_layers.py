import itertools

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.regression.passes import forget_states
from tests.export.support import exported, input_axes, run
from tests.harness import assert_close, input_layer, make_net, random
from tests.layers.helpers import net_of, text_of
from tests.layers.samples import SAMPLES, SPECIAL

REFUSED = {"Filter", "PSROIPooling", "CTCGreedyDecoder", "FlowWarp", "Correlation", "BoxOutput"}


def assert_same(net, model, inputs):
    forget_states(net)
    want = net.forward(**inputs)
    for name, got in run(model, inputs).items():
        assert_close(got, want[name], 2e-5, name)


def other_shapes(model, shapes):
    """Sizes that no draft had, along the axes that the model leaves open."""
    change = {"batch": lambda size: 1, "height": lambda size: size + 6, "width": lambda size: size + 2}
    return {
        item.name: tuple(
            change.get(axis.dim_param, int)(size)
            for axis, size in zip(item.type.tensor_type.shape.dim, shapes[item.name], strict=True)
        )
        for item in model.graph.input
    }


@pytest.mark.parametrize(
    ("kind", "text"), [item for item in SAMPLES if "bottom" in item[1]], ids=lambda x: x[:20].split()[0]
)
def test_each_type_is_exported_exactly_or_refused_by_name(kind, text):
    net = make_net(text)
    if kind in REFUSED or kind == "Silence":
        with pytest.raises(ocl4dnn.Error, match=rf'layer "it" \({kind}\): it cannot be exported|nothing to export'):
            exported(net)
        return
    for index, blob in enumerate(net.params.get("it", [])):
        blob.data[...] = random(*blob.shape, seed=index, low=0.2)
    model, declared = exported(net), {name: net.blobs[name].shape for name in net.inputs}
    for shapes in (declared, other_shapes(model, declared)):
        inputs = {name: random(*shape, seed=at, low=0.05) for at, (name, shape) in enumerate(shapes.items())}
        inputs |= {name: SPECIAL[name](shapes[name]).astype("f") for name in SPECIAL.keys() & shapes}
        if "rois" in inputs and "x" in inputs:
            inputs["rois"][:, 0] %= len(inputs["x"])
        if kind == "BatchReindex":
            inputs["label"] %= len(inputs["x"])
        if kind == "Acosh":
            inputs["x"] += 1
        assert_same(net, model, inputs)


@pytest.mark.parametrize("method", ["MAX", "AVE", "AVE divisor: VALID", "AVE divisor: KERNEL", "SUM", "L2"])
@pytest.mark.parametrize("rounding", ["CEIL", "FLOOR", "CEIL_INSIDE"])
def test_pooling_keeps_its_rounding_divisors_and_masks(method, rounding):
    for kernel, stride, pad in [(3, 2, 0), (3, 2, 1), (2, 2, 1), (1, 2, 0), (2, 3, 0), (5, 3, 2), (3, 1, 1)]:
        window = f"pool: {method} round_mode: {rounding} kernel_size: {kernel} stride: {stride} pad: {pad}"
        net = net_of("Pooling", f"pooling_param {{ {window} }}", [(2, 3, 10, 9)], tops=1 + (method == "MAX"))
        model = exported(net)
        is_open = "height" in input_axes(model)
        assert is_open == (rounding == "FLOOR" or pad + stride <= kernel)
        for plane in [(10, 9), (8, 12), (7, 11)] if is_open else [(10, 9)]:
            assert_same(net, model, {"in0": np.round(4 * random(1, 3, *plane))})


@pytest.mark.parametrize("region", ["ACROSS_CHANNELS", "WITHIN_CHANNEL", "ACROSS_CHANNELS beta: -0.5"])
def test_local_response(region):
    net = net_of("LRN", f"lrn_param {{ local_size: 3 alpha: 2 k: 1.5 norm_region: {region} }}", [(2, 5, 4, 6)])
    assert_same(net, exported(net), {"in0": random(2, 5, 7, 3)})


@pytest.mark.parametrize(
    ("coding", "shared", "most", "least"),
    [
        *itertools.product(["CORNER", "CENTER_SIZE", "CORNER_SIZE"], [True, False], [7], [0.3]),
        ("CORNER", True, -1, 0.1),
        ("CORNER", True, 5, 2),
    ],
)
def test_detections_come_in_the_same_order(coding, shared, most, least):
    param = (
        f"num_classes: 3 code_type: {coding} share_location: {shared} keep_top_k: {most} confidence_threshold: {least}"
    )
    shapes = {"loc": (2, 40 * 4 * (1 if shared else 3)), "conf": (2, 120), "priors": (1, 2, 160)}
    settings = f"detection_output_param {{ {param} nms_param {{ top_k: 20 nms_threshold: 0.3 }} }}"
    inputs = "".join(input_layer(name, *shape) for name, shape in shapes.items())
    net = make_net(inputs + text_of("DetectionOutput", settings, shapes, ["out", "count"]))
    corners = random(40, 2, low=0, high=0.6)
    priors = np.stack([np.hstack([corners, corners + 0.3]), np.full((40, 4), 0.2)]).reshape(1, 2, 160)
    model = exported(net)
    for images in (1, 3):
        scores = np.round(random(images, 120, low=0), 1)  # with many ties
        assert_same(net, model, {"loc": random(images, shapes["loc"][1]), "conf": scores, "priors": priors})


def test_a_crop_follows_its_reference_at_any_size():
    text = input_layer("data", 1, 2, 9, 9)
    text += text_of("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", ["data"], ["small"], "down")
    filler = 'weight_filler { type: "xavier" }'
    text += text_of(
        "Deconvolution",
        f"convolution_param {{ num_output: 2 kernel_size: 4 stride: 2 {filler} }}",
        ["small"],
        ["large"],
        "up",
    )
    net = make_net(text + text_of("Crop", "crop_param { offset: 1 }", ["large", "data"]))
    model = exported(net)
    assert input_axes(model) == ["batch", 2, "height", "width"]
    for shape in (1, 2, 9, 9), (3, 2, 4, 13), (2, 2, 2, 2):
        assert_same(net, model, {"data": random(*shape)})
