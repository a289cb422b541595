"""Programs as people write them for cv2.dnn, run with each library."""

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn import dnn
from tests.harness import assert_close, input_layer, random
from tests.models import SHAPES, SSD, STAR, layer, run_python, write_model

CROP = (
    input_layer("data", 1, 3, 6, 6)
    + layer("small", "Pooling", "data", "small", "pooling_param { pool: MAX kernel_size: 3 }")
    + layer("crop", "Crop", "data small", "crop", "crop_param { axis: 2 offset: [0, 2] }")
    + layer("relu", "ReLU", "crop", "crop")
)


class CentreCrop:
    """As in the scripts for HED, whose Crop layers were trained to keep the centre."""

    def __init__(self, params, blobs):
        CentreCrop.given = params, blobs

    def getMemoryShapes(self, inputs):
        self.margin = (inputs[0][2] - inputs[1][2]) // 2
        return [[*inputs[0][:2], *inputs[1][2:]]]

    def forward(self, inputs):
        return [inputs[0][:, :, self.margin : -self.margin, self.margin : -self.margin]]


def agree(cv2, program, tolerance=1e-4):
    results = program(cv2.dnn)
    for got, want in zip(program(dnn), results, strict=True):
        assert_close(got, want, tolerance)
    return results


def test_classification_and_features(cv2):
    def program(module):
        net = module.readNetFromCaffe(*SHAPES)
        net.setInput(module.blobFromImage(cv2.imread(STAR), 1.0, (32, 32)))
        blobs = [blob for name in net.getLayerNames() for blob in net.getLayer(name).blobs]
        return [net.forward(), *net.forward(["conv1", "pool1"]), *blobs]

    assert agree(cv2, program)[0].argmax() == 3


def test_detections_are_padded_like_opencvs(cv2, tmp_path):
    paths = write_model(tmp_path, SSD)

    def program(module):
        net = module.readNetFromCaffe(*paths)
        net.setInput(random(2, 3, 32, 32) * 8)
        found = net.forward()
        net.setInput(np.zeros((1, 3, 32, 32), np.float32))
        return found, net.forward()

    found, _ = agree(cv2, program)
    assert found.shape == (1, 1, 80, 7)
    assert 2 < np.count_nonzero(found[..., 2]) < 80


def test_no_detection_is_all_padding():
    net = dnn.readNetFromCaffe(SSD.encode())
    net.setInput(np.zeros((1, 3, 32, 32)))
    np.testing.assert_array_equal(net.forward(), np.zeros((1, 1, 40, 7), np.float32), strict=True)


def test_published_face_detector(cv2, shared):
    folder, photo = shared / "cases/trained/yufacedetectnet_v1", cv2.imread(str(shared / "cases/photos/astronaut.jpg"))

    def program(module):
        net = module.readNetFromCaffe(str(folder / "net.prototxt"), str(folder / "weights.caffemodel"))
        net.setInput(module.blobFromImage(photo, 1.0, (320, 240), (104, 117, 123)))
        found = net.forward()
        return [found[0, 0, found[0, 0, :, 2] > 0.9], np.array(found.shape), net.getUnconnectedOutLayers()]

    assert len(agree(cv2, program)[0]) == 1


@pytest.fixture
def centre_crop():
    dnn.registerLayer("Crop", CentreCrop)
    yield
    dnn.unregisterLayer("Crop")


def test_a_registered_layer_replaces_a_built_in_one_until_unregistered(centre_crop):
    net, x = dnn.readNetFromCaffe(CROP.encode()), random(1, 3, 6, 6)
    dnn.unregisterLayer("Crop")
    plain = dnn.readNetFromCaffe(CROP.encode())
    for each, want in (net, x[..., 1:5, 1:5]), (plain, x[..., 0:4, 2:6]):
        each.setInput(x)
        assert_close(each.forward(), np.maximum(want, 0))
    assert CentreCrop.given == ({"axis": 2, "offset": (0, 2)}, ())


def test_a_registered_layer_is_told_when_an_earlier_size_returns(centre_crop):
    net = dnn.readNetFromCaffe(CROP.replace("kernel_size: 3", "kernel_size: 2 stride: 2").encode())
    for side in 4, 8, 4:
        x = random(1, 3, side, side)
        net.setInput(x)
        assert_close(net.forward("crop"), x[..., side // 4 : -side // 4, side // 4 : -side // 4])


def test_a_registered_layer_that_breaks_its_promise(centre_crop, monkeypatch):
    monkeypatch.setattr(CentreCrop, "forward", lambda self, inputs: inputs)
    net = dnn.readNetFromCaffe(CROP.encode())
    net.setInput(random(1, 3, 6, 6))
    with pytest.raises(ocl4dnn.Error, match=r'"crop".*returned \[1x3x6x6\].*promised \[1x3x4x4\]'):
        net.forward()


UNCHANGED = """
import sys
import cv2
import numpy as np

class Negate:
    def __init__(self, params, blobs): pass
    def getMemoryShapes(self, inputs): return inputs
    def forward(self, inputs): return [-inputs[0]]

net = cv2.dnn.readNetFromCaffe(sys.argv[1], sys.argv[2])
net.setPreferableBackend(cv2.dnn.DNN_BACKEND_OPENCV)
net.setInput(cv2.dnn.blobFromImage(cv2.imread(sys.argv[3]), 0.05, (32, 32), (127, 127, 127)))
cv2.dnn_registerLayer("Negate", Negate)
custom = cv2.dnn.readNet("caffe", b"", b'input: "x" layer { name: "y" type: "Negate" bottom: "x" top: "y" }')
custom.setInput(np.ones((1, 2), np.float32))
np.savez(sys.argv[4], found=net.forward(), negated=custom.forward())
print(type(net).__module__, type(custom).__module__)
try:
    cv2.dnn.readNet("missing.onnx")
except cv2.error:
    print("other formats are OpenCV's")
"""


def test_an_unchanged_script_runs_after_install(tmp_path):
    """With whichever OpenCV is installed, also one that has no Caffe importer."""
    cv2 = pytest.importorskip("cv2", reason="needs OpenCV")
    paths, script = write_model(tmp_path, SSD), tmp_path / "detect.py"
    script.write_text(UNCHANGED)
    printed = run_python("-m", "ocl4dnn.dnn", script, *paths, STAR, tmp_path / "out.npz").stdout
    assert printed.splitlines() == ["ocl4dnn.dnn.net ocl4dnn.dnn.net", "other formats are OpenCV's"]
    net = dnn.readNetFromCaffe(*paths)
    net.setInput(dnn.blobFromImage(cv2.imread(STAR), 0.05, (32, 32), (127, 127, 127)))
    with np.load(tmp_path / "out.npz") as saved:
        assert saved["found"].any()
        assert_close(saved["found"], net.forward())
        assert saved["negated"].tolist() == [[-1, -1]]


def test_only_install_needs_opencv():
    code = (
        "import sys; sys.modules['cv2'] = None; import ocl4dnn; "
        "print(ocl4dnn.dnn.blobFromImage([[1, 3]], size=(1, 1))); ocl4dnn.dnn.install()"
    )
    done = run_python("-c", code, check=False)
    assert done.stdout == "[[[[2.]]]]\n"
    assert "Error: install() changes OpenCV, which cannot be imported" in done.stderr
