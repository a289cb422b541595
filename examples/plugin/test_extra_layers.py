import numpy as np
from extra_layers import Maxout, Snake

from ocl4dnn.testing import check_layer

X = np.random.default_rng(0).normal(size=(2, 6, 5, 7))


def test_snake():
    check_layer(Snake(frequency=0.5), lambda x: x + 2 * np.sin(x / 2) ** 2, X)


def test_maxout():
    check_layer(Maxout(pieces=3), lambda x: x.reshape(2, 2, 3, 5, 7).max(axis=2), X)
