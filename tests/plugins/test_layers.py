import numpy as np
import pytest

import ocl4dnn
from ocl4dnn import plugins
from ocl4dnn.net import executor_of
from ocl4dnn.testing import check_layer
from tests.harness import assert_close, input_layer, make_net, random
from tests.models import convolution, layer, write_model

X = random(2, 3, 4, 5)
HEAD = input_layer("data", *X.shape) + convolution("conv", "data", "conv", 5)


def activation(text, fields=None, **members):
    members = {"expression": text, "param_field": "custom_param" if fields else None, **members}
    return plugins.register("Custom", fields=fields)(type("Custom", (plugins.Activation,), members))


def kernel_layer(lower, **members):
    members = {"reshape": lambda self, bottom: [bottom[0]], "lower": lower, **members}
    return plugins.register("Custom")(type("Custom", (plugins.Layer,), members))


@pytest.mark.parametrize("takes_vectors", [False, True])
def test_fields_go_by_name_even_that_of_a_function(takes_vectors):
    cls = activation("max(x, max) * gain", {"max": -0.25, "gain": 2, "note": "text"}, takes_vectors=takes_vectors)
    check_layer(cls(gain=-3), lambda x: np.maximum(x, -0.25) * -3, X)


def test_an_activation_with_learned_blobs_is_fused_and_loaded(tmp_path):
    def params(self, bottom):
        return [plugins.Param("slope", bottom[0][1:2]), plugins.Param("a", (1,))]

    activation("x > 0 ? x + a : (int)(x * 4) * slope", params=params)
    net = ocl4dnn.Net(*write_model(tmp_path, HEAD + layer("act", "Custom", "conv", "out")))
    out, conv = net.forward(data=X)["out"], net.blobs["conv"].data
    slope, shift = (blob.data for blob in net.params["act"])
    assert_close(out, np.where(conv > 0, conv + shift, np.trunc(conv * 4) * slope[:, None, None]))
    assert any(
        {1, 2} <= {origin.position for origin in timing.bound.op.origins} for timing in executor_of(net).profile()
    )


def test_a_misspelt_field_of_a_plugin_is_located():
    activation("x * gain", {"gain": 1.0})
    with pytest.raises(ocl4dnn.Error, match=r':3: layer "act".*no field "gian"; did you mean "gain"'):
        make_net(HEAD + layer("act", "Custom", "conv", "out", "custom_param { gian: 2 }"))


def test_a_fused_expression_that_does_not_build_names_its_layer():
    activation("x * undefined_thing")
    with pytest.raises(ocl4dnn.Error, match=r'(?s)layer "act" \(Custom\).*undefined_thing'):
        make_net(HEAD + layer("act", "Custom", "conv", "out")).forward()


CENTRE = """
kernel void row_means(const global float *x, global float *means, float share, local float *row) {
    row[get_local_id(0)] = x[get_global_id(1) * WIDTH + get_local_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    float sum = 0;
    for (int i = 0; i < WIDTH; i++) sum += row[i];
    if (get_local_id(0) == 0) means[get_global_id(1)] = sum * share;
}
kernel void subtract(const global float *x, const global float *means, const global float *gain, global float *y) {
    const int at = get_global_id(1) * WIDTH + get_global_id(0);
    y[at] = (x[at] - means[get_global_id(1)]) * gain[get_global_id(0)];
}
"""


def centring_layer():
    def lower(self, bottom, top):
        width = bottom[0].shape[-1]
        rows = bottom[0].size // width
        means, common = plugins.scratch([rows]), {"constants": {"WIDTH": width}, "grid": (width, rows)}
        grouped = {**common, "group": (width, 1), "local_floats": width}
        return [
            plugins.launch(CENTRE, "row_means", reads=bottom, writes=[means], scalars=[1 / width], **grouped),
            plugins.launch(CENTRE, "subtract", reads=[bottom[0], means, self.weights(0)], writes=top, **common),
        ]

    return kernel_layer(lower, params=lambda self, bottom: [plugins.Param("gain", bottom[0][-1:], default=2)])


