import sys
import weakref
from types import ModuleType

import numpy as np
import pytest
from PIL import Image

import ocl4dnn
from ocl4dnn import plugins
from ocl4dnn.cli import main
from ocl4dnn.net import executor_of
from ocl4dnn.runtime.discovery import open_device
from tests.harness import assert_close, input_layer, make_net, random
from tests.layers.helpers import text_of
from tests.layers.samples import SAMPLES, SPECIAL
from tests.models import SHAPES, STAR, run_python
from tests.plugins.conftest import own_registry  # noqa: F401

WITHOUT = """LSTM RNN Lstm Threshold ArgMax Filter DetectionOutput Proposal YoloDetectionOutput Yolov3DetectionOutput
CTCGreedyDecoder Accuracy Not Sign Ceil Floor Round FlowWarp Correlation BoxOutput DecodeBBox"""
CONSTANT = "PriorBox PriorBoxClustered ContinuationIndicator Silence Embed"
X = random(2, 3, 4, 5)


def chain(*layers):
    """Each is a type and its settings. The layers and their tops are a, b, c..."""
    names = ["data", *"abcdefg"]
    texts = [
        text_of(*item, bottoms=[names[at]], tops=[names[at + 1]], name=names[at + 1]) for at, item in enumerate(layers)
    ]
    return input_layer("data", *X.shape) + "".join(texts)


@pytest.mark.parametrize(
    ("kind", "text"),
    [item for item in SAMPLES if "bottom" in item[1] and item[0] not in CONSTANT.split()],
    ids=lambda x: x[:20].split()[0],
)
def test_each_type_has_the_slope_of_its_forward_pass_or_says_that_it_has_none(kind, text):
    net = make_net(text)
    for index, blob in enumerate(net.params.get("it", [])):
        blob.data[...] = random(*blob.shape, seed=index, low=0.2)
    shapes = {name: net.blobs[name].shape for name in net.inputs}
    inputs = {name: random(*shape, seed=at, low=0.2, high=0.8) for at, (name, shape) in enumerate(shapes.items())}
    inputs |= {name: SPECIAL[name](shapes[name]).astype("f") for name in SPECIAL.keys() & shapes}
    first, x = next(iter(inputs.items()))
    x += kind in ("Acosh", "ThresholdedRelu", "Shrink")
    if kind in ("Upsample", "Unpool") and "y" in inputs:
        inputs["y"] = np.resize(np.arange(24.0) * 3, shapes["y"])
    top_diff = random(*net.forward(**inputs)["out0"].shape, seed=9, low=0.5, high=2)
    if kind in WITHOUT.split():
        with pytest.raises(ocl4dnn.Error, match=rf'layer "it" \({kind}\): it has no gradient'):
            net.backward(out0=top_diff)
        return
    gradient = net.backward(out0=top_diff)[first].copy()
    step = 2e-4 * np.sign(gradient)
    ends = [(net.forward(**inputs | {first: x + side})["out0"] * top_diff).sum(dtype=float) for side in (step, -step)]
    assert gradient.any() and (ends[0] - ends[1]) / 2 == pytest.approx((gradient * step).sum(), rel=0.02)


def test_inner_diffs_are_those_of_the_last_pass_whenever_they_are_read():
    net = make_net(chain(("Power", "power_param { power: 2 }"), ("Power", "power_param { scale: 3 }"), ("TanH",)))
    held = net.blobs["b"].diff
    net.forward(data=X)
    net.backward(c=np.ones(X.shape))
    slope = 1 - np.tanh(3 * X**2) ** 2
    assert_close(held, slope)
    net.blobs["c"].diff[...] = 7
    net.forward(data=-2 * X)
    assert_close(net.blobs["a"].diff, 3 * slope)
    assert_close(net.blobs["data"].diff, 6 * X * slope)


