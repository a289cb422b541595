import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from ocl4dnn import Error
from ocl4dnn.io import load_image
from ocl4dnn.model import schema
from ocl4dnn.pictures.decoding import open_picture, to_pixels
from ocl4dnn.pictures.values import Preprocessing, read_mean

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


def encoded(kind, pixels=RGB, **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind, **options)
    return file.getvalue()


def read(content):
    return to_pixels(open_picture(io.BytesIO(content)))


def png_chunk(kind, data, damage=0):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data) ^ damage)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("kind", ["PNG", "TIFF", "WEBP"])
def test_every_orientation_is_applied_but_not_by_load_image(kind, orientation):
    upright = Image.fromarray(RGB)
    upright.getexif()[0x112] = orientation
    content = encoded(kind, exif=upright.getexif(), lossless=True)
    np.testing.assert_array_equal(read(content), ImageOps.exif_transpose(upright))
    np.testing.assert_array_equal(load_image(io.BytesIO(content)), np.float32(RGB / 255))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    "odd", [(0x11A, 2, 3, b"72"), (0x8769, 4, 1, b"\x7f" * 4), (0x10F, 2, 9999, b""), (1, 99, 1, b"")]
)
def test_an_odd_exif_tag_does_not_hide_the_orientation(odd, order):
    tags = struct.pack(f"{order}IHHHI4sHHIH6x", 8, 2, *odd, 0x112, 3, 1, 6)
    exif = b"Exif\0\0" + (b"II*\0" if order == "<" else b"MM\0*") + tags
    plain = encoded("JPEG")
    content = plain[:2] + b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif + plain[2:]
    np.testing.assert_array_equal(read(content), np.rot90(read(plain), -1))


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_may_lack_its_end_marker_but_no_pixels(progressive):
    whole = encoded("JPEG", np.tile(RGB, (9, 9, 1)), progressive=progressive)
    for missing in 1, 2:
        np.testing.assert_array_equal(read(whole[:-missing]), read(whole))
    for length in range(3, len(whole) - 8, 7):
        with pytest.raises(Error, match="cannot be read"):
            read(whole[:length])


@pytest.mark.parametrize("place", [33, -12], ids=["before", "after"])
@pytest.mark.parametrize(
    "chunk",
    [
        png_chunk(b"zTXt", b"note\0\0" + zlib.compress(bytes(2_000_000))),
        png_chunk(b"iCCP", b"profile\0\7"),
        png_chunk(b"tEXt", b"note\0text", damage=1),
        png_chunk(b"pHYs", b"\1"),
        png_chunk(b"eXIf", b"nonsense"),
    ],
    ids=["long", "profile", "checksum", "short", "exif"],
)
def test_a_pngs_metadata_does_not_matter(chunk, place):
    plain = encoded("PNG")
    content = plain[:place] + chunk + plain[place:]
    np.testing.assert_array_equal(read(content), RGB)
    np.testing.assert_array_equal(load_image(io.BytesIO(content)), np.float32(RGB / 255))


def test_a_png_may_lack_its_end_but_no_pixels():
    np.testing.assert_array_equal(read(encoded("PNG")[:-12]), RGB)
    with pytest.raises(Error, match="truncated"):
        read(encoded("PNG")[:-30])


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "BMP"])
def test_pillows_limit_is_neither_applied_nor_changed(monkeypatch, kind):
    content = encoded(kind)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 4)
    assert read(content).shape == RGB.shape
    assert Image.MAX_IMAGE_PIXELS == 4


def test_the_limit_is_500_megapixels():
    def claiming(width, height):
        plain = encoded("PNG", GREY[:, :, 0])
        return plain[:8] + png_chunk(b"IHDR", struct.pack(">II", width, height) + plain[24:29]) + plain[33:-30]

    with pytest.raises(Error, match="25000x20001 pixels, and the limit is 500,000,000"):
        read(claiming(25_000, 20_001))
    with pytest.raises(Error, match=r"truncated|unrecognized"):
        read(claiming(16_320, 12_240))


def test_resizing_keeps_the_colours_under_a_low_alpha():
    image = Image.fromarray(np.dstack([RGB, GREY // 100]))
    np.testing.assert_array_equal(to_pixels(image, (3, 4))[:, :, :3], to_pixels(Image.fromarray(RGB), (3, 4)))
