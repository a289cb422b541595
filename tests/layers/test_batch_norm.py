import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.model import write_weights
from tests.harness import assert_close, random, set_params, sweep
from tests.layers.helpers import after_convolution, assert_refused, layer_of, net_of

X = random(2, 3, 4, 5, low=4, high=6)
MEAN, VARIANCE, SCALE, BIAS = (random(3, seed=seed, low=0.5, high=2).astype(np.float64) for seed in range(4))


def normalised(mean, variance, eps=1e-5, x=X):
    return (x - mean.reshape(-1, 1, 1)) / np.sqrt(variance.reshape(-1, 1, 1) + eps)


def by_batch(x):
    return normalised(x.mean((0, 2, 3), np.float64), x.var((0, 2, 3), np.float64), x=x)


@pytest.mark.parametrize(("factor", "weight"), [(4, 0.25), (0, 0)])
def test_stored_statistics_are_divided_by_the_factor(factor, weight):
    layer = layer_of("BatchNorm", "batch_norm_param { eps: 0.5 }")
    set_params(layer, [X], MEAN, VARIANCE, factor)
    sweep(layer, X, normalised(MEAN * weight, VARIANCE * weight, 0.5), hardware=())


def test_batch_statistics():
    layer, x = layer_of("BatchNorm", "batch_norm_param { use_global_stats: false }"), random(3, 19, 5, 7, low=4, high=6)
    sweep(after_convolution(layer), x, by_batch(x), hardware=())


def test_the_train_phase_uses_the_batch_and_needs_no_stored_statistics(tmp_path):
    write_weights(tmp_path / "w", "", [("other", "Bias", [], [], [MEAN])])
    net = net_of("BatchNorm", "", [X.shape], weights=tmp_path / "w", phase=ocl4dnn.TRAIN)
    assert_close(net.forward(in0=X)["out0"], by_batch(X))


@pytest.mark.parametrize("channels", [3, 1])
@pytest.mark.parametrize("older", [False, True])
def test_the_five_blobs_of_nvcaffe(older, channels, tmp_path):
    x, (mean, variance, scale, bias) = X[:, :channels], (v[:channels] for v in (MEAN, VARIANCE, SCALE, BIAS))
    stored = [mean, variance, [7.0], scale, bias]
    if older:
        stored = [np.reshape(blob, (1, -1, 1, 1)) for blob in (scale, bias, mean, variance, 7.0)]
    write_weights(tmp_path / "w", "", [("subject", "BatchNorm", [], [], stored)])
    settings = "scale_filler { value: 1 }" if older else "scale_bias: true"
    net = net_of("BatchNorm", f"batch_norm_param {{ {settings} }}", [x.shape], weights=tmp_path / "w")
    want = normalised(mean, variance, x=x) * scale[:, None, None] + bias[:, None, None]
    assert_close(net.forward(in0=x)["out0"], want)
    with pytest.raises(ocl4dnn.Error, match="add scale_bias: true"):
        net_of("BatchNorm", "", [x.shape], weights=tmp_path / "w")


def test_dead_channels_with_denormal_statistics():
    layer, dead = layer_of("BatchNorm"), np.float64([1e-42, 1, 1e-40])
    set_params(layer, [X], MEAN * dead, VARIANCE * dead, 1)
    assert_close(layer(X), normalised(MEAN * dead, VARIANCE * dead))


@pytest.mark.parametrize(
    ("settings", "axes", "divides"),
    [("", (2, 3), True), ("across_channels: true", (1, 2, 3), True), ("normalize_variance: false", (2, 3), False)],
)
def test_mvn(settings, axes, divides):
    centred = X - X.mean(axes, np.float64, keepdims=True)
    want = centred / (centred.std(axes, keepdims=True) + 0.25) if divides else centred
    sweep(layer_of("MVN", f"mvn_param {{ eps: 0.25 {settings} }}"), X, want, hardware=())


def test_mvn_pads_its_top_to_four_axes():
    assert net_of("MVN", "", [(2, 3, 4)]).blobs["out0"].shape == (2, 3, 4, 1)
    assert_refused("MVN", "", [(1, 2, 3, 4, 5)], "at most 4 axes")
    assert_refused("BatchNorm", "", [()], "at least 1 axis")
