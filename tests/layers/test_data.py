import numpy as np
import pytest

import ocl4dnn
from tests.harness import assert_close, make_net, random
from tests.layers.helpers import assert_refused, layer_of, net_of, text_of

BATCH = "data_param { batch_size: 2 }"


@pytest.mark.parametrize(
    ("kind", "settings", "shapes"),
    [
        ("Data", BATCH, [None, (2,)]),
        ("Data", "", [None, None]),
        ("Data", "data_param { batch_size: 2 crop_size: 5 }", [(2, 3, 5, 5), (2,)]),
        ("Data", BATCH + "transform_param { crop_size: 5 force_gray: true }", [(2, 1, 5, 5)]),
        ("Data", BATCH + "transform_param { crop_size: 5 mean_value: [1, 2, 3, 4] }", [(2, 4, 5, 5)]),
        ("Data", BATCH + "transform_param { crop_size: 5 mean_value: 128 }", [None]),
        ("ImageData", "image_data_param { new_height: 6 new_width: 7 is_color: false }", [(1, 1, 6, 7), (1,)]),
        ("ImageData", "image_data_param { new_height: 6 new_width: 7 crop_size: 5 }", [(1, 3, 5, 5)]),
        ("WindowData", "window_data_param { batch_size: 2 crop_size: 5 }", [(2, 3, 5, 5), (2,)]),
        ("MemoryData", "memory_data_param { batch_size: 2 channels: 4 height: 6 width: 7 }", [(2, 4, 6, 7), (2,)]),
        ("HDF5Data", "hdf5_data_param { batch_size: 2 }", [None] * 3),
        (
            "AnnotatedData",
            BATCH + "transform_param { resize_param { height: 6 width: 7 } }",
            [(2, 3, 6, 7), (1, 1, 1, 8)],
        ),
        (
            "DenseImageData",
            "dense_image_data_param { batch_size: 2 crop_height: 6 crop_width: 7 }",
            [(2, 3, 6, 7), (2, 1, 6, 7)],
        ),
        ("ImageSegData", "transform_param { crop_size: 5 }", [(1, 3, 5, 5), (1, 1, 5, 5), (1, 1, 1, 2)]),
        ("DummyData", "dummy_data_param { num: 2 channels: [3, 1] height: 4 width: 5 }", [(2, 3, 4, 5), (2, 1, 4, 5)]),
        ("Input", "input_param { shape { dim: 2 } }", [(2,), (2,)]),
    ],
)
def test_declared_shapes(kind, settings, shapes):
    assert list(layer_of(kind, settings, len(shapes)).declared_shapes()) == shapes


def test_a_training_file_runs_in_its_test_phase():
    net = make_net(
        text_of("Data", "include { phase: TRAIN } data_param { batch_size: 64 }", tops=["data", "label"])
        + text_of("Data", f"include {{ phase: TEST }} {BATCH} transform_param {{ scale: -1 }}", tops=["data", "label"])
        + text_of("Accuracy", "", ["data", "label"])
    )
    assert net.inputs == ["data", "label"]
    with pytest.raises(ocl4dnn.Error, match='no shape for "data"'):
        net.forward()
    assert_close(net.forward(data=np.eye(3), label=[0, 1, 0])["out"], 2 / 3)


def test_dummy_data_is_filled_and_can_be_fed():
    fillers = 'data_filler { value: 3 } data_filler { type: "uniform" min: 5 max: 6 }'
    net = net_of("DummyData", f"dummy_data_param {{ shape {{ dim: 50 }} {fillers} }}", [], tops=2)
    results = net.forward()
    assert (results["out0"] == 3).all()
    assert 5 <= results["out1"].min() < results["out1"].max() <= 6
    assert_close(net.forward(out0=random(4))["out0"], random(4))


def test_parameter():
    net = net_of("Parameter", "parameter_param { shape { dim: [2, 3] } }", [])
    net.params["subject"][0].data[...] = random(2, 3)
    assert_close(net.forward()["out0"], random(2, 3))


def test_refused():
    assert_refused("DummyData", "dummy_data_param { num: 1 }", [], "either shape, or num")
    assert_refused("DummyData", 'dummy_data_param { shape { } data_filler { type: "gauss" } }', [], "unknown filler")
    assert_refused("Input", "input_param { shape { } shape { } }", [], "2 shapes for 3 tops", tops=3)


@pytest.mark.parametrize(
    ("text", "message"), [('type: "Input"', "computes nothing"), (b'type: "ReLU"', "not as bytes")]
)
def test_what_cannot_be_called_alone(text, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        ocl4dnn.layers.from_prototxt(text)()