def centred(x, gain):
    return (x - x.mean(axis=-1, keepdims=True)) * gain


@pytest.mark.parametrize("batch", [2, 0])
def test_two_kernels_with_scratch_weights_and_local_memory(batch):
    check_layer(centring_layer()(), centred, X[:batch])


def test_a_kernel_gets_dense_floats_also_from_views_and_half_precision(tmp_path):
    centring_layer()
    text = (
        HEAD
        + layer("slice", "Slice", "conv", "first second", "slice_param { axis: 0 }")
        + layer("centre", "Custom", "second", "centred")
        + layer("join", "Concat", "first centred", "out", "concat_param { axis: 0 }")
    )
    for precision, tolerance in ("fp32", 1e-5), ("fp16", 5e-3):
        net = ocl4dnn.Net(*write_model(tmp_path, text), precision=precision)
        out, conv = net.forward(data=X)["out"], net.blobs["conv"].data
        assert_close(out, np.stack([conv[0], centred(conv[1], net.params["centre"][0].data)]), tolerance)


COPY = "kernel void copy(const global float *x, global float *y) { y[get_global_id(0)] = x[get_global_id(0)]; }"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"scalars": [1]}, r"(?s)Custom.*does not build.*too many arguments"),
        ({"constants": {"N": "0; evil()"}}, "are numbers"),
        ({"scalars": [2**31]}, "32 bits"),
        ({"reads": [X]}, "reads bottoms, weights or scratch"),
        ({"grid": 10, "group": 4}, "whole number of groups"),
        ({"local_floats": 4}, "needs a group"),
        ({"local_floats": 1 << 28, "group": 1}, "no kernel fits"),
        ({"grid": 2.5}, "one to three whole numbers"),
        ({"grid": 1 << 20, "group": 1 << 20}, "no kernel fits"),
    ],
)
def test_mistakes_in_a_launch(changes, cause):
    def lower(self, bottom, top):
        return [plugins.launch(COPY, "copy", **{"reads": bottom, "writes": top, **changes})]

    with pytest.raises(ocl4dnn.Error, match=cause):
        kernel_layer(lower)()(X)


def test_a_taken_name_needs_replace():
    class Doubling(plugins.Activation):
        expression = "2 * x"

    with pytest.raises(ocl4dnn.Error, match="replace=True"):
        plugins.register("ReLU")(Doubling)
    plugins.register("ReLU", replace=True)(Doubling)
    assert_close(ocl4dnn.layers.from_prototxt('type: "ReLU"')(X), 2 * X)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: plugins.register(plugins.Layer), "name of the type"),
        (lambda: plugins.register("Custom")(ocl4dnn.Layer), "must subclass"),
        (lambda: activation("x", {"a": 1}, param_field=None), "give the class a param_field"),
        (lambda: activation("x", param_field="custom_param"), "the schema has no custom_param"),
        (lambda: activation(None)()(X), "needs an `expression`"),
    ],
)
def test_mistakes_in_a_class(mistake, cause):
    with pytest.raises(ocl4dnn.Error, match=cause):
        mistake()


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"bottoms": 2}, "must each be a Count"),
        ({"reshape": plugins.Layer.reshape}, "defines no reshape"),
        ({"reshape": lambda self, bottom: bottom[0]}, "reshape must return a list of 1 shape"),
        ({"reshape": lambda self, bottom: [bottom[1]]}, r"test_layers.py:\d+ raised IndexError"),
        ({"lower": lambda self, bottom, top: plugins.launch("", "k", reads=bottom, writes=top)}, "list of launches"),
        ({"lower": lambda self, bottom, top: [plugins.launch("", "k", reads=bottom, writes=top[0])]}, "are lists"),
        ({}, "no launch of its lower writes top 0"),
    ],
)
def test_an_authors_slip_names_the_layer(members, message):
    kernel_layer(**{"lower": lambda self, bottom, top: [], **members})
    with pytest.raises(ocl4dnn.Error, match=f'layer "mine".*{message}'):
        make_net(input_layer("data", 2, 3) + layer("mine", "Custom", "data", "out")).forward()
