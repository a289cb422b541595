import numpy as np
import pytest

from tests.harness import random, sweep
from tests.layers.helpers import assert_refused, layer_of


@pytest.mark.parametrize(
    ("settings", "count", "function"),
    [
        ("", 15, lambda x: x.sum(0)),
        ("coeff: [2, 1, -0.5]", 3, lambda x: 2 * x[0] + x[1] - x[2] / 2),
        ("operation: PROD", 3, lambda x: x.prod(0)),
        ("operation: MAX coeff: [5, -1]", 2, lambda x: x.max(0)),
    ],
)
def test_eltwise(settings, count, function):
    x = random(count, 4, 9)
    sweep(layer_of("Eltwise", f"eltwise_param {{ {settings} }}"), list(x), function(x.astype(np.float64)), hardware=())


def test_axpy():
    a, x, y = random(2, 3, 1, 1), random(2, 3, 4, 5), random(2, 3, 4, 5, seed=1)
    sweep(layer_of("Axpy"), [a, x, y], a.astype(np.float64) * x + y, hardware=())


def test_refused():
    assert_refused("Eltwise", "", [(1, 5, 5)], "at least 2 bottom")
    assert_refused("Eltwise", "", [(1, 5, 5), (1, 4, 4)], "1x5x5 and 1x4x4")
    assert_refused("Eltwise", "eltwise_param { coeff: 2 }", [(3,), (3,)], "1 coeff for 2 bottoms")
    assert_refused("Eltwise", "eltwise_param { coeff: [2, 2] operation: PROD }", [(3,), (3,)], "not PROD")
    assert_refused("Axpy", "", [(2, 3, 4, 4)] * 3, "one value for each plane")
