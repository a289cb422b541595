import shutil
from importlib.metadata import version
from importlib.util import find_spec

import numpy as np
import pytest
from PIL import Image

import ocl4dnn
from tests.conftest import ROOT
from tests.harness import assert_close, random
from tests.models import SHAPES, SSD, STAR, run_python, write_model

EXAMPLES = ROOT / "examples"
LIME = (0, 255, 0)


def faces(*arguments):
    printed = run_python(EXAMPLES / "faces.py", *arguments).stdout
    return [[int(edge) for edge in line.split()[1:]] for line in printed.splitlines()]


def test_faces_scales_and_draws_boxes(tmp_path):
    paths = write_model(tmp_path, SSD)
    net = ocl4dnn.Net(paths[0], ocl4dnn.TEST)
    net.params["conf"][1].data[1] = 5  # with all else zero, each prior box of 12x12 is a face
    net.save(paths[1])
    Image.new("L", (320, 64)).save(tmp_path / "photo.png")
    boxes = faces(*paths, tmp_path / "photo.png", tmp_path / "out.png", "--size", 32, 32)
    assert len(boxes) == 16
    assert [60, 12, 180, 36] in boxes
    with Image.open(tmp_path / "out.png") as drawn:
        assert (drawn.getpixel((60, 24)), drawn.getpixel((120, 24))) == (LIME, (0, 0, 0))


def test_video_reports_each_frame(tmp_path):
    cv2 = pytest.importorskip("cv2", reason="needs OpenCV to write and read a video")
    paths = write_model(tmp_path, SSD)
    net = ocl4dnn.Net(paths[0], ocl4dnn.TEST)
    net.params["conf"][1].data[1] = 5
    net.save(paths[1])
    writer = cv2.VideoWriter(str(tmp_path / "clip.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 10, (320, 64))
    for shade in range(3):
        writer.write(np.full((64, 320, 3), 50 * shade, np.uint8))
    writer.release()
    *found, summary = run_python(
        EXAMPLES / "video.py", *paths, tmp_path / "clip.avi", "--size", 32, 32
    ).stdout.splitlines()
    assert len(found) == 3 * 16 and summary.startswith("3 frames")
    assert "frame 2: class 1, 0.99, 60 12 180 36" in found


def test_faces_finds_the_astronaut(tmp_path, shared):
    model, photo = shared / "cases/trained/yufacedetectnet_v1", shared / "cases/photos/astronaut.jpg"
    files = model / "net.prototxt", model / "weights.caffemodel", photo, tmp_path / "out.png"
    [(left, top, right, bottom)] = faces(*files, "--size", 320, 240)
    with Image.open(tmp_path / "out.png") as drawn:
        assert left < 0.44 * drawn.width < right < 0.6 * drawn.width
        assert top < 0.23 * drawn.height < bottom < 0.4 * drawn.height
        assert drawn.getpixel((left, (top + bottom) // 2)) == LIME


def test_net_surgery_keeps_the_answers_and_locates_the_star(tmp_path):
    stars = np.array(run_python(EXAMPLES / "net_surgery.py", tmp_path).stdout.split(":")[1].split(), float)
    assert stars[0] < 0.5 < 0.95 < stars[48 // 4]
    x = random(2, 3, 32, 32, low=0, high=255)
    operated = ocl4dnn.Net(tmp_path / "shapes_conv.prototxt", tmp_path / "shapes_conv.caffemodel")
    assert_close(operated.forward(data=x)["prob"][:, :, 0, 0], ocl4dnn.Net(*SHAPES).forward(data=x)["prob"], 1e-4)


def test_pyopencl_pipeline():
    assert run_python(EXAMPLES / "pyopencl_pipeline.py").stdout.endswith(": 2 0 1\n")


def test_the_plugin_passes_its_own_tests():
    printed = run_python("-m", "pytest", "-p", "no:cacheprovider", EXAMPLES / "plugin").stdout
    assert "2 passed" in printed


def test_the_plugin_runs_from_the_command_line_once_installed(tmp_path):
    if not find_spec("pip") or not find_spec("setuptools") or int(version("setuptools").split(".")[0]) < 71:
        pytest.skip("needs pip, and setuptools 71 to build a wheel without an index")
    command = "-m", "ocl4dnn.run", EXAMPLES / "plugin" / "net.prototxt", "--input", tmp_path / "x.npy"
    np.save(tmp_path / "x.npy", random(1, 3, 4, 4))
    assert '"Snake" is not supported' in run_python(*command, check=False).stderr
    source, site = shutil.copytree(EXAMPLES / "plugin", tmp_path / "source"), tmp_path / "site"
    run_python("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site, source)
    run_python(*command, "--blob", "conv", "--blob", "maxout", "--output", tmp_path / "out.npz", path=[site])
    with np.load(tmp_path / "out.npz") as blobs:
        snake = blobs["conv"] + 2 * np.sin(blobs["conv"] / 2) ** 2
        assert snake.any()
        assert_close(blobs["maxout"], snake.reshape(1, 2, 3, 2, 2).max(axis=2))


@pytest.fixture(scope="module")
def resnet18(tmp_path_factory):
    pytest.importorskip("safetensors", reason="needs the [examples] extra")
    hub = pytest.importorskip("huggingface_hub", reason="needs the [examples] extra")
    try:
        hub.hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")
        hub.hf_hub_download("microsoft/resnet-50", "config.json")
    except OSError as error:
        pytest.skip(f"needs the model hub: {error}")
    folder = tmp_path_factory.mktemp("resnet18")
    run_python(EXAMPLES / "resnet18.py", folder)
    return folder


def test_resnet18_knows_a_cat(shared, resnet18):
    best = run_python(EXAMPLES / "resnet18.py", resnet18, shared / "cases/photos/cat.jpg").stdout.splitlines()[1]
    assert "cat" in best


def test_opencv_reads_resnet18_and_agrees(resnet18):
    cv2 = pytest.importorskip("cv2", reason="needs OpenCV 4 to compare with")
    if not hasattr(cv2.dnn, "readNetFromCaffe"):
        pytest.skip("needs OpenCV 4 to compare with, and this one has no Caffe importer")
    scores = []
    for dnn in ocl4dnn.dnn, cv2.dnn:
        net = dnn.readNetFromCaffe(str(resnet18 / "resnet18.prototxt"), str(resnet18 / "resnet18.caffemodel"))
        net.setInput(dnn.blobFromImage(cv2.imread(STAR), size=(224, 224)))
        scores.append(net.forward("fc"))
    assert_close(*scores, 1e-4)


def test_grad_cam_finds_the_cat_in_its_corner(shared, resnet18, tmp_path):
    scene = Image.new("RGB", (300, 300), "grey")
    with Image.open(shared / "cases/photos/cat.jpg") as cat:
        scene.paste(cat.resize((170, 140)), (125, 150))
    scene.save(tmp_path / "scene.png")
    printed = run_python(EXAMPLES / "grad_cam.py", resnet18, tmp_path / "scene.png", tmp_path / "out.png").stdout
    x, y = (int(word[2:]) for word in printed.split()[-2:])
    assert x > 100 and y > 112 and (tmp_path / "out.png").exists()


def test_feature_ascent_ascends(resnet18, tmp_path):
    printed = run_python(EXAMPLES / "feature_ascent.py", resnet18, STAR, tmp_path / "out.png").stdout
    assert float(printed.split()[-1]) > 2 and (tmp_path / "out.png").exists()
