import numpy as np
import pytest
from PIL import Image

import ocl4dnn
from ocl4dnn import io
from tests.harness import assert_close, random

PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GREY = PIXELS[..., :1]


@pytest.mark.parametrize(
    ("picture", "want"),
    [
        (Image.fromarray(PIXELS), PIXELS / 255),
        (Image.fromarray(np.dstack([PIXELS, GREY])), PIXELS / 255),
        (Image.fromarray(PIXELS).quantize(), PIXELS / 255),
        (Image.fromarray(GREY[..., 0]), GREY.repeat(3, 2) / 255),
        (Image.fromarray(GREY[..., 0]).convert("LA"), GREY.repeat(3, 2) / 255),
        (Image.fromarray(GREY[..., 0].astype(np.uint16) * 257), GREY.repeat(3, 2) / 255),
        (Image.fromarray(GREY[..., 0] > 127), (GREY > 127).repeat(3, 2) / 1),
    ],
    ids=lambda value: getattr(value, "mode", ""),
)
def test_every_kind_of_png_loads_as_rgb_from_0_to_1(tmp_path, picture, want):
    picture.save(tmp_path / "p.png")
    np.testing.assert_array_equal(io.load_image(tmp_path / "p.png"), want.astype(np.float32), strict=True)
    assert_close(io.load_image(str(tmp_path / "p.png"), color=False), want @ [[0.2125], [0.7154], [0.0721]])


def test_pixels_stay_as_stored_whatever_exif_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(PIXELS).save(tmp_path / "p.png", exif=exif)
    assert_close(io.load_image(tmp_path / "p.png"), PIXELS / 255)


@pytest.mark.parametrize("content", [None, b"", b"\x89PNG\r\n\x1a\n and no more"])
def test_unreadable_pictures(tmp_path, content):
    if content is not None:
        (tmp_path / "p.png").write_bytes(content)
    with pytest.raises(ocl4dnn.Error, match=r"p\.png: cannot be read"):
        io.load_image(tmp_path / "p.png")


SIZES = [(40, 30, 17, 23), (9, 7, 20, 31), (64, 9, 5, 12), (3, 50, 1, 2), (1, 5, 4, 5), (8, 8, 8, 8)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("channels", [1, 3])
def test_resize_is_scikit_images(size, channels):
    transform = pytest.importorskip("skimage.transform", reason="needs scikit-image to compare with")
    picture = random(*size[:2], channels) * 100
    want = transform.resize(picture.astype(np.float64), size[2:], order=1, mode="reflect", anti_aliasing=True)
    assert_close(io.resize_image(picture, size[2:]), want)


@pytest.mark.parametrize("size", SIZES)
def test_resize_of_other_channel_counts_is_scipys_zoom(size):
    ndimage = pytest.importorskip("scipy.ndimage", reason="needs SciPy to compare with")
    picture = random(*size[:2], 5)
    want = ndimage.zoom(picture, (size[2] / size[0], size[3] / size[1], 1), order=1, mode="mirror")
    assert_close(io.resize_image(picture, size[2:]), want)


@pytest.mark.parametrize(
    ("order", "want"), [(0, [0, 0, 8, 8, 16, 16]), (1, [2, 2, 6, 10, 14, 14]), (3, [0.875, 0.875, 5.625, 10.375])]
)
def test_orders_of_interpolation(order, want):
    row = io.resize_image(np.array([[[0], [8], [16]]], np.uint8), (1, 6), order)
    assert row.dtype == np.float32
    assert_close(row.ravel()[: len(want)], np.array(want, float))


def test_oversample_cuts_corners_then_centre_then_mirrors():
    picture = np.arange(20).reshape(4, 5, 1)
    crops = io.oversample([picture, picture + 100], (2, 2))
    assert (crops.shape, crops.dtype) == ((20, 2, 2, 1), np.float32)
    assert crops[:11, 0, 0, 0].tolist() == [0, 3, 10, 13, 6, 1, 4, 11, 14, 7, 100]


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: io.resize_image(PIXELS, (0, 3)), "positive height and width"),
        (lambda: io.resize_image(PIXELS[None], (2, 3)), "1x4x6x3"),
        (lambda: io.resize_image(PIXELS, (2, 3), 5), "interp_order"),
        (lambda: io.oversample([PIXELS], (5, 5)), "cannot be cut from 4x6x3"),
        (lambda: io.oversample([], (5, 5)), "one or more"),
    ],
)
def test_mistakes(mistake, cause):
    with pytest.raises(ocl4dnn.Error, match=cause):
        mistake()
