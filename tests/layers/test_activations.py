import numpy as np
import pytest

import ocl4dnn
from tests.harness import assert_close, random, set_params, sweep
from tests.layers.helpers import assert_refused, layer_of, net_of

FUNCTIONS = [
    ("ReLU", "", lambda x: np.maximum(x, 0)),
    ("ReLU", "relu_param { negative_slope: -2 }", lambda x: np.where(x < 0, -2 * x, x)),
    ("ReLU6", "", lambda x: np.clip(x, 0, 6)),
    ("Clip", "clip_param { min: -1 max: 2.5 }", lambda x: np.clip(x, -1, 2.5)),
    ("ELU", "elu_param { alpha: 3 }", lambda x: np.where(x < 0, 3 * np.expm1(x), x)),
    ("Sigmoid", "", lambda x: 1 / (1 + np.exp(-x))),
    ("Swish", "swish_param { beta: 0.5 }", lambda x: x / (1 + np.exp(-x / 2))),
    ("TanH", "", np.tanh),
    ("AbsVal", "", np.abs),
    ("BNLL", "", lambda x: np.logaddexp(x, 0)),
    ("Threshold", "threshold_param { threshold: 2 }", lambda x: 1.0 * (x > 2)),
    ("Power", "power_param { power: 5 scale: 0.5 shift: 1 }", lambda x: (x / 2 + 1) ** 5),
    ("Power", "power_param { power: -0.5 shift: 9 }", lambda x: (x + 9) ** -0.5),
    ("Power", "power_param { power: 2 scale: 0 shift: 3 }", lambda x: x * 0 + 9),
    ("Exp", "exp_param { base: 2 scale: -0.5 shift: 1 }", lambda x: 2 ** (1 - x / 2)),
    ("Log", "log_param { base: 10 scale: 2 shift: 20 }", lambda x: np.log10(2 * x + 20)),
    ("Dropout", "", lambda x: x),
    ("Dropout", "dropout_param { dropout_ratio: 0.25 scale_train: false }", lambda x: 0.75 * x),
]


@pytest.mark.parametrize(("kind", "settings", "function"), FUNCTIONS)
def test_functions(kind, settings, function):
    x = random(3, 37, low=-8, high=8)
    x[0, :2] = 0, 2
    sweep(layer_of(kind, settings), x, function(x.astype(np.float64)), hardware=())


@pytest.mark.parametrize(("kind", "want"), [("Sigmoid", [0, 1]), ("BNLL", [0, 500]), ("TanH", [-1, 1])])
def test_huge_values_do_not_overflow(kind, want):
    assert_close(layer_of(kind)(np.tile(np.float32([-500, 500]), 20)), np.tile(np.float64(want), 20))


@pytest.mark.parametrize("shared", ["true", "false"])
def test_prelu(shared):
    layer, x = layer_of("PReLU", f"prelu_param {{ channel_shared: {shared} }}"), random(2, 3, 4, 5)
    assert_close(layer(x), np.where(x < 0, x / 4, x))
    (slopes,) = set_params(layer, [x])
    assert slopes.shape == (() if shared == "true" else (3,))
    sweep(layer, x, np.where(x < 0, x * slopes.reshape(-1, 1, 1), x), hardware=())


def test_dropout_in_the_train_phase_loads_but_does_not_run():
    net = net_of("Dropout", "", [(2, 3)], phase=ocl4dnn.TRAIN)
    with pytest.raises(ocl4dnn.Error, match="use the TEST phase"):
        net.forward()


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("Dropout", "dropout_param { dropout_ratio: 50 }", "from 0 to 1, not 50"),
        ("ELU", "elu_param { lambda: 1.05 }", "lambda"),
        ("Clip", "clip_param { max: 6 }", "both min and max"),
        ("Clip", "clip_param { min: 2 max: 1 }", "min: 2 is above max: 1"),
        ("Exp", "exp_param { base: 0 }", "base must be positive"),
        ("Log", "log_param { base: 1 }", "base 1"),
        ("PReLU", "", "at least 2 axes"),
    ],
)
def test_refused(kind, settings, message):
    assert_refused(kind, settings, [(4,)], message)
