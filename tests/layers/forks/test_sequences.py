import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers.forks.sequences import ContinuationIndicator, CTCGreedyDecoder, Lstm
from tests.harness import make_net, random, set_params, sweep


def test_lstm():
    x, layer = random(4, 3, 2, 3), Lstm(num_output=5, clipping_threshold=1)
    from_input, from_hidden, bias = set_params(layer, [x])
    hidden, cell = [np.zeros((3, 5))], 0
    for step in x.reshape(4, 3, 6):
        gates = np.split(step @ from_input.T + hidden[-1] @ from_hidden.T + bias, 4, axis=1)
        admit, keep, emit = (1 / (1 + np.exp(-gate)) for gate in gates[:3])
        cell = keep * cell + admit * np.tanh(gates[3])
        hidden.append(emit * np.tanh(cell))
    sweep(layer, x, np.array(hidden[1:]), hardware=())


def test_continuation_indicator():
    want = np.float32([[0, 0], [1, 1], [1, 1]])
    sweep(ContinuationIndicator(time_step=3, axis=1), random(5, 2, 4), want, hardware=())
    fields = "continuation_indicator_param { time_step: 3 batch_size: 2 }"
    net = make_net(f'layer {{ name: "c" type: "ContinuationIndicator" top: "c" {fields} }}')
    np.testing.assert_array_equal(net.forward()["c"], want)


@pytest.mark.parametrize(
    ("fields", "labels"),
    [
        ({}, [[0, 0, 1, -1, -1], [1, -1, -1, -1, -1]]),
        ({"ctc_merge_repeated": False}, [[0, 0, 0, 1, -1], [1, 1, -1, -1, -1]]),
        ({"blank_index": 0}, [[2, 1, -1, -1, -1], [2, 1, -1, -1, -1]]),
    ],
)
def test_ctc_decoder(fields, labels):
    scores = np.eye(3, dtype=np.float32)[np.transpose([[0, 0, 2, 0, 1], [2, 1, 1, 0, 0]])] / 2
    scores[0, 0, 1] = 0.5  # the first of equals wins
    going = np.float32([[0, 1, 1, 1, 1], [0, 1, 1, 0, 1]]).T
    want = [np.float32(labels).reshape(2, 5, 1, 1), np.float32([-2.5, -1.5]).reshape(2, 1, 1, 1)]
    sweep(CTCGreedyDecoder(tops=2, **fields), [scores, going.copy()], want)


@pytest.mark.parametrize(
    ("layer", "shapes", "message"),
    [
        (Lstm(num_output=2), [(4, 3)], "must be T x N x"),
        (Lstm(), [(4, 3, 2)], "needs a num_output"),
        (ContinuationIndicator(time_step=3), [(4, 3)], "a bottom and its axis"),
        (CTCGreedyDecoder(), [(4, 3, 2), (3, 4)], "not 4x3x2 and 3x4"),
        (CTCGreedyDecoder(blank_index=2), [(4, 3, 2), (4, 3)], "one of the 2 classes"),
    ],
)
def test_mistakes(layer, shapes, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        layer(*(random(*shape) for shape in shapes))
