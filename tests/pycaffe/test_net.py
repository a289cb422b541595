import warnings

import numpy as np
import pytest

import ocl4dnn as caffe
from ocl4dnn.pycaffe import modes
from tests.harness import assert_close, input_layer, make_net, random
from tests.models import SHAPES, STAR, convolution, layer, run_python, write_model

MIX = input_layer("data", 2, 3, 2, 2) + convolution("mix", "data", "mixed", 2) + layer("relu", "ReLU", "mixed", "mixed")
X = random(2, 3, 2, 2)


def mixed(net, x):
    weights, bias = (blob.data.astype(np.float64) for blob in net.params["mix"])
    return np.maximum(np.einsum("oc,nchw->nohw", weights[:, :, 0, 0], x) + bias[:, None, None], 0)


@pytest.fixture
def paths(tmp_path):
    return write_model(tmp_path, MIX)


def test_names_of_layers_and_their_blobs(paths):
    net = caffe.Net(paths[0], caffe.TEST, weights=paths[1])
    assert list(net.layer_dict) == net._layer_names == ["data", "mix", "relu"]
    assert net.layer_dict["mix"].blobs is net.params["mix"]
    assert net.top_names == {"data": ["data"], "mix": ["mixed"], "relu": ["mixed"]}
    assert net.bottom_names == {"data": [], "mix": ["data"], "relu": ["mixed"]}


@pytest.mark.parametrize("count", [0, 1, 2, 5])
def test_forward_all_takes_any_number_of_items(paths, count):
    net, x = caffe.Net(*paths), random(count, 3, 2, 2)
    outputs = net.forward_all(blobs=["data"], data=x)
    assert_close(outputs["mixed"], mixed(net, x))
    np.testing.assert_array_equal(outputs["data"], x)
    assert net.blobs["data"].shape == (2, 3, 2, 2)


def test_leading_axes_of_one_may_be_left_out():
    net = make_net(input_layer("data", 1, 1, 2, 2) + layer("relu", "ReLU", "data", "out"))
    digits = random(3, 2, 2)
    assert_close(net.forward_all(data=digits)["out"], np.maximum(digits, 0)[:, None])


def test_copy_from_replaces_the_weights_of_a_net_that_has_run(paths):
    net = caffe.Net(paths[0], caffe.TEST)
    assert not net.forward(data=X)["mixed"].any()
    net.copy_from(paths[1])
    assert_close(net.forward()["mixed"], mixed(caffe.Net(*paths), X))


def test_shared_blobs_are_one(paths):
    first, second = caffe.Net(*paths), caffe.Net(paths[0], caffe.TEST)
    second.forward(data=X)
    second.share_with(first)
    assert_close(second.forward()["mixed"], mixed(first, X))
    first.params["mix"][1].data[...] += 3
    assert_close(second.forward()["mixed"], mixed(first, X))
    with pytest.raises(caffe.Error, match=r'"mix".*\[4x3x1x1, 4\].*\[2x3x1x1, 2\]'):
        make_net(MIX.replace("num_output: 2", "num_output: 4")).share_with(first)


def test_weights_written_by_hand_keep_a_bias_of_zero_and_only_then_save(paths, tmp_path):
    net, saved = make_net(MIX + convolution("decode", "mixed", "out", 1), paths[1]), tmp_path / "all.caffemodel"
    for unready in net.forward, lambda: net.save(saved):
        with pytest.raises(caffe.Error, match=r'"decode".*holds no weights'):
            unready()
    assert not saved.exists()
    net.params["decode"][0].data[:, :, 0, 0] = [[1, 2]]
    net.save(saved)
    out = make_net(MIX + convolution("decode", "mixed", "out", 1), saved).forward(data=X)["out"]
    assert_close(out[:, 0], mixed(net, X)[:, 0] + 2 * mixed(net, X)[:, 1])


