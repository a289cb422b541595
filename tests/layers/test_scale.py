import pytest

from tests.harness import assert_close, random, set_params, sweep
from tests.layers.helpers import assert_refused, layer_of

X = random(2, 3, 4, 5)
PLACES = [
    ("", (3,), (3, 1, 1)),
    ("axis: -2 num_axes: -1", (4, 5), (4, 5)),
    ("axis: 0 num_axes: 2", (2, 3), (2, 3, 1, 1)),
    ("num_axes: 0", (), ()),
]


@pytest.mark.parametrize(("settings", "shape", "aligned"), PLACES)
def test_learned(settings, shape, aligned):
    layer = layer_of("Scale", f"scale_param {{ {settings} bias_term: true }}")
    assert_close(layer(X), X)
    scale, bias = set_params(layer, [X])
    assert scale.shape == bias.shape == shape
    sweep(layer, X, X * scale.reshape(aligned) + bias.reshape(aligned), hardware=())
    layer = layer_of("Bias", f"bias_param {{ {settings} }}")
    (bias,) = set_params(layer, [X])
    sweep(layer, X, X + bias.reshape(aligned), hardware=())


@pytest.mark.parametrize(("settings", "shape", "aligned"), PLACES)
def test_second_bottom(settings, shape, aligned):
    layer, other = layer_of("Scale", f"scale_param {{ {settings} bias_term: true }}"), random(*shape, seed=5)
    (bias,) = set_params(layer, [X, other])
    sweep(layer, [X, other], X * other.reshape(aligned) + bias.reshape(aligned), hardware=())
    sweep(layer_of("Bias", f"bias_param {{ {settings} }}"), [X, other], X + other.reshape(aligned), hardware=())


def test_refused():
    assert_refused("Scale", "", [X.shape, (2, 3)], "2x3 does not match.* 2x3x4x5 from axis 1")
    assert_refused("Scale", "scale_param { num_axes: 4 }", [X.shape], "num_axes: 4")
    assert_refused("Bias", "bias_param { num_axes: -2 }", [X.shape], "not -2")
    assert_refused("Bias", "", [(3,)], "axis 1 is out of range")
