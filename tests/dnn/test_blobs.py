import subprocess
import sys

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn import dnn
from ocl4dnn.dnn import blobs
from ocl4dnn.runtime.discovery import open_device

FLAT = np.full((2, 2, 3), (10, 20, 30), np.uint8)


@pytest.fixture(params=["numpy", "kernel", "kernel with transfers"])
def each_way(request, monkeypatch):
    device = None if request.param == "numpy" else open_device()
    if request.param == "kernel with transfers":
        device = device.posing_as(is_gpu=True)
        device.shares_memory = False
    monkeypatch.setattr(blobs, "device_in_use", lambda: device)
    monkeypatch.setattr(blobs, "_LEAST_KERNEL_PIXELS", 0)
    if device:
        monkeypatch.delattr(blobs, "resample")


@pytest.mark.parametrize(
    ("options", "pixel"),
    [
        ({}, [10, 20, 30]),
        ({"mean": 5}, [5, 20, 30]),
        ({"mean": (1, 2, 3), "swapRB": True}, [29, 18, 7]),
        ({"mean": np.array([2.0, 4.0]), "scalefactor": 0.5, "size": (3, 5)}, [4, 8, 15]),
        ({"mean": None, "scalefactor": None, "size": (0, 0)}, [10, 20, 30]),
    ],
)
def test_swap_then_mean_then_scale(each_way, options, pixel):
    blob = dnn.blobFromImage(FLAT, **options)
    assert blob.dtype == np.float32
    assert blob[0, :, -1, -1].tolist() == pixel


def test_size_is_width_first_and_crop_keeps_the_centre():
    ramp = np.tile(np.arange(8, dtype=np.uint8), (2, 1))
    assert dnn.blobFromImage(ramp, size=(4, 2), crop=True).tolist() == [[[[2, 3, 4, 5]] * 2]]
    assert dnn.blobFromImage(ramp, size=(4, 2)).tolist() == [[[[1, 3, 5, 7]] * 2]]


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize("channels", [1, 3, 4])
def test_bytes_equal_opencv_bit_for_bit(each_way, cv2, channels, crop):
    random = np.random.default_rng([channels, crop])
    sizes = [(64, 48, 32, 24), (65, 49, 32, 24), (480, 640, 300, 300), (1, 1, 5, 4), (9, 7, 1, 1), (30, 31, 30, 30)]
    sizes += [(21, 37, 21, 37), (2, 1, 3, 40)]
    for height, width, new_height, new_width in sizes + random.integers(1, 90, (80, 4)).tolist():
        picture = random.integers(0, 256, (height, width, channels), np.uint8)
        arguments = picture, 1 / 255, (new_width, new_height), (104.5, 117, 123), channels > 1, crop
        np.testing.assert_array_equal(dnn.blobFromImage(*arguments), cv2.dnn.blobFromImage(*arguments))


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize(("dtype", "slack"), [(np.float32, 5e-3), (np.float64, 5e-3), (np.uint16, 1)])
def test_other_types_agree_with_opencv(cv2, dtype, slack, crop):
    random = np.random.default_rng(1)
    for height, width, *size in random.integers(1, 90, (60, 4)).tolist():
        picture = random.uniform(0, 255, (height, width, 3)).astype(dtype)
        got, want = (module.blobFromImage(picture, size=size, crop=crop) for module in (dnn, cv2.dnn))
        np.testing.assert_allclose(got, want, rtol=0, atol=slack)


def test_batch_of_unequal_and_strided_pictures_as_bytes(cv2):
    random = np.random.default_rng(2)
    pictures = [random.integers(0, 256, shape, np.uint8)[::-1, ::2] for shape in [(9, 14, 3), (20, 12, 3)]]
    got, want = (module.blobFromImages(pictures, swapRB=True, ddepth=cv2.CV_8U) for module in (dnn, cv2.dnn))
    np.testing.assert_array_equal(got, want, strict=True)


def test_a_batch_of_unequal_strided_and_reversed_pictures(each_way, cv2):
    frame = np.random.default_rng(3).integers(0, 256, (40, 50, 3), np.uint8)
    pictures = [frame[1:], frame[3:30, 5:41], frame[::-1, ::2], frame[:, :, ::-1], np.asfortranarray(frame)]
    for swap in False, True:
        got, want = (module.blobFromImages(pictures, 0.5, (33, 20), (1, 2, 3), swap) for module in (dnn, cv2.dnn))
        np.testing.assert_array_equal(got, want, strict=True)


def test_a_blob_is_the_callers_own(each_way):
    first, second = (dnn.blobFromImage(FLAT + shade, size=(200, 200)) for shade in (0, 1))
    np.testing.assert_array_equal(first + 1, second)


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_preparing_pictures_keeps_no_program_from_forking():
    script = """
import multiprocessing, numpy as np, ocl4dnn
def prepare():
    assert (ocl4dnn.dnn.blobFromImage(np.ones((90, 90, 3), np.uint8), size=(80, 80)) == 1).all()
def use_device():
    ocl4dnn.layers.Softmax()(np.ones((1, 2), np.float32))
for before, after in (prepare, use_device), (use_device, prepare):
    before()
    (child := multiprocessing.get_context("fork").Process(target=after)).start()
    child.join()
    assert child.exitcode == 0
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)


def test_constants_are_opencvs(cv2):
    names = [name for name in dnn.__all__ if name.isupper()]
    assert [getattr(dnn, name) for name in names] == [getattr(cv2 if n[:3] == "CV_" else cv2.dnn, n) for n in names]


@pytest.mark.parametrize(
    ("picture", "options", "cause"),
    [
        (None, {}, "cv2.imread"),
        ("cat.jpg", {}, "a picture is"),
        (FLAT[:0], {}, "0x2x3"),
        (FLAT, {"size": (0, 3)}, "size must be"),
        (FLAT, {"size": 224}, "size must be"),
        (FLAT, {"mean": FLAT}, "up to four"),
        (FLAT, {"scalefactor": (1, 2, 3)}, "must be numbers"),
        (FLAT, {"ddepth": 6}, "CV_32F or CV_8U"),
        (FLAT, {"ddepth": dnn.CV_8U, "mean": 1}, "neither"),
        (FLAT / 2, {"ddepth": dnn.CV_8U}, "needs pictures of uint8"),
    ],
)
def test_bad_arguments(picture, options, cause):
    with pytest.raises(ocl4dnn.Error, match=cause):
        dnn.blobFromImage(picture, **options)