def test_work_in_place_on_the_input_and_before_the_range():
    square = ("Power", "power_param { power: 2 }")
    text = text_of(*square, ["data"], ["data"], "first") + text_of(*square, ["data"], ["a"], "second")
    net = make_net(input_layer("data", *X.shape) + text + text_of(*square, ["a"], ["a"], "third"))
    net.forward(data=X)
    assert_close(net.backward(a=1)["data"], 8 * X**7)
    assert_close(net.backward(end="third", a=1)["a"], 2 * X**4)


def test_a_pass_that_began_at_an_edited_blob():
    net = make_net(chain(("Power", "power_param { scale: 3 }"), ("Power", "power_param { power: 2 }")))
    net.forward(data=X)
    net.forward(start="b", a=X + 1)
    assert_close(net.backward(b=1)["data"], 6 * (X + 1))


def test_a_loss_without_a_top_and_batches():
    text = input_layer("data", 2, 3) + input_layer("goal", 2, 3)
    net = make_net(text + text_of("EuclideanLoss", "loss_weight: 4", ["data", "goal"], []))
    data, goal = random(5, 3), random(5, 3, seed=1)
    _, diffs = net.forward_backward_all(data=data, goal=goal)
    assert_close(diffs["data"], 2 * (data - goal))
    assert_close(diffs["goal"], 2 * (goal - data))


def test_a_python_layer_is_asked_for_its_gradient(monkeypatch):
    class Cube(ocl4dnn.Layer):
        def reshape(self, bottom, top):
            top[0].reshape(*bottom[0].shape)

        def forward(self, bottom, top):
            top[0].data[...] = bottom[0].data ** 3

    monkeypatch.setitem(sys.modules, "cubes", module := ModuleType("cubes"))
    module.Cube = Cube
    text = chain(("Power", "power_param { scale: 2 }"), ("Python", 'python_param { module: "cubes" layer: "Cube" }'))
    net = make_net(text + text_of("Eltwise", "", ["a", "b"], ["sum"]))
    net.forward(data=X)
    with pytest.raises(ocl4dnn.Error, match=r'layer "b" \(Python\): Cube defines no backward'):
        net.backward(sum=1)

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = 3 * bottom[0].data ** 2 * top[0].diff

    Cube.backward = backward
    assert_close(net.backward(sum=1)["data"], 2 + 24 * X**2)


def test_plugins_may_have_gradients():
    code = "kernel void twice(global const float *x, global float *y) { int i = get_global_id(0); y[i] = 2 * x[i]; }"

    @plugins.register("Twice")
    class Twice(plugins.Layer):
        def reshape(self, bottom):
            return [bottom[0]]

        def lower(self, bottom, top):
            return [plugins.launch(code, "twice", reads=bottom, writes=top)]

    @plugins.register("Wave", fields={"rate": 3.0})
    class Wave(plugins.Activation):
        param_field, expression, derivative = "wave_param", "sin(rate * x)", "rate * cos(rate * x)"

    text = chain(("Twice",), ("Wave",))
    with pytest.raises(ocl4dnn.Error, match=r"\(Twice\): it has no gradient"):
        make_net(text).backward(b=1)
    Twice.lower_backward = lambda self, top_diff, bottom, top, bottom_diff: self.lower(top_diff, bottom_diff)
    net = make_net(text)
    net.forward(data=X)
    assert_close(net.backward(b=1)["data"], 6 * np.cos(6 * X))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda net: net.backward(start="a", end="b"), "must not come before"),
        (lambda net: net.backward(a=1), 'diff for "a" would be ignored'),
        (lambda net: net.backward(b=np.ones(7)), "is 2x3x4x5, not 7"),
        (lambda net: net.backward(["nothing"]), "there is no blob"),
    ],
)
def test_mistakes(mistake, cause):
    with pytest.raises(ocl4dnn.Error, match=cause):
        mistake(make_net(chain(("TanH",), ("TanH",))))


def test_a_forward_pass_imports_nothing_of_it():
    code = f"import sys, ocl4dnn; ocl4dnn.Net({str(SHAPES[0])!r}).forward(); print(*sys.modules)"
    assert not [name for name in run_python("-c", code).stdout.split() if "gradient" in name or "backward" in name]


