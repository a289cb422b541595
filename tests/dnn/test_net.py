from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn import dnn
from tests.harness import assert_close, input_layer, random
from tests.models import SHAPES, convolution, layer, write_model

X = random(1, 3, 2, 2)
IN_PLACE = (
    input_layer("data", 1, 3, 2, 2)
    + layer("shift", "Power", "data", "data", "power_param { shift: -0.25 }")
    + layer("relu", "ReLU", "data", "data")
    + layer("slice", "Slice", "data", "first rest", "slice_param { axis: 1 slice_point: 1 }")
    + layer("zip", "Reshape", "first", "row", "reshape_param { shape { dim: -1 } }")
    + layer("again", "ReLU", "rest", "positive")
    + layer("again", "Power", "positive", "twice", "power_param { scale: 2 }")
)
MIX = convolution("mix", "data", "mixed", 2) + layer("end", "Silence", "mixed", "")


def read(text, **options):
    return dnn.readNetFromCaffe(text.encode(), **options)


def test_names_and_ids_leave_out_inputs_and_number_namesakes():
    net = read(IN_PLACE)
    assert net.getLayerNames() == ("shift", "relu", "slice", "zip", "again", "again_1")
    assert [net.getLayerId(name) for name in ("_input", "shift", "again_1", "data")] == [0, 1, 6, -1]
    assert net.getUnconnectedOutLayers().tolist() == [4, 6]
    assert net.getUnconnectedOutLayersNames() == ("zip", "again_1")
    assert (net.getLayer(np.int32(2)).type, net.getLayer("zip").name, net.empty()) == ("ReLU", "zip", False)


def test_forward_gives_a_layers_own_output_as_often_as_asked():
    net = read(IN_PLACE)
    net.setInput(X)
    positive = np.maximum(X - 0.25, 0)
    for _ in range(2):
        assert_close(net.forward("shift"), X - 0.25)
        assert_close(net.forward(), 2 * positive[:, 1:])
    row, shifted = net.forward(["zip", "shift"])
    assert_close(row, positive[:, 0].reshape(4, 1))
    assert_close(shifted, X - 0.25)
    assert [top.shape for top in net.forwardAndRetrieve(["slice"])[0]] == [(1, 1, 2, 2), (1, 2, 2, 2)]
    assert_close(net.forward("data"), positive)


def test_inputs_and_outputs_are_copies():
    net, given = read(IN_PLACE), X.copy()
    net.setInput(given, "data", 2.0, (1, 2))
    given[...] = 0
    first = net.forward("shift")
    net.setInput(given)
    net.forward("shift")
    assert_close(first, (X - np.reshape([1, 2, 0], (3, 1, 1))) * 2 - 0.25)


def test_everything_agrees_with_opencv(cv2):
    def tour(net):
        outputs = []
        for name in (*net.getLayerNames(), ""):
            net.setInput(X.copy(), scalefactor=3, mean=(0.1, 0.2, 0.3))  # OpenCV would scale its input a second time
            outputs.append(net.forward(name))
        net.setInput(X)
        facts = net.getLayerNames(), net.getLayerTypes(), net.getLayersCount("ReLU"), net.getUnconnectedOutLayersNames()
        return facts, [*outputs, *net.forward(net.getUnconnectedOutLayersNames())]

    ours, theirs = tour(read(IN_PLACE)), tour(cv2.dnn.readNetFromCaffe(np.frombuffer(IN_PLACE.encode(), np.uint8)))
    assert ours[0] == theirs[0]
    for got, want in zip(ours[1], theirs[1], strict=True):
        assert_close(got, want)


def test_a_convolution_goes_by_its_top_as_in_opencv(cv2):
    text = (input_layer("data", 1, 3, 2, 2) + MIX).encode()
    theirs = cv2.dnn.readNetFromCaffe(np.frombuffer(text, np.uint8))
    assert dnn.readNetFromCaffe(text).getLayerNames() == theirs.getLayerNames() == ("mixed", "end")


def test_every_way_to_name_the_files():
    text, weights = (np.fromfile(path, np.uint8) for path in SHAPES)
    nets = [
        dnn.readNetFromCaffe(prototxt=SHAPES[0], caffeModel=Path(SHAPES[1])),
        dnn.readNetFromCaffe(text, weights),
        dnn.readNetFromCaffe(bufferProto=bytes(text), bufferModel=bytearray(weights)),
        dnn.readNet(*SHAPES),
        dnn.readNet(*SHAPES[::-1], "caffe"),
        dnn.readNet(model=SHAPES[1], config=SHAPES[0]),
        dnn.readNet("Caffe", weights, text),
        dnn.readNet(framework="caffe", bufferModel=weights, bufferConfig=text),
    ]
    want = ocl4dnn.Net(*SHAPES).params["conv1"][0].data
    for net in nets:
        np.testing.assert_array_equal(net.getParam("conv1"), want)
    assert dnn.readNet(SHAPES[0]).getLayerNames() == dnn.readNetFromCaffe(SHAPES[0], "").getLayerNames()