def test_memory_data_goes_round_its_arrays():
    sizes = "memory_data_param { batch_size: 2 channels: 3 height: 2 width: 2 }"
    net = make_net(layer("in", "MemoryData", "", "data label", sizes) + layer("relu", "ReLU", "data", "out"))
    data = random(4, 3, 2, 2)
    net.set_input_arrays(data, np.arange(4))
    for first in 0, 2, 0:
        assert_close(net.forward()["out"], np.maximum(data[first : first + 2], 0))
        net.forward(start="relu")
        assert net.blobs["label"].data.ravel().tolist() == [first, first + 1]
    with pytest.raises(caffe.Error, match="3 items are not a whole number of batches of 2"):
        net.set_input_arrays(data[:3], np.arange(3))
    with pytest.raises(caffe.Error, match="4x2x2x3 does not fit"):
        net.set_input_arrays(data.transpose(0, 2, 3, 1), np.arange(4))


def test_classifier_averages_ten_crops_or_takes_the_centre():
    classifier = caffe.Classifier(*SHAPES, image_dims=(36, 37), raw_scale=255, channel_swap=(2, 1, 0))
    star = caffe.io.load_image(STAR)
    crops = caffe.io.oversample([caffe.io.resize_image(star, (36, 37))], (32, 32))
    each = caffe.Net(*SHAPES).forward_all(data=crops[..., ::-1].transpose(0, 3, 1, 2) * 255)["prob"]
    assert_close(classifier.predict([star, star]), np.stack([each.mean(axis=0)] * 2))
    assert_close(classifier.predict([star], oversample=False), each[4:5])
    assert each[4].argmax() == 3


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda net: next(iter(net.params.values()))[0].diff, "no training"),
        (lambda _: caffe.SGDSolver("solver.prototxt"), "no training"),
        (lambda _: caffe.get_solver("solver.prototxt"), "no training"),
        (lambda net: net.forward_all(), "got none"),
        (lambda net: net.forward_all(data=X, mixed=X[:1]), "equally many"),
        (lambda net: net.forward_all(date=X), 'did you mean "data"'),
        (lambda net: net.set_input_arrays(X, X), "needs a MemoryData layer"),
        (lambda net: net.share_with("other.caffemodel"), "takes a Net"),
        (lambda _: caffe.set_device("gpu"), "number of a GPU"),
    ],
)
def test_mistakes(mistake, cause):
    with pytest.raises(caffe.Error, match=cause):
        mistake(make_net(MIX))


@pytest.fixture
def switches(monkeypatch):
    monkeypatch.setattr(modes, "_mode", None)
    monkeypatch.setattr(modes, "_gpu_index", None)
    monkeypatch.delenv("OCL4DNN_DEVICE", raising=False)


def test_switches_choose_a_device_unless_the_environment_does(switches, monkeypatch):
    monkeypatch.setattr(modes, "matching_devices", lambda kind: [kind])
    assert modes.chosen_device() is None
    caffe.set_device(1)
    caffe.set_mode_gpu()
    assert modes.chosen_device() == "gpu:1"
    caffe.set_mode_cpu()
    assert modes.chosen_device() == "cpu"
    monkeypatch.setenv("OCL4DNN_DEVICE", "pocl")
    assert modes.chosen_device() is None


def test_gpu_mode_without_a_gpu_warns_and_runs(switches, monkeypatch):
    monkeypatch.setattr(modes, "matching_devices", lambda kind: [])
    caffe.set_mode_gpu()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        net = caffe.Net(input_layer("data", 1).encode(), caffe.TEST)
    assert [(item.filename, "no GPU" in str(item.message)) for item in caught] == [(__file__, True)]
    assert net.forward(data=[2])["data"] == 2


def test_importing_loads_nothing_that_only_some_programs_need():
    code = (
        "import sys, ocl4dnn; print(*sys.modules); "
        "[getattr(ocl4dnn, name) for name in ocl4dnn.__all__]; import importlib.util as u; print(u.find_spec('caffe'))"
    )
    modules, found = run_python("-c", code).stdout.splitlines()
    assert not {"ocl4dnn.io", "ocl4dnn.dnn", "ocl4dnn.plugins", "PIL", "cv2", "caffe"} & set(modules.split())
    assert "_Finder" not in found
