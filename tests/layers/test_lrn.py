import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.harness import random, sweep
from tests.layers.helpers import after_convolution, assert_refused, layer_of


def case(shape, size, beta=0.75, within=False):
    region = "WITHIN_CHANNEL" if within else "ACROSS_CHANNELS"
    layer = layer_of("LRN", f"lrn_param {{ local_size: {size} alpha: 3 beta: {beta} k: 2 norm_region: {region} }}")
    x, axes = random(*shape, low=-2, high=2), (2, 3) if within else (1,)
    squares = np.pad(x.astype(np.float64) ** 2, [(size // 2 * (axis in axes),) * 2 for axis in range(4)])
    means = sliding_window_view(squares, (size,) * len(axes), axes).reshape(*shape, -1).mean(-1)
    return layer, x, x * ((1 if within else 2) + 3 * means) ** -beta


@pytest.mark.parametrize(
    ("shape", "size", "beta", "within"),
    [((2, 37, 9, 13), 5, 0.75, False), ((1, 19, 2, 3), 11, 0.6, False), ((2, 19, 4, 7), 3, 0.5, True)],
)
def test_channels_last(shape, size, beta, within):
    layer, x, want = case(shape, size, beta, within)
    labels = sweep(after_convolution(layer), x, want)
    assert any(label.startswith("native") and label.endswith("channels_last") for label in labels)
    assert any(label.endswith("gpu_channels_last") for label in labels)


def test_half_storage():
    layer, x, want = case((1, 21, 3, 5), 5)
    sweep(after_convolution(layer), x, want, 2e-3, precision="fp16")


@pytest.mark.parametrize(("shape", "size", "within"), [((2, 7, 67, 65), 5, False), ((1, 2, 3, 2), 9, True)])
def test_dense(shape, size, within):
    sweep(*case(shape, size, within=within), hardware=())


def test_refused():
    assert_refused("LRN", "lrn_param { local_size: 4 }", [(1, 2, 3, 4)], "odd, not 4")
    assert_refused("LRN", "", [(1, 2)], "4 axes")