@pytest.mark.parametrize("head", [input_layer("data", 1, 3, 2, 2), 'input: "data"\n'])
def test_blobs_assigned_after_loading(tmp_path, head):
    _, other_weights = write_model(tmp_path, input_layer("data", 1, 3, 2, 2) + convolution("other", "data", "o", 1))
    net, weights = dnn.readNetFromCaffe((head + MIX).encode(), other_weights), random(2, 3, 1, 1)
    net.getLayer(net.getLayerId("mix")).blobs = [weights]
    net.setInput(X)
    product = np.einsum("oc,nchw->nohw", weights[:, :, 0, 0], X)
    assert_close(net.forward(), product)
    net.setParam("mix", 1, np.array([[1.0, 2.0]]))
    assert_close(net.forward(), product + np.reshape([1, 2], (2, 1, 1)))
    assert [blob.shape for blob in net.getLayer("mix").blobs] == [(2, 3, 1, 1), (2, 1)]
    with pytest.raises(ocl4dnn.Error, match=r"mix.*needs blobs of \[2x3x1x1, 2\].*3x2x1x1"):
        net.getLayer("mix").blobs = [weights.transpose(1, 0, 2, 3)]


def test_stored_blobs_show_before_the_input_has_a_shape(tmp_path):
    paths = write_model(tmp_path, input_layer("data", 1, 3, 2, 2) + MIX)
    net = dnn.readNetFromCaffe(f'input: "data" {MIX}'.encode(), paths[1])
    np.testing.assert_array_equal(net.getParam("mix"), dnn.readNetFromCaffe(*paths).getParam("mix"))


def test_a_half_target_changes_the_precision_and_another_restores_it(tmp_path):
    net = dnn.readNetFromCaffe(*write_model(tmp_path, input_layer("data", 1, 3, 2, 2) + MIX))
    net.setInput(X)
    exact = net.forward()
    net.setPreferableBackend(dnn.DNN_BACKEND_CUDA)
    net.setPreferableTarget(dnn.DNN_TARGET_CUDA_FP16)
    assert 0 < np.abs(net.forward() - exact).max() < 1e-2
    net.setPreferableTarget(dnn.DNN_TARGET_CPU)
    np.testing.assert_array_equal(net.forward(), exact)


def test_profile_shares_the_last_pass_among_layers():
    net = read(IN_PLACE)
    assert net.getPerfProfile()[0] == 0
    net.setInput(X)
    net.forward("relu")
    total, layers = net.getPerfProfile()
    assert layers.shape == (6,)
    assert layers[:2].sum() == pytest.approx(total)
    assert total > 0


def test_threads_with_a_net_each():
    def work(seed):
        net, x = read(IN_PLACE), random(1, 3, 2, 2, seed=seed)
        net.setInput(x)
        assert_close(net.forward("shift"), x - 0.25)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda net: net.forward(), 'input "data" is not set'),
        (lambda net: net.forward("shfit"), 'no layer "shfit"; did you mean "shift"'),
        (lambda net: net.forward(3), "name or a list"),
        (lambda net: net.forward("_input"), "has no output"),
        (lambda net: net.getLayer(-1), 'no layer "-1"'),
        (lambda net: net.getParam("relu"), "has 0 blob"),
        (lambda net: net.setInput(X, "image"), 'the inputs are "data"'),
        (lambda net: net.setInput(None), "real numbers"),
        (lambda _: dnn.readNet("model.onnx"), "Caffe models only"),
        (lambda _: dnn.readNet(SHAPES[1]), "needs its prototxt"),
        (lambda _: dnn.readNetFromCaffe(*SHAPES[::-1]), "swapped"),
    ],
)
def test_mistakes(mistake, cause):
    with pytest.raises(ocl4dnn.Error, match=cause):
        mistake(read(IN_PLACE))


def test_layer_0_knows_the_inputs():
    inputs = read(IN_PLACE).getLayer(0)
    assert [inputs.outputNameToIndex(name) for name in ("data", "im_info")] == [0, -1]
