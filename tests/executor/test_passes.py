"""Passes reuse their plans and memory, which must never show."""

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.engine.compiled import CompiledOps
from tests.harness import assert_close, input_layer, make_net, random

BODY = """
layer { name: "scale" type: "Scale" bottom: "a" top: "scaled" }
layer { name: "act" type: "ReLU" bottom: "scaled" top: "scaled" relu_param { negative_slope: 0.5 } }
layer { name: "sum" type: "Eltwise" bottom: "scaled" bottom: "b" top: "sum" }
layer { name: "out" type: "AbsVal" bottom: "sum" top: "out" }
"""
TEXT = input_layer("a", 2, 3) + input_layer("b", 2, 3) + BODY


def leaky(x):
    return np.where(x < 0, x / 2, x)


class Model:
    """A net beside what it should hold."""

    def __init__(self):
        self.net, self.scale, self.dice = make_net(TEXT), np.ones(3), np.random.default_rng(0)
        self.inputs = {"a": random(2, 3), "b": random(2, 3, seed=1)}
        self.run(by_keyword="")

    def draw(self, shape):
        return self.dice.uniform(-1, 1, shape).astype(np.float32)

    def run(self, by_keyword="ab", rows=None, extra=None):
        self.inputs = {name: self.draw((rows or len(self.inputs["a"]), 3)) for name in "ab"}
        for name in set("ab") - set(by_keyword):
            self.net.blobs[name].reshape(self.inputs[name].shape)
            self.net.blobs[name].data[...] = self.inputs[name]
        scaled = leaky(self.inputs["a"] * self.scale)
        self.want = {"scaled": scaled, "sum": scaled + self.inputs["b"], "out": abs(scaled + self.inputs["b"])}
        got = self.net.forward(extra, **{name: self.inputs[name] for name in by_keyword})
        assert list(got) == ["out", *(extra or ())]
        for name, values in got.items():
            assert_close(values, self.want[name], label=name)

    def read(self, name):
        assert_close(self.net.blobs[name].data, (self.want | self.inputs)[name], label=name)

    def edit(self):
        self.scale = self.net.params["scale"][0].data[...] = self.draw(3)

    def reshape_and_run(self, name):
        self.net.blobs[name].reshape(50, 3)
        self.net.blobs[name].data[...] = 7
        self.run()


@pytest.fixture
def compilations(monkeypatch):
    calls, make = [], CompiledOps.__init__
    monkeypatch.setattr(CompiledOps, "__init__", lambda *args, **options: calls.append(1) or make(*args, **options))
    return calls


@pytest.mark.parametrize("by_keyword", ["ab", "a", ""])
def test_the_same_call_is_worked_out_once(compilations, by_keyword):
    model = Model()
    model.run(by_keyword)
    compilations.clear()
    for _ in range(3):
        model.run(by_keyword)
    assert not compilations
    for name in ("sum", "scaled", "a", "b"):
        model.read(name)


@pytest.mark.parametrize("form", [np.asfortranarray, np.float64, np.float16, np.int16, lambda x: x[::-1]])
def test_inputs_of_any_type_and_order_are_repeated(compilations, form):
    net = make_net(TEXT)
    for seed in range(3):
        a, b = form(9 * random(2, 3, seed=seed)), random(2, 3)
        assert_close(net.forward(a=a, b=b)["out"], abs(leaky(a.astype(float)) + b))
    assert len(compilations) == 1
    with pytest.raises(ocl4dnn.Error, match="real numbers"):
        net.forward(a=1j * b, b=b)


def test_arrays_that_went_past_their_blobs_can_be_read_there():
    net = make_net(TEXT)
    for seed in range(4):
        a = random(2, 3, seed=seed)
        net.forward(a=a, b=a)
        if seed >= 2:
            np.testing.assert_array_equal(net.blobs["a"].data, a)


def test_whatever_happens_between_passes():
    model = Model()
    steps = [
        *[model.run] * 8,
        lambda: model.run(""),
        lambda: model.run(rows=model.dice.integers(1, 40)),
        lambda: model.run(extra=["sum"]),
        lambda: model.read(model.dice.choice(["a", "scaled", "sum", "out"])),
        lambda: model.reshape_and_run(model.dice.choice(["a", "sum", "out"])),
        model.edit,
    ]
    for index in model.dice.integers(len(steps), size=1000):
        steps[index]()


@pytest.mark.parametrize("name", ["sum", "out"])
def test_a_result_that_grew_and_shrank_between_passes(name):
    model = Model()
    model.run(extra=["sum"])
    model.net.blobs[name].reshape(50, 3)
    model.net.blobs[name].data[...] = 7
    model.net.blobs[name].reshape(2, 3)
    model.run(extra=["sum"])


def test_a_range_that_overwrites_its_source_goes_on_from_the_result():
    net, x = make_net(TEXT), -np.ones((2, 3), np.float32)
    net.forward(a=x, b=0 * x)
    for halvings in range(2, 6):
        assert_close(net.forward(start="act")["out"], -x / 2**halvings)


def test_a_list_of_blobs_may_change_in_place():
    net, extra = make_net(TEXT), ["sum"]
    assert list(net.forward(extra)) == list(net.forward(extra)) == ["out", "sum"]
    extra[0] = "scaled"
    assert list(net.forward(extra)) == ["out", "scaled"]


def test_another_target_takes_effect():
    text = input_layer("a", 1, 8, 2, 2)
    text += """layer { name: "c" type: "Convolution" bottom: "a" top: "c"
        convolution_param { num_output: 8 kernel_size: 1 weight_filler { type: "xavier" } } }"""
    net = ocl4dnn.dnn.readNetFromCaffe(text.encode())
    net.setInput(random(1, 8, 2, 2))
    exact = [net.forward() for _ in range(2)][-1]
    net.setPreferableTarget(ocl4dnn.dnn.DNN_TARGET_OPENCL_FP16)
    np.testing.assert_array_equal(rounded := net.forward(), rounded.astype(np.float16))
    assert (rounded != exact).any()
