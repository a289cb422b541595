import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers.forks.rearrange import CropCenter, Flip, Permute, Reorg, Reverse, ShuffleChannel, Transpose
from tests.harness import random, sweep
from tests.layers.forks.layouts import after_convolution

X = random(2, 12, 6, 10)


def darknet_reorg(x, stride):
    images, channels, height, width = x.shape
    wide = x.reshape(images, channels // stride**2, height * stride, width * stride)
    out = np.empty_like(x)
    for c, h, w in np.ndindex(x.shape[1:]):
        offset, source = divmod(c, wide.shape[1])
        out[:, c, h, w] = wide[:, source, h * stride + offset // stride, w * stride + offset % stride]
    return out.reshape(images, channels * stride**2, height // stride, width // stride)


CASES = [
    (Permute(order=[0, 2, 3, 1]), X.transpose(0, 2, 3, 1)),
    (Permute(order=[3, 1]), X.transpose(3, 1, 0, 2)),
    (Permute(), X),
    (Transpose(dim=[3, 2, 0, 1]), X.transpose(3, 2, 0, 1)),
    (Reverse(), X[::-1]),
    (Reverse(axis=1), X[:, ::-1]),
    (Flip(), X[..., ::-1]),
    (Flip(flip_width=False, flip_height=True), X[:, :, ::-1]),
    (CropCenter(crop_size=[0, 1, 2, 3]), X[:, 1:-1, 2:-2, 3:-3]),
    (ShuffleChannel(group=3), X[:, [0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11]]),
    (Reorg(stride=2), darknet_reorg(X, 2)),
]


@pytest.mark.parametrize(("layer", "want"), CASES, ids=[layer.type for layer, _ in CASES])
def test_values(layer, want):
    sweep(layer, X, want, tolerance=0, hardware=())
    np.testing.assert_array_equal(after_convolution(layer, X), want)


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (Permute, {"order": [1, 1]}, "different axes"),
        (Permute, {"order": [4]}, "different axes"),
        (Transpose, {"dim": [1, 0]}, "each axis"),
        (Reverse, {"axis": 4}, "out of range"),
        (CropCenter, {"crop_size": [0, 0, 3, 0]}, "leaves nothing of axis 2"),
        (CropCenter, {"crop_size": 1}, "needs 4 crop_size"),
        (ShuffleChannel, {"group": 5}, r"group \(5\) must divide"),
        (ShuffleChannel, {"group": 0}, r"group \(0\) must divide"),
        (Reorg, {"stride": 3}, "stride 3 must divide"),
        (Reorg, {}, "positive stride"),
        (Reorg, {"stride": 2, "reverse": True}, "not supported"),
    ],
)
def test_mistakes(kind, fields, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        kind(**fields)(X)
