import numpy as np
import pytest

from tests.harness import random, sweep
from tests.layers.helpers import after_convolution, assert_refused, layer_of, whole_numbers


@pytest.mark.parametrize(
    ("operation", "axis", "shape", "function"),
    [
        ("SUM", 0, (3, 400_001), np.sum),
        ("SUM", 1, (3, 0), lambda x: x.sum(1)),
        ("MEAN", -2, (300, 5, 7), lambda x: x.mean((1, 2))),
        ("ASUM", 1, (4, 3), lambda x: np.abs(x).sum(1)),
        ("SUMSQ", 1, (3, 70_001), lambda x: (x * x).sum(1)),
    ],
)
def test_reduction(operation, axis, shape, function):
    layer = layer_of("Reduction", f"reduction_param {{ operation: {operation} axis: {axis} coeff: -2 }}")
    x = random(*shape, low=-1, high=3)
    sweep(layer, x, -2 * function(x.astype(np.float64)))


def ranked(x, axis, count):
    """Among equals the highest index comes first."""
    return np.flip(np.argsort(x, axis, kind="stable"), axis).take(range(count), axis)


def argmax(settings):
    return layer_of("ArgMax", f"argmax_param {{ {settings} }}")


@pytest.mark.parametrize(
    ("shape", "axis", "count"), [((2, 21, 5, 7), 1, 1), ((3, 777), -1, 1), ((2, 300), 1, 120), ((5, 19), 0, 5)]
)
def test_argmax_with_ties(shape, axis, count):
    x = whole_numbers(*shape, below=5) - 2
    x[x == -2], x[x == 1] = -np.inf, -0.0
    sweep(argmax(f"axis: {axis} top_k: {count}"), x, ranked(x, axis, count))


def test_argmax_of_a_segmentation_map_never_takes_a_spare_channel():
    x = random(2, 21, 5, 7, low=-2, high=-1)
    sweep(after_convolution(argmax("axis: 1")), x, ranked(x, 1, 1))


def test_argmax_values():
    x = random(2, 3, 4, 5)
    sweep(argmax("axis: 1 top_k: 2 out_max_val: true"), x, np.sort(x, 1)[:, :0:-1], 0, ())
    flat = x.reshape(2, -1)
    both = np.stack([ranked(flat, 1, 3), np.sort(flat)[:, :-4:-1]], 1)[..., None]
    sweep(argmax("top_k: 3 out_max_val: true"), x, both, 0, ())
    sweep(argmax("top_k: 3"), flat, both[:, :1, :, 0], 0, ())


def test_refused():
    assert_refused("ArgMax", "argmax_param { top_k: 4 axis: 1 }", [(2, 3, 9)], "the 3 values.* not 4")
    assert_refused("ArgMax", "", [(1, 5000, 5000)], "exact only up to")
    assert_refused("Reduction", "reduction_param { axis: 2 }", [(2, 3)], "axis 2 is out of range")