def test_saliency_is_brightest_at_the_shape(tmp_path):
    assert main(["run", str(SHAPES[0]), "--input", str(STAR), "--saliency", str(tmp_path / "out.png")]) == 0
    with Image.open(tmp_path / "out.png") as drawn:
        red = np.asarray(drawn, float)[:, : drawn.height, 0]
    rows, columns = (size // 4 for size in red.shape)
    assert red[rows:-rows, columns:-columns].mean() > 1.3 * red.mean()


LOOPED = (
    input_layer("data", 2, 3, 12, 10)
    + text_of("Convolution", "convolution_param { num_output: 16 kernel_size: 3 pad: 1 }", ["data"], ["a"], "a")
    + text_of("ReLU", "", ["a"], ["a"], "relu")
    + text_of("Convolution", "convolution_param { num_output: 5 kernel_size: 1 }", ["a"], ["b"], "b")
    + text_of("Concat", "", ["a", "b"], ["both"], "both")
    + text_of("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", ["both"], ["pool"], "pool")
    + text_of("Flatten", "", ["pool"], ["flat"], "flat")
    + text_of("TanH", "", ["flat"], ["out"], "out")
)


def looped_net(**options):
    net = make_net(LOOPED, **options)
    for index, blob in enumerate(net.params["a"] + net.params["b"]):
        blob.data[...] = random(*blob.shape, seed=index) / 3
    return net


def forward_convolutions(net):
    """How many that read the three channels of `data` the last backward pass ran."""
    segment, _ = next(reversed(executor_of(net).backward._segments.values()))
    return sum(hasattr(own.op, "weights") and own.op.source.shape[1] == 3 for own in segment.compiled.bound)


@pytest.mark.parametrize("is_gpu", [False, True])
def test_in_a_loop_the_forward_pass_leaves_its_values(is_gpu):
    device = open_device().posing_as(is_gpu=True, vector_width=4) if is_gpu else open_device()
    net = looped_net(device=device)
    for turn, height in enumerate([12, 12, 12, 8, 8, 12]):
        x, fresh = random(2, 3, height, 10, seed=turn), looped_net(device=device)
        np.testing.assert_array_equal(net.forward(data=x)["out"], fresh.forward(data=x)["out"])
        assert_close(net.backward(out=1)["data"], fresh.backward(out=1)["data"], 1e-6)
        assert forward_convolutions(net) == (turn == 0)
        net.forward(data=-x)
        assert_close(net.blobs["a"].diff, fresh.blobs["a"].diff, 1e-6)
        net.backward(out=1)


@pytest.mark.parametrize("between", ["another forward pass", "an edited weight", "a pass from an inner blob"])
def test_values_that_are_out_of_date_are_not_read(between):
    gradients = []
    for earlier_turns in (0, 2):
        net = looped_net()
        for _ in range(earlier_turns):
            net.forward(data=random(2, 3, 12, 10))
            net.backward(out=1)
        net.forward(data=random(2, 3, 12, 10, seed=1))
        if between == "another forward pass":
            net.forward(data=random(2, 3, 12, 10, seed=2))
        elif between == "an edited weight":
            net.params["a"][1].data[...] -= 0.5
        else:
            net.forward(start="b", a=random(2, 16, 12, 10))
        gradients.append(net.backward(out=1)["data"])
    assert_close(*gradients, 1e-6)


def test_a_loop_holds_the_forward_values_once_and_for_one_range():
    net = looped_net()
    stream, rooms = executor_of(net).stream, []
    for _ in range(2):
        net.forward(data=random(2, 3, 12, 10))
        net.backward(out=1)
        rooms.append(stream.workspace_bytes)
    assert rooms[1] < rooms[0]
    (values,) = map(weakref.ref, executor_of(net).backward._activations.values())
    net.forward(end="b")
    net.backward(start="b", b=1)
    assert values() is None
