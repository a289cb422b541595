import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers import Pool
from ocl4dnn.layers.forks.resize import Interp, Padding, Upsample
from tests.harness import assert_close, input_layer, make_net, random, sweep
from tests.layers.forks.layouts import after_convolution, sweep_channels_last

X = random(2, 19, 7, 6)


def bilinear(x, *plane):
    for axis, size in enumerate(plane, 2):
        old = np.arange(x.shape[axis])
        x = np.apply_along_axis(
            lambda line, old=old, size=size: np.interp(np.linspace(0, old[-1], size), old, line), axis, x
        )
    return x


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({"height": 11, "width": 4}, bilinear(X, 11, 4)),
        ({"height": 1, "width": 6}, X[:, :, :1]),
        ({"zoom_factor": 3}, bilinear(X, 19, 16)),
        ({"shrink_factor": 2, "pad_beg": -1, "pad_end": -2}, bilinear(X[..., 1:-2, 1:-2], 2, 2)),
        ({"shrink_factor": 2, "zoom_factor": 4}, bilinear(X, 13, 9)),
        ({"zoom_factor": 2, "height": 3, "width": 3}, bilinear(X, 13, 11)),
    ],
)
def test_interp(fields, want):
    sweep(Interp(**fields), X, want)
    assert_close(after_convolution(Interp(**fields), X), want)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-3)])
def test_interp_with_channels_last(dtype, tolerance):
    sweep_channels_last(Interp(zoom_factor=2), X, bilinear(X, 13, 11), dtype, tolerance)


def test_interp_from_one_pixel_to_the_size_of_a_second_bottom():
    pixel = random(2, 19, 1, 1)
    sweep(Interp(), [pixel, X], np.broadcast_to(pixel, X.shape))


@pytest.mark.parametrize(
    ("before", "after", "want"),
    [
        (1, 2, np.pad(X, [(0, 0), (0, 0), (1, 2), (1, 2)])),
        (0, 1, np.pad(X, [(0, 0), (0, 0), (0, 1), (0, 1)])),
        (-2, -1, X[..., 2:-1, 2:-1]),
    ],
)
def test_padding(before, after, want):
    sweep(Padding(pad_beg=before, pad_end=after), X, want, tolerance=0)
    np.testing.assert_array_equal(after_convolution(Padding(pad_beg=before, pad_end=after), X), want)


def test_legacy_padding():
    layer = 'layers { name: "p" type: PADDING bottom: "x" top: "p" padding_param { pad_beg: -1 } }'
    net = make_net('input: "x" input_dim: [2, 19, 7, 6] ' + layer)
    np.testing.assert_array_equal(net.forward(x=X)["p"], X[..., 1:, 1:])


@pytest.mark.parametrize("fields", [{"scale_h": 3, "scale_w": 2}, {"upsample_h": 21, "upsample_w": 12}])
def test_upsample_repeats_pixels(fields):
    sweep(Upsample(**fields), X, X.repeat(3, 2).repeat(2, 3), tolerance=0)
    np.testing.assert_array_equal(after_convolution(Upsample(**fields), X), X.repeat(3, 2).repeat(2, 3))


def unpooled(values, mask, plane):
    out = np.zeros((*values.shape[:2], plane[0] * plane[1]))
    for index in np.ndindex(values.shape):
        if mask[index] >= 0:
            out[index[0], index[1], int(mask[index])] = values[index]
    return out.reshape(*values.shape[:2], *plane)


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_of_several_values_for_one_place_the_last_wins(dtype):
    values = random(2, 2, 20, 19)
    mask = np.random.default_rng(0).integers(-1, 39 * 38, values.shape).astype(dtype)
    sweep(Upsample(pad_out_h=True), [values, mask], unpooled(values, mask, (39, 38)), tolerance=0)


def test_upsample_takes_the_mask_of_a_pool_layer():
    values, mask = Pool(kernel_size=2, stride=2, mask=True)(X)
    restored = Upsample(upsample_h=7, upsample_w=6)(values, mask)
    assert np.count_nonzero(restored) == values.size
    np.testing.assert_array_equal(restored[restored != 0], X[restored != 0])


@pytest.mark.parametrize("index", [16, -2, np.nan, 1e30])
def test_a_mask_that_points_outside_is_refused(index):
    layer = 'layer { name: "up" type: "Upsample" bottom: ["x", "mask"] top: "up" }'
    net = make_net(input_layer("x", 1, 2, 2, 2) + input_layer("mask", 1, 2, 2, 2) + layer)
    net.blobs["mask"].data[0, 1, 1, 0] = index
    with pytest.raises(ocl4dnn.Error, match=r'layer "up" \(Upsample\): the mask points outside a top plane of 4x4'):
        net.forward()
    with pytest.raises(ocl4dnn.Error, match="points outside"):
        sweep(Upsample(), [net.blobs["x"].data, net.blobs["mask"].data], [])


@pytest.mark.parametrize(
    ("kind", "fields", "others", "message"),
    [
        (Interp, {}, [], "give either a second bottom"),
        (Interp, {"zoom_factor": 2}, [X], "give either a second bottom"),
        (Interp, {"height": 2}, [], "both height and width"),
        (Interp, {"shrink_factor": 0}, [], "shrink_factor must be positive"),
        (Interp, {"zoom_factor": 2, "pad_end": 1}, [], "can only crop"),
        (Interp, {"zoom_factor": 2, "pad_end": -6}, [], "no pixels left"),
        (Interp, {"zoom_factor": 2**30}, [], "limit"),
        (Padding, {"pad_beg": 1, "pad_end": -1}, [], "differ in sign"),
        (Upsample, {}, [], "needs a scale"),
        (Upsample, {"upsample_h": 8, "upsample_w": 6}, [], "8x6 must be a multiple of 7x6"),
        (Upsample, {"scale": 3, "pad_out_w": True}, [X], "need a scale of 2"),
        (Upsample, {}, [X[:1]], "the mask must be 2x19x7x6"),
    ],
)
def test_mistakes(kind, fields, others, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        kind(**fields)(X, *others)
