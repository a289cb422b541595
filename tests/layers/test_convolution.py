"""What the layers mean. The kernels of the convolution op have their own tests."""

import numpy as np
import pytest

import ocl4dnn
from tests.harness import random, set_params, sweep
from tests.layers.helpers import assert_refused, layer_of, net_of, plain


def lattices(kernel, sizes, stride, dilation):
    for tap in np.ndindex(*kernel):
        axes = zip(tap, sizes, stride, dilation, strict=True)
        yield tap, (..., *(slice(t * d, t * d + s * (n - 1) + 1, s) for t, n, s, d in axes))


def columns(x, kernel, stride, pad, dilation):
    """N x C x taps x outputs..."""
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *((p, p) for p in pad)])
    sizes = [(n - d * (k - 1) - 1) // s + 1 for n, k, s, d in zip(x.shape[2:], kernel, stride, dilation, strict=True)]
    return np.stack([x[cells] for _, cells in lattices(kernel, sizes, stride, dilation)], 2)


def convolve(x, weights, stride, pad, dilation, groups):
    seen = np.split(columns(x, weights.shape[2:], stride, pad, dilation), groups, 1)
    flat = np.split(weights.reshape(*weights.shape[:2], -1), groups)
    return np.concatenate([np.einsum("nct...,kct->nk...", *pair) for pair in zip(seen, flat, strict=True)], 1)


def deconvolve(x, weights, stride, pad, dilation, groups):
    kernel, sizes = weights.shape[2:], x.shape[2:]
    full = [s * (n - 1) + d * (k - 1) + 1 for n, k, s, d in zip(sizes, kernel, stride, dilation, strict=True)]
    y = np.zeros((len(x), groups * weights.shape[1], *full))
    for tap, cells in lattices(kernel, sizes, stride, dilation):
        pairs = zip(np.split(x, groups, 1), np.split(weights[(..., *tap)], groups), strict=True)
        y[cells] += np.concatenate([np.einsum("nc...,ck->nk...", *pair) for pair in pairs], 1)
    return y[(..., *(slice(p, n - p) for p, n in zip(pad, full, strict=True)))]


def geometry(kernel, stride, pad, dilation):
    return f"kernel_size: {kernel} stride: {stride} pad: {pad} dilation: {dilation}"


def convolution(settings, kind="Convolution", tops=1):
    return layer_of(kind, f"convolution_param {{ {settings} }}", tops)


@pytest.mark.parametrize(("kind", "reference"), [("Convolution", convolve), ("Deconvolution", deconvolve)])
@pytest.mark.parametrize(
    ("sizes", "kernel", "stride", "pad", "dilation"),
    [
        ([9], [3], [2], [1], [2]),
        ([6, 9], [2, 3], [1, 2], [0, 1], [1, 2]),
        ([7, 6, 9], [3, 2, 3], [2, 1, 2], [1, 0, 1], [2, 1, 2]),
        ([3, 4, 6, 9], [2, 3, 2, 3], [1, 3, 1, 2], [0, 1, 0, 1], [1, 1, 1, 2]),
    ],
)
def test_any_number_of_axes(kind, reference, sizes, kernel, stride, pad, dilation):
    layer = convolution(f"num_output: 6 group: 2 {geometry(kernel, stride, pad, dilation)}", kind)
    x = random(2, 4, *sizes)
    weights, bias = set_params(layer, [x])
    want = reference(x, weights, stride, pad, dilation, 2) + bias.reshape(-1, *[1] * len(sizes))
    sweep(plain(layer), x, want, hardware=())


@pytest.mark.parametrize("shape", [(4, 5, 6), (2, 3, 4, 5, 6)])
def test_axes_before_the_channels_are_batch_and_bottoms_share_weights(shape):
    layer = convolution("num_output: 3 kernel_size: 1 axis: -3 bias_term: false", tops=2)
    bottom = [random(*shape), random(*shape, seed=1)]
    (weights,) = set_params(layer, bottom)
    sweep(plain(layer), bottom, [np.einsum("...chw,kc->...khw", x, weights[..., 0, 0]) for x in bottom], hardware=())


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("Convolution", "num_output: 3 group: 3 kernel_h: 3 kernel_w: 2 pad_h: 1 stride_h: 2 stride_w: 1 hole: 2"),
        ("DepthwiseConvolution", f"num_output: 3 group: 3 {geometry([3, 2], [2, 1], [1, 0], 2)}"),
        ("DepthwiseConvolution", f"num_output: 3 {geometry([3, 2], [2, 1], [1, 0], 2)}"),
        ("ConvolutionDepthwise", geometry([3, 2], [2, 1], [1, 0], 2)),
        (
            "NdConvolution",
            "num_output: 3 group: 3 dilation: 2 "
            "kernel_shape { dim: [3, 2] } stride_shape { dim: [2, 1] } pad_shape { dim: [1, 0] }",
        ),
    ],
)
def test_spellings(kind, settings):
    layer, x = convolution(f"{settings} bias_term: false", kind), random(2, 3, 8, 7)
    (weights,) = set_params(layer, [x])
    sweep(plain(layer), x, convolve(x, weights, [2, 1], [1, 0], [2, 2], 3), hardware=())


