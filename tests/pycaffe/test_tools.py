"""NetSpec, draw and Detector where Caffe itself cannot be the reference; tests/programs compares the rest with it."""

import shutil

import numpy as np
import pytest
from PIL import Image

import ocl4dnn
from ocl4dnn.pycaffe import draw
from ocl4dnn.pycaffe.coord_map import crop
from ocl4dnn.pycaffe.net_spec import NetSpec, layers, params
from tests.harness import assert_close
from tests.models import SHAPES, STAR


def test_a_net_spec_names_layers_and_fills_their_own_messages():
    spec = NetSpec()
    spec.data = layers.Input(shape={"dim": (1, 2, 8, 8)})
    spec.up = layers.Deconvolution(layers.ReLU(spec.data), num_output=np.int64(3), kernel_h=5, kernel_w=3, stride=1)
    spec.cut = crop(spec.up, spec.data)
    spec.pool = layers.Pooling(spec.cut, pool=params.Pooling.AVE, engine=params.Pooling.CUDNN, global_pooling=True)
    made = spec.to_proto()
    assert [layer.name for layer in made.layer] == ["data", "ReLU1", "up", "cut", "pool"]
    assert made.layer[3].crop_param.offset == [2, 1]
    assert ocl4dnn.Net(str(made).encode()).blobs["pool"].shape == (1, 3, 1, 1)


def test_a_net_spec_may_be_deeper_than_the_stack():
    top = layers.Input()
    for _ in range(3000):
        top = layers.ReLU(top)
    assert top.to_proto().layer[-1].bottom == ["ReLU2999"]


def test_a_wrong_field_names_its_layer():
    with pytest.raises(ocl4dnn.Error, match=r'"Pooling1".*no field "kernel_sise"; did you mean "kernel_size"'):
        layers.Pooling(kernel_sise=2).to_proto()


def test_names_stay_text_in_a_drawing(tmp_path):
    pytest.importorskip("pydot")
    net = layers.ReLU(layers.Input(), name='x\\" -> y; z [image="a"]\n{').to_proto()
    graph = draw.get_pydot_graph(net, "LR")
    assert (len(graph.get_nodes()), len(graph.get_edges())) == (4, 3)
    if not shutil.which("dot"):
        pytest.skip("needs Graphviz")
    draw.draw_net_to_file(net, tmp_path / "net.png")
    with Image.open(tmp_path / "net.png") as picture:
        assert picture.width > picture.height


def test_only_the_raw_drawing_needs_no_graphviz(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    net = layers.ReLU(layers.Input()).to_proto()
    with pytest.raises(ocl4dnn.Error, match="needs the program dot"):
        draw.draw_net_to_file(net, tmp_path / "net.png")
    draw.draw_net_to_file(net, tmp_path / "net.raw")
    assert [path.name for path in tmp_path.iterdir()] == ["net.raw"]
    assert '"Input1" -> "ReLU1\\n(ReLU)"' in (tmp_path / "net.raw").read_text()


def test_a_detector_pads_context_with_the_mean():
    """Caffe 1.0 indexes with floats here, which NumPy no longer allows."""
    mean = np.array([10.0, 20, 30])
    detector = ocl4dnn.Detector(*SHAPES, mean=mean, raw_scale=255, channel_swap=(2, 1, 0), context_pad=8)
    picture = ocl4dnn.io.load_image(STAR)
    # A window of 16 pixels grows to 33, of which 8 lie above the picture; each is 32/33 of a pixel of the input.
    cut = detector.crop(picture, np.array([0, 10, 15, 25]))
    assert_close(cut[:8], np.broadcast_to(mean[::-1] / 255, (8, 32, 3)))
    assert_close(cut[8:], ocl4dnn.io.resize_image(picture[:24, 2:34], (24, 32)))
    found = detector.detect_windows(zip([STAR], [[(0, 10, 15, 25), (4, 4, 9, 9)]], strict=True))
    assert_close(found[0]["prediction"], detector.forward(data=detector.transformer.preprocess("data", cut))["prob"][0])
    assert [item["window"] for item in found] == [(0, 10, 15, 25), (4, 4, 9, 9)]
    with pytest.raises(ValueError, match="holds none of the picture"):
        detector.crop(picture, (500, 500, 510, 510))


def test_the_oldest_calls_prepare_a_picture_as_a_transformer_does(tmp_path):
    mean, picture = np.float32([10, 20, 30])[:, None, None] + np.zeros((3, 32, 32)), ocl4dnn.io.load_image(STAR)
    want = ocl4dnn.Classifier(*SHAPES, mean=mean, raw_scale=255, channel_swap=(2, 1, 0)).predict([picture], False)
    np.save(tmp_path / "mean.npy", mean)
    for net, given in (
        (ocl4dnn.Net(*SHAPES), (mean, "channel")),
        (ocl4dnn.Classifier(*SHAPES), [str(tmp_path / "mean.npy")]),
    ):
        net.set_phase_test()
        net.set_mean("data", *given)
        net.set_raw_scale("data", 255)
        net.set_channel_swap("data", (2, 1, 0))
        assert_close(net.forward_all(data=[net.preprocess("data", picture)])["prob"], want)
    assert_close(net.predict([picture], False), want)
