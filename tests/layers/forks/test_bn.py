import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers import from_prototxt
from ocl4dnn.layers.forks.bn import BN
from tests.harness import random, set_params, sweep

X = random(3, 5, 4, 6)
STANDARDISED = (X - X.mean((0, 2, 3), np.float64, keepdims=True)) / X.std((0, 2, 3), np.float64, keepdims=True)
BLOBS = [random(1, 5, 1, 1, seed=seed, low=0.1) for seed in range(4)]


@pytest.mark.parametrize(("mode", "source"), [("INFERENCE", X), ("LEARN", STANDARDISED)])
def test_segnet(mode, source):
    layer = BN(bn_mode=mode)
    scale, shift = set_params(layer, [X])
    sweep(layer, X, source * scale + shift, hardware=())


def test_deeplab_uses_its_statistics():
    layer = BN(momentum=0.9, eps=0.25)
    slope, bias, mean, variance = set_params(layer, [X], *BLOBS)
    sweep(layer, X, (X - mean) / np.sqrt(variance + 0.25) * slope + bias, hardware=())


def test_deeplab_uses_the_batch_in_training_unless_frozen():
    layer = from_prototxt('type: "BN" phase: TRAIN bn_param { frozen: false eps: 0 }')
    slope, bias, *_ = set_params(layer, [X], *BLOBS)
    sweep(layer, X, STANDARDISED * slope + bias, hardware=())


@pytest.mark.parametrize("fields", [{}, {"bn_mode": "INFERENCE", "frozen": True}])
def test_the_fork_must_be_clear(fields):
    with pytest.raises(ocl4dnn.Error, match="which fork"):
        BN(**fields)
