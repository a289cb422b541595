"""The layers that OpenCV 4 runs from a Caffe file give its numbers."""

import numpy as np
import pytest

import ocl4dnn
from tests.harness import assert_close, input_layer, random
from tests.layers.helpers import text_of

cv2 = pytest.importorskip("cv2")
pytestmark = pytest.mark.skipif(not hasattr(cv2.dnn, "readNetFromCaffe"), reason="needs OpenCV 4's Caffe importer")
X, INSIDE = 4 * random(2, 5, 6, 7), random(2, 5, 6, 7)


def assert_same(kind, settings, *bottoms):
    names = [f"in{index}" for index in range(len(bottoms))]
    text = "".join(input_layer(name, *array.shape) for name, array in zip(names, bottoms, strict=True))
    text += text_of(kind, settings, names, name="out")
    results = []
    for library in ocl4dnn.dnn, cv2.dnn:
        net = library.readNetFromCaffe(np.frombuffer(text.encode(), np.uint8))
        for name, array in zip(names, bottoms, strict=True):
            net.setInput(array, name)
        results.append(net.forward("out"))
    assert_close(*results)


@pytest.mark.parametrize(
    ("kinds", "bottom"),
    [
        ("Identity Mish HardSwish HardSigmoid Gelu GeluApproximation Softplus Softsign Selu Celu Shrink", X),
        ("ThresholdedRelu Not Sign Ceil Floor Round Erf Sin Cos Sinh Cosh Atan Asinh", X),
        ("Tan Asin Acos Atanh", INSIDE),
        ("Sqrt Reciprocal Acosh", 1 + abs(X)),
    ],
)
def test_activations(kinds, bottom):
    for kind in kinds.split():
        assert_same(kind, "", bottom)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("HardSigmoid", "hard_sigmoid_param { alpha: 0.3 beta: 0.25 }"),
        ("Selu", "selu_param { alpha: 1.5 gamma: 2.5 }"),
        ("Celu", "celu_param { alpha: 2.5 }"),
        ("ThresholdedRelu", "thresholded_relu_param { alpha: 0.5 }"),
        ("Shrink", "shrink_param { lambd: 1.5 bias: 0.25 }"),
        ("Resample", "resample_param { type: NEAREST factor: 2 }"),
        ("Resample", "resample_param { type: NEAREST height: 4 width: 17 }"),
        ("Resample", "resample_param { type: LINEAR height: 13 width: 9 antialias: true }"),
        ("Resample", "resample_param { type: LINEAR height: 4 width: 3 }"),
    ],
)
def test_settings(kind, settings):
    assert_same(kind, settings, X)


def test_a_warp_within_the_image():
    inwards = np.stack(np.meshgrid(np.linspace(1, -1, 7), np.linspace(1, -1, 6)))
    assert_same("FlowWarp", "", X, (inwards * random(2, 2, 6, 7, low=0.1, high=2)).astype(np.float32))


@pytest.mark.parametrize(
    "settings",
    ["kernel_size: 1 max_displacement: 4 pad: 4 stride_2: 2", "kernel_size: 3 max_displacement: 2 pad: 3 stride_1: 2"],
)
def test_correlation(settings):
    assert_same("Correlation", f"correlation_param {{ {settings} }}", random(1, 19, 6, 7), random(1, 19, 6, 7, seed=1))


@pytest.mark.parametrize("settings", ["", "have_reference: true", "top_height: 9 top_width: 11"])
def test_accum(settings):
    assert_same("Accum", f"accum_param {{ {settings} }}", X[:1], random(1, 2, 3, 4), random(1, 1, 5, 5))
