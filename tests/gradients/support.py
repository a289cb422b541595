import numpy as np

from ocl4dnn.gradients.alone import LoneGradient
from tests.harness import random, sweep


def numeric_gradient(function, x, top_diff, step=1e-6):
    """Central differences of a float64 function, weighted by the gradient of its result."""
    x, gradient = x.astype(np.float64), np.zeros(x.shape)
    for index in np.ndindex(x.shape):
        sides = []
        for shift in (step, -step):
            moved = x.copy()
            moved[index] += shift
            sides.append(function(moved))
        gradient[index] = ((sides[0] - sides[1]) * top_diff).sum() / (2 * step)
    return gradient


def sweep_gradient(layer, reference, x, *others, tolerance=2e-5, wrap=lambda layer: layer):
    """Every candidate of a layer's gradient against differences of `reference`, a function of the first bottom."""
    top_diff = random(*reference(x.astype(np.float64)).shape, seed=9)
    want = numeric_gradient(reference, x, top_diff)
    assert want.any()
    return sweep(wrap(LoneGradient(layer, 0)), [top_diff, x, *others], want, tolerance)