def test_im2col():
    x, settings = random(2, 3, 5, 6, 7), ([2, 3, 1], [1, 2, 3], [1, 2, 0], [2, 1, 1])
    want = columns(x, *settings)
    sweep(convolution(geometry(*settings), "Im2col"), x, want.reshape(2, 18, *want.shape[3:]), tolerance=0)


@pytest.mark.parametrize(("axis", "transpose"), [(1, "false"), (-1, "true"), (0, "true")])
def test_inner_product(axis, transpose):
    layer = layer_of("InnerProduct", f"inner_product_param {{ num_output: 7 axis: {axis} transpose: {transpose} }}")
    x = random(2, 3, 5)
    weights, bias = set_params(layer, [x])
    want = x.reshape(*x.shape[:axis], -1) @ (weights if transpose == "true" else weights.T) + bias
    sweep(plain(layer), x, want, hardware=())


def test_an_empty_batch():
    assert convolution("num_output: 2 kernel_size: 3")(random(0, 3, 5, 5, 4)).shape == (0, 2, 3, 3, 2)


def test_a_picture_fed_channels_last_is_refused():
    net = net_of("Convolution", "convolution_param { num_output: 2 kernel_size: 1 }", [(1, 3, 6, 5)])
    with pytest.raises(ocl4dnn.Error, match=r"subject.*1x6x5x3 needs weights of 2x6x1x1, but the layer has 2x3x1x1"):
        net.forward(in0=random(1, 6, 5, 3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("kernel_size: 3", "num_output"),
        ("num_output: 4", "needs kernel_size"),
        ("num_output: 4 kernel_size: 0", "kernel_size must be from 1"),
        ("num_output: 4 kernel_size: 3 kernel_h: 3 kernel_w: 3", "either kernel_size or kernel_h and kernel_w"),
        ("num_output: 4 kernel_size: 3 stride_h: 2", "stride_h and stride_w must be from 1.* not 2x0"),
        ("num_output: 4 kernel_size: 3 dilation: 2 hole: 2", "either dilation or hole"),
        ("num_output: 4 kernel_size: [3, 3, 3]", "kernel_size has 3 values.* 2 spatial axes"),
        ("num_output: 4 kernel_h: 3 kernel_w: 3 axis: 2", "for 2 spatial axes"),
        ("num_output: 4 kernel_size: 3 axis: 4", "axis 4 is out of range"),
        ("num_output: 4 kernel_size: 3 group: 4", "group: 4 must divide.* 6 channels"),
        ("num_output: 4 kernel_size: 3 group: 3", "group: 3 must divide.* num_output: 4"),
        ("num_output: 4 kernel_size: 3 group: 0", "group: 0"),
        ("num_output: 4 kernel_size: 4 dilation: 2", "kernel spans 7x7.* input of 7x5"),
        ("num_output: 4 kernel_size: 1 stride: 2000000000", "limit"),
    ],
)
def test_refused(settings, message):
    assert_refused("Convolution", f"convolution_param {{ {settings} }}", [(1, 6, 7, 5)], message)


def test_other_refusals():
    settings = "convolution_param { num_output: 1 kernel_size: 2 pad: 2 }"
    assert_refused("Deconvolution", settings, [(1, 1, 3, 3)], "leaves nothing")
    assert_refused("Convolution", settings, [(1, 1, 3, 3)] * 2, "a top for each bottom")
    assert_refused("Convolution", settings, [(1, 1, 3, 3), (1, 1, 3, 4)], "1x1x3x3 and 1x1x3x4", tops=2)
    assert_refused("InnerProduct", "", [(2, 3)], "num_output")
    assert_refused("InnerProduct", "inner_product_param { num_output: 1 }", [(2, 0)], "empty")
