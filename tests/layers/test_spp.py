import numpy as np
import pytest

from tests.harness import random, sweep
from tests.layers.helpers import after_convolution, assert_refused, layer_of


@pytest.mark.parametrize(("method", "function", "border"), [("MAX", np.max, -np.inf), ("AVE", np.mean, 0)])
def test_levels(method, function, border):
    x = random(2, 3, 8, 10)
    padded = np.pad(x.astype(np.float64), [(0, 0), (0, 0), (0, 0), (1, 1)], constant_values=border)
    levels = [x.reshape(2, 3, 1, 8, 1, 10), x.reshape(2, 3, 2, 4, 2, 5), padded.reshape(2, 3, 4, 2, 4, 3)]
    want = np.concatenate([function(level, (3, 5)).reshape(2, -1) for level in levels], 1)
    layer = layer_of("SPP", f"spp_param {{ pyramid_height: 3 pool: {method} }}")
    sweep(after_convolution(layer) if method == "MAX" else layer, x, want, hardware=())


def test_one_level_keeps_four_axes():
    assert layer_of("SPP", "spp_param { pyramid_height: 1 }").top_shapes([(2, 3, 4, 5)]) == [(2, 3, 1, 1)]


def test_refused():
    assert_refused("SPP", "", [(1, 1, 8, 8)], "pyramid_height")
    assert_refused("SPP", "spp_param { pyramid_height: 4000000000 }", [(1, 1, 8, 8)], "16x16 bins.* 8x8")
    assert_refused("SPP", "spp_param { pyramid_height: 2 pool: STOCHASTIC }", [(1, 1, 7, 7)], "pad")
