import numpy as np
import pytest

from tests.harness import assert_close, input_layer, make_net, random, set_params, sweep
from tests.layers.helpers import assert_refused, layer_of, plain, text_of, whole_numbers


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(drive, cont, weights, hidden=0.0, cell=0.0):
    outputs = []
    for inputs, keep in zip(drive, cont[..., None], strict=True):
        i, f, o, g = np.split(inputs + (keep * hidden * np.ones(weights.shape[1])) @ weights.T, 4, -1)
        cell = keep * sigmoid(f) * cell + sigmoid(i) * np.tanh(g)
        hidden = sigmoid(o) * np.tanh(cell)
        outputs.append(hidden)
    return np.reshape(outputs, (*cont.shape, -1)), hidden, cell


def test_lstm_with_static_input_and_exposed_states():
    layer = layer_of("LSTM", "recurrent_param { num_output: 37 expose_hidden: true }", tops=3)
    x, cont, static = random(4, 5, 3, 2), whole_numbers(4, 5, below=2), random(5, 7)
    bottom = [x, cont, static, random(1, 5, 37), random(1, 5, 37, seed=1)]
    weights, bias, static_weights, recurrent = set_params(layer, bottom)
    drive = x.reshape(4, 5, 6) @ weights.T + bias + static @ static_weights.T
    sweep(plain(layer), bottom, lstm(drive, cont, recurrent, *bottom[3:]))


def test_rnn():
    layer, x, cont = layer_of("RNN", "recurrent_param { num_output: 5 }"), random(4, 1, 3), np.float32([[1, 1, 0, 1]]).T
    weights, bias, recurrent, output_weights, output_bias = set_params(layer, [x, cont])
    hidden, want = np.zeros((1, 5)), []
    for inputs, keep in zip(x, cont, strict=True):
        hidden = np.tanh(inputs @ weights.T + bias + keep * hidden @ recurrent.T)
        want.append(np.tanh(hidden @ output_weights.T + output_bias))
    sweep(plain(layer), [x, cont], np.array(want), hardware=())


def test_a_net_carries_the_state_into_its_next_pass():
    net = make_net(
        input_layer("x", 2, 5, 3)
        + input_layer("cont", 2, 5)
        + text_of("LSTM", "recurrent_param { num_output: 4 }", ["x", "cont"], ["hidden"], name="lstm")
        + text_of("AbsVal", "", ["hidden"])
    )
    x, cont = random(6, 5, 3), np.ones((6, 5), np.float32)
    cont[4, 1] = 0
    weights, bias, recurrent = set_params(net.layers[2], [x, cont])
    want, _, _ = lstm(x @ weights.T + bias, cont, recurrent)
    assert_close(net.forward(x=x[:2], cont=cont[:2])["out"], np.abs(want[:2]))
    assert_close(net.forward(x=x[2:3], cont=cont[2:3], end="lstm")["hidden"], want[2:3])
    assert_close(net.forward(x=x[3:5], cont=cont[3:5])["out"], np.abs(want[3:5]))
    assert_close(net.blobs["hidden"].data, want[3:5])  # a replay, which must not advance the state
    assert_close(net.forward(x=x[5:], cont=cont[5:])["out"], np.abs(want[5:]))
    assert_close(net.forward(x=x[:2, :3], cont=cont[:2, :3])["out"], np.abs(want[:2, :3]))


@pytest.mark.parametrize(
    ("settings", "shapes", "tops", "message"),
    [
        ("", [(3, 2, 4), (3, 2)], 1, "num_output"),
        ("num_output: 5", [(3, 2, 4), (2, 3)], 1, "3x2x4 and 2x3"),
        ("num_output: 5", [(3, 2, 4), (3, 2), (3, 4)], 1, "static input.* 2 sequences"),
        ("num_output: 5", [(10**6, 1, 1), (10**6, 1)], 1, "limit is 50,000"),
        ("num_output: 5 expose_hidden: true", [(3, 2, 4), (3, 2)], 1, "exactly 3 top"),
        ("num_output: 5 expose_hidden: true", [(3, 2, 4), (3, 2)], 3, "4 to 5 bottom"),
        ("num_output: 5 expose_hidden: true", [(3, 2, 4), (3, 2), (1, 2, 5), (2, 5)], 3, "1x2x5, not 2x5"),
    ],
)
def test_refused(settings, shapes, tops, message):
    assert_refused("LSTM", f"recurrent_param {{ {settings} }}", shapes, message, tops)
