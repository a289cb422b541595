"""A plan that is carried over to another size gives what a fresh one does."""

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn import dnn
from ocl4dnn.engine import compiled
from ocl4dnn.executor import plan, resizer, segment
from ocl4dnn.net import executor_of
from tests.harness import assert_close, input_layer, make_net, random
from tests.layers.helpers import text_of
from tests.layers.samples import FILLED, INPUTS, SAMPLES
from tests.models import SHAPES


def convolution(name, bottom, outputs, settings):
    return text_of(
        "Convolution", f"convolution_param {{ num_output: {outputs} {settings} {FILLED} }}", [bottom], [name], name
    )


BRANCHES = "".join(
    [
        input_layer("data", 2, 3, 20, 24),
        convolution("first", "data", 16, "kernel_size: 3"),
        text_of("PReLU", "", ["first"], ["first"], "slopes"),
        text_of("Pooling", "pooling_param { kernel_size: 3 stride: 2 }", ["first"], ["pool"], "pool"),
        convolution("left", "pool", 16, "kernel_size: 3 pad: 1 group: 16"),
        convolution("right", "pool", 5, "kernel_size: 1"),
        text_of("Eltwise", "", ["left", "pool"], ["sum"], "sum"),
        text_of("Concat", "", ["sum", "right"], ["both"], "both"),
        text_of("Softmax", "", ["both"], ["map"], "map"),
        text_of("Pooling", "pooling_param { pool: AVE global_pooling: true }", ["both"], ["mean"], "mean"),
        text_of("InnerProduct", f"inner_product_param {{ num_output: 3 {FILLED} }}", ["mean"], ["scores"], "scores"),
    ]
)


@pytest.fixture
def lowerings(monkeypatch):
    made, usual = [], plan.Lowering
    monkeypatch.setattr(plan, "Lowering", lambda *arguments: made.append(1) or usual(*arguments))
    return made


def test_other_sizes_are_not_lowered_again_and_every_blob_is_right(lowerings):
    net = make_net(BRANCHES)
    net.forward()
    for size in (21, 24), (33, 17), (5, 5), (4, 40):
        x = random(2, 3, *size)
        del lowerings[:]
        net.forward(data=x)
        net.params["right"][1].data[...] += 1  # the inner blobs are still those of the pass
        got = {name: blob.data.copy() for name, blob in net.blobs.items()}
        assert not lowerings
        net.params["right"][1].data[...] -= 1
        net = make_net(BRANCHES)
        for name, want in net.forward(list(got), data=x).items():
            assert_close(got[name], want, label=name)
        net = make_net(BRANCHES)
        net.forward()


@pytest.mark.parametrize("remembered", [0, 16])
def test_sizes_that_share_kernels_do_not_disturb_each_other(monkeypatch, lowerings, remembered):
    for module in resizer, compiled:
        monkeypatch.setattr(module, "REMEMBERED_SIZES", remembered)
    sizes = [(20, 24), (21, 24), (23, 27), (22, 26), (40, 41), (23, 26), (20, 23), (22, 27), (41, 40)]
    inputs = [random(2, 3, *size, seed=index) for index, size in enumerate(sizes)]
    expected = [make_net(BRANCHES).forward(["sum"], data=x) for x in inputs]
    net, kernels = make_net(BRANCHES), {}
    del lowerings[:]
    for index in [*range(len(sizes)), 3, 2, 8, 5, 0, 7, 4, 1]:
        for name, got in net.forward(data=inputs[index]).items():
            assert_close(got, expected[index][name], label=f"{name} at {sizes[index]}")
        kernels[sizes[index]] = {id(kernel) for op in executor_of(net).last_ops() for kernel in op.kernels}
    assert_close(net.blobs["sum"].data, expected[index]["sum"])
    assert len(lowerings) == 1
    assert bool(kernels[23, 27] & kernels[22, 26]) == bool(remembered)


