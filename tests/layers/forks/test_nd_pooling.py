import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers.forks.nd_pooling import NdPooling
from tests.harness import random, sweep

X = random(2, 3, 5, 7, 6)


@pytest.mark.parametrize(("method", "reduce", "border"), [("MAX", np.max, -np.inf), ("AVE", np.mean, 0)])
def test_windows(method, reduce, border):
    padded = np.pad(X.astype(np.float64), [(0, 0), (0, 0), (1, 1), (0, 0), (1, 1)], constant_values=border)
    windows = np.lib.stride_tricks.sliding_window_view(padded, (2, 2, 3), (2, 3, 4))[:, :, ::2, ::2, ::1]
    layer = NdPooling(pool=method, kernel_shape=[2, 2, 3], stride_shape=[2, 2, 1], pad_shape=[1, 0, 1])
    sweep(layer, X, reduce(windows, (5, 6, 7)), hardware=())


def test_global_pooling():
    sweep(NdPooling(global_pooling=True), X, X.max((2, 3, 4), keepdims=True), hardware=())


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kernel_size": 2}, "no kernel_size"),
        ({"kernel_shape": [2, 2]}, "a dim for each"),
        ({"kernel_shape": [6, 2, 2]}, "does not fit"),
        ({"kernel_shape": [2, 2, 2], "stride_shape": [0, 1, 1]}, "stride_shape must be from 1"),
    ],
)
def test_mistakes(fields, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        NdPooling(**fields)(X)
