import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers import from_prototxt
from ocl4dnn.layers.forks.normalize import Normalize
from tests.harness import assert_close, random, set_params, sweep
from tests.layers.forks.layouts import sweep_channels_last


def reference(x, scale, axes=1, eps=1e-10):
    x = x.astype(np.float64)
    return x / np.sqrt((x * x).sum(axes, keepdims=True) + eps) * scale.reshape(-1, *[1] * (x.ndim - 2))


@pytest.mark.parametrize("shape", [(2, 5, 7, 5), (3, 37), (1, 3, 1, 2), (2, 2100, 1)])
def test_across_channels(shape):
    x, layer = random(*shape), Normalize(across_spatial=False, channel_shared=False)
    sweep(layer, x, reference(x, *set_params(layer, [x])))


@pytest.mark.parametrize("shared", [False, True])
def test_across_the_item(shared):
    x, layer = random(2, 3, 41, 43), Normalize(channel_shared=shared, eps=30)
    sweep(layer, x, reference(x, *set_params(layer, [x]), axes=(1, 2, 3), eps=30))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float16", 2e-3)])
def test_with_channels_last(dtype, tolerance):
    x, layer = random(2, 21, 3, 5), Normalize(across_spatial=False, channel_shared=False)
    sweep_channels_last(layer, x, reference(x, *set_params(layer, [x])), dtype, tolerance)


def test_the_scale_is_one_unless_stated_and_zeros_stay_zeros():
    x = np.float32([[3, 4], [0, 0]])
    assert_close(Normalize()(x), [[0.6, 0.8], [0, 0]])
    assert_close(Normalize(scale_filler={"value": 20})(x), [[12.0, 16], [0, 0]])


@pytest.mark.parametrize("kind", ["L1", "L2"])
def test_normface_learns_nothing_and_has_four_axes(kind):
    x, layer = random(3, 19) / 1000, from_prototxt(f'type: "Normalize" normalize_param {{ normalize_type: "{kind}" }}')
    want = reference(x, np.ones(1), eps=1e-6) if kind == "L2" else x / (np.abs(x).sum(1, keepdims=True) + 1e-6)
    sweep(layer, x, want[..., None, None], hardware=())
    assert not layer.blobs


@pytest.mark.parametrize(
    ("fields", "message"),
    [('normalize_param { normalize_type: "L3" }', '"L3"'), ("normalize_param {} norm_param {}", "not both")],
)
def test_mistakes(fields, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        from_prototxt(f'type: "Normalize" {fields}')
