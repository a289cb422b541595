import numpy as np
import pytest

from ocl4dnn import Error
from ocl4dnn.model import fillers, schema

SHAPE = (200, 50, 2, 2)  # Fan-in 200, fan-out 800.


def fill(shape=SHAPE, seed=0, **fields):
    array = fillers.fill(schema.message_class("FillerParameter")(**fields), shape, np.random.default_rng(seed))
    assert (array.shape, array.dtype, array.flags.carray) == (shape, np.float32, True)
    return array


@pytest.mark.parametrize(
    ("fields", "mean", "variance", "bound"),
    [
        ({"type": "uniform", "min": 1, "max": 4}, 2.5, 0.75, 4),
        ({"type": "gaussian", "mean": 1, "std": 2}, 1, 4, None),
        ({"type": "xavier"}, 0, 1 / 200, np.sqrt(3 / 200)),
        ({"type": "xavier", "variance_norm": "FAN_OUT"}, 0, 1 / 800, np.sqrt(3 / 800)),
        ({"type": "msra"}, 0, 2 / 200, None),
        ({"type": "msra", "variance_norm": "AVERAGE"}, 0, 2 / 500, None),
    ],
)
def test_distributions(fields, mean, variance, bound):
    values = fill(**fields)
    assert values.mean() == pytest.approx(mean, abs=0.03 * np.sqrt(variance))
    assert values.var() == pytest.approx(variance, rel=0.03)
    if bound:
        assert values.max() == pytest.approx(bound, rel=0.01)


def test_constant():
    assert (fill((2,)).tolist(), fill((), value=1.5).tolist()) == ([0, 0], 1.5)


def test_sparse_gaussian():
    assert np.mean(fill(type="gaussian", sparse=20) != 0) == pytest.approx(0.1, rel=0.05)


def test_positive_unitball():
    values = fill(type="positive_unitball")
    assert values.min() > 0
    np.testing.assert_allclose(values.sum(axis=(1, 2, 3)), 1, rtol=1e-5)


@pytest.mark.parametrize("ramp", [[0.25, 0.75, 0.75, 0.25], [0.5, 1, 0.5]])
def test_bilinear(ramp):
    assert (fill((2, 3, len(ramp), len(ramp)), type="bilinear") == np.outer(ramp, ramp)).all()


@pytest.mark.parametrize("kind", ["constant", "uniform", "gaussian", "positive_unitball", "xavier", "msra", "bilinear"])
def test_is_deterministic(kind):
    first, again, other = (fill((2, 2, 2, 2), seed, type=kind) for seed in (0, 0, 1))
    assert (first == again).all()
    assert fillers.is_deterministic(schema.message_class("FillerParameter")(type=kind)) == (first == other).all()
    for shape in [(0, 3)] if kind == "bilinear" else [(0, 3), (), (3,)]:
        assert np.isfinite(fill(shape, type=kind)).all()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"type": "guassian"}, 'did you mean "gaussian"'),
        ({"type": "orthogonal"}, "the fillers are constant"),
        ({"type": "xavier", "sparse": 3}, "sparse"),
        ({"type": "uniform", "min": 2}, "above max"),
        ({"type": "gaussian", "std": -1}, "negative std"),
        ({"type": "bilinear"}, "square"),
    ],
)
def test_refused(fields, expected):
    with pytest.raises(Error, match=expected):
        fill((1, 1, 2, 3), **fields)