@pytest.mark.parametrize(
    ("kind", "text"), [item for item in SAMPLES if '"x"' in item[1]], ids=lambda x: x[:20].split()[0]
)
def test_every_type_is_right_at_a_second_size(kind, text):
    def outcome(net, grown):
        shapes = {name: INPUTS[name] for name in net.inputs}
        shapes |= {name: (*shape[:2], 8, 10) for name, shape in shapes.items() if grown and shape[2:] == (4, 6)}
        inputs = {name: random(*shape, low=0.01) for name, shape in shapes.items()}
        try:
            return {name: array.copy() for name, array in net.forward(**inputs).items()}
        except ocl4dnn.Error as error:
            return str(error)

    used = make_net(text)
    outcome(used, grown=False)
    np.testing.assert_equal(outcome(used, grown=True), outcome(make_net(text), grown=True))


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Reshape", "reshape_param { shape { dim: 1 dim: -1 dim: 4 dim: 6 } }"),
        ("Interp", "interp_param { height: 4 width: 6 }"),
        ("Pooling", "pooling_param { kernel_h: 4 kernel_w: 6 stride: 2 pad_h: 3 pad_w: 5 }"),
    ],
)
def test_a_layer_that_keeps_its_first_size_by_chance(kind, settings):
    text = (
        input_layer("x", 1, 2, 4, 6) + text_of(kind, settings, ["x"], ["a"], "by_chance") + text_of("TanH", "", ["a"])
    )
    used, x = make_net(text), random(1, 2, 8, 12)
    used.forward()
    np.testing.assert_equal(used.forward(x=x), make_net(text).forward(x=x))


def test_one_size_too_many_does_not_lose_them_all(monkeypatch):
    monkeypatch.setattr(segment, "MOST_PLANS", 8)
    made, usual, net = [], plan.Plan.resized, make_net(input_layer("x", 1, 1, 3, 3) + text_of("ReLU", "", ["x"]))
    monkeypatch.setattr(plan.Plan, "resized", lambda *arguments: made.append(1) or usual(*arguments))
    for side in [*range(3, 12)] * 10:
        net.forward(x=random(1, 1, side, side))
    assert len(made) < 45


@pytest.mark.parametrize(
    "options", [{}, {"size": (40, 33), "crop": True, "swap_rb": True, "mean": (1, 2, 3), "scale": 0.5}]
)
def test_predict_is_blob_from_images_and_forward(options):
    net = ocl4dnn.Net(*SHAPES)
    pictures = [random(*shape, low=0, high=255, dtype=np.uint8) for shape in [(50, 60, 3), (32, 32, 3)]]
    settings = options.get("scale"), options.get("size", (32, 32)), options.get("mean"), bool(options), bool(options)
    got = net.predict(pictures, blobs=["conv1"], **options)
    np.testing.assert_array_equal(net.blobs["data"].data, blob := dnn.blobFromImages(pictures, *settings))
    single = net.predict(pictures[1], **options)
    np.testing.assert_equal(got, net.forward(["conv1"], data=blob))
    assert_close(single["prob"], got["prob"][1:])


def test_predict_takes_a_mean_picture_and_names_mistakes():
    net, picture = ocl4dnn.Net(*SHAPES), random(32, 32, 3, low=0, high=255, dtype=np.uint8)
    net.predict(picture[None], mean=picture.transpose(2, 0, 1) - 2.0, scale=(1, 2, 3))
    assert net.blobs["data"].data[0].reshape(3, -1).tolist() == [[2 * factor] * 1024 for factor in (1, 2, 3)]
    mistakes = {
        "of uint8": (picture / 2, {}),
        "takes 3 channel": (picture[..., 0], {}),
        "mean is one": (picture, {"mean": (1, 2)}),
    }
    for cause, (given, options) in mistakes.items():
        with pytest.raises(ocl4dnn.Error, match=f"shapes.prototxt: .*{cause}"):
            net.predict(given, **options)


def test_without_winograd_nan_reaches_only_its_own_windows():
    text, x = (
        input_layer("data", 1, 32, 24, 24) + convolution("out", "data", 32, "kernel_size: 3 pad: 1"),
        random(1, 32, 24, 24),
    )
    x[0, 5, 9, 9] = np.nan
    net = dnn.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8))
    net.enableWinograd(False)
    net.setInput(x)
    for result in make_net(text, winograd=False).forward(data=x)["out"], net.forward():
        assert np.isnan(result).sum() == 32 * 9
