import numpy as np
import pytest
from PIL import Image

from ocl4dnn import Error
from ocl4dnn.model import schema
from ocl4dnn.pictures.decoding import Preprocessing, open_picture, read_mean, to_pixels

RGB = np.random.default_rng(0).integers(0, 256, (5, 7, 3), np.uint8)
GREY = RGB[:, :, :1]


def decoded(image, path, channels=3, **options):
    image.save(path, **options)
    return to_pixels(open_picture(path, channels))


def test_bgr_is_the_default_and_the_mean_is_in_the_blobs_order():
    planes = RGB.transpose(2, 0, 1)
    np.testing.assert_array_equal(Preprocessing().apply(RGB), planes[::-1])
    steps = Preprocessing("RGB", np.float32([1, 2, 3]), np.float32([0.5]))
    np.testing.assert_array_equal(steps.apply(RGB), (planes - np.reshape([1, 2, 3], (3, 1, 1))) / 2)


@pytest.mark.parametrize("order", ["BGR", "RGB"])
def test_undo_gives_the_picture_back(order):
    steps = Preprocessing(order, np.float32([104, 117, 123]), np.float32([0.017, 0.02, 0.1]))
    np.testing.assert_array_equal(steps.undo(steps.apply(RGB)), RGB)


def test_alpha_is_dropped_or_kept_last(tmp_path):
    image = Image.fromarray(np.dstack([RGB, GREY]))
    np.testing.assert_array_equal(decoded(image, tmp_path / "a.png"), RGB)
    values = Preprocessing().apply(decoded(image, tmp_path / "a.png", 4))
    np.testing.assert_array_equal(values.transpose(1, 2, 0), np.dstack([RGB[:, :, ::-1], GREY]))


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency(tmp_path):
    image = Image.fromarray(np.arange(35, dtype=np.uint8).reshape(5, 7))
    image.putpalette(RGB.tobytes())
    np.testing.assert_array_equal(decoded(image, tmp_path / "a.PNG", transparency=bytes([0, 128, 255])), RGB)


@pytest.mark.parametrize("extension", ["png", "tiff", "pgm"])
def test_sixteen_bits_are_scaled_and_not_clipped(tmp_path, extension):
    image = Image.fromarray(GREY[:, :, 0].astype(np.int32 if extension == "pgm" else np.uint16) * 257)
    np.testing.assert_array_equal(decoded(image, tmp_path / f"a.{extension}", 1), GREY)
    np.testing.assert_array_equal(decoded(image, tmp_path / f"a.{extension}"), np.repeat(GREY, 3, axis=2))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    np.testing.assert_array_equal(decoded(Image.fromarray(np.rot90(RGB)), tmp_path / "é.png", exif=exif), RGB)


def test_a_size_is_height_then_width():
    assert to_pixels(Image.fromarray(RGB), (2, 9)).shape == (2, 9, 3)


def test_a_mean_picture_of_another_size_counts_as_its_channel_means(tmp_path):
    mean = np.float32(RGB.transpose(2, 0, 1)[::-1])
    blob = schema.message_class("BlobProto")(num=1, channels=3, height=5, width=7, data=mean.ravel().tolist())
    (tmp_path / "mean.binaryproto").write_bytes(blob.SerializeToString())
    np.save(tmp_path / "mean.npy", mean)
    for name in ("mean.binaryproto", "mean.npy"):
        steps = Preprocessing(mean=read_mean(str(tmp_path / name)))
        assert not steps.apply(RGB).any()
        np.testing.assert_allclose(steps.apply(np.zeros((1, 1, 3), np.uint8)).ravel(), -mean.mean(axis=(1, 2)))


@pytest.mark.parametrize("shape", [(3,), (1, 3), (3, 1), (1, 1, 3), (3, 1, 1), (1, 3, 1, 1)])
def test_a_mean_for_each_channel_is_never_averaged(tmp_path, shape):
    np.save(tmp_path / "mean.npy", np.reshape([104, 117, 123], shape))
    steps = Preprocessing(mean=read_mean(str(tmp_path / "mean.npy")))
    assert steps.apply(np.zeros((1, 1, 3), np.uint8)).ravel().tolist() == [-104, -117, -123]


def test_what_cannot_be_decoded_is_named(tmp_path):
    Image.fromarray(RGB).resize((200, 200)).save(tmp_path / "whole.jpg")
    (tmp_path / "half.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:1500])
    (tmp_path / "text.png").write_text("hello")
    Image.fromarray(np.float32(GREY[:, :, 0])).save(tmp_path / "float.tiff")
    Image.fromarray(np.int32(GREY[:, :, 0])).save(tmp_path / "int.tiff")
    causes = {"half.jpg": "truncated", "text.png": "not a picture", "float.tiff": "floating", "none.png": "No such"}
    for name, cause in (causes | {"int.tiff": "32-bit"}).items():
        with pytest.raises(Error, match=f"{name}: .*{cause}"):
            open_picture(tmp_path / name)
