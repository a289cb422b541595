import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers.forks.smooth_l1_loss import SmoothL1Loss
from tests.harness import random, sweep


@pytest.mark.parametrize("count", [2, 3, 4])
def test_loss(count):
    bottom = [random(3, 20, seed=seed) for seed in range(count)]
    predicted, wanted, inside, outside = (*(array.astype(np.float64) for array in bottom), 1, 1)[:4]
    distance = np.abs((predicted - wanted) * inside)
    losses = np.where(distance < 0.25, 2 * distance**2, distance - 0.125) * outside
    sweep(SmoothL1Loss(sigma=2), bottom, losses.sum() / 3, hardware=())


def test_weights_must_fit():
    with pytest.raises(ocl4dnn.Error, match="one shape"):
        SmoothL1Loss()(random(3, 4), random(3, 4), random(3, 2))
