"""The sweep that every layer joins: each kernel candidate against a float64 reference, with outputs poisoned first."""

import numpy as np

import ocl4dnn
from ocl4dnn.runtime.discovery import open_device
from ocl4dnn.tuning.sweep import sweep_layer


def random(*shape, seed=0, low=-1.0, high=1.0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype)


def assert_close(got, want, tolerance=1e-5, label=""):
    """The largest error, relative to the largest value. Integers, NaN and infinities must be equal."""
    got, want = np.asarray(got), np.asarray(want)
    assert got.shape == want.shape, f"{label}: shape {got.shape}, expected {want.shape}"
    finite = np.isfinite(want) if want.dtype.kind == "f" else np.zeros(want.shape, bool)
    np.testing.assert_array_equal(got[~finite], want[~finite], err_msg=label)
    if finite.any():
        error = np.abs(got[finite].astype(np.float64) - want[finite]).max() / max(np.abs(want[finite]).max(), 1e-30)
        assert error <= tolerance, f"{label}: error {error:.2g} is over {tolerance:.2g}"


def set_params(layer, bottom, *values):
    """Give a layer these learned blobs, or random ones, and return them as float64."""
    layer.top_shapes([array.shape for array in bottom])
    for index, blob in enumerate(layer.blobs):
        blob.data[...] = values[index] if values else random(*blob.shape, seed=index + 1)
    return [blob.data.astype(np.float64) for blob in layer.blobs]


def sweep(layer, bottom, want, tolerance=1e-5, hardware=("gpu",), precision="fp32"):
    """Check every candidate of a layer, here and posing as other hardware. Returns the labels of those that ran."""
    bottom, want = ([item] if isinstance(item, np.ndarray | np.generic) else item for item in (bottom, want))
    labels = []
    for label, tops in sweep_layer(layer, bottom, open_device(), hardware, precision):
        for got, expected in zip(tops, want, strict=True):
            assert_close(got, expected, tolerance, label)
        labels.append(label)
    return labels


def make_net(text, weights=None, **options):
    """A net from the text of its prototxt."""
    return ocl4dnn.Net(text.encode(), weights, **options)


def input_layer(name, *shape):
    dims = " ".join(f"dim: {size}" for size in shape)
    return f'layer {{ name: "{name}" type: "Input" top: "{name}" input_param {{ shape {{ {dims} }} }} }}\n'
