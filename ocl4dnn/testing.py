"""Checking one layer, built in or from a plugin, against a NumPy function."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocl4dnn.engine.arrays import as_floats
from ocl4dnn.files.archives import Array
from ocl4dnn.layers.base import Layer
from ocl4dnn.ops.tensor import format_shape
from ocl4dnn.regression.differences import elementwise
from ocl4dnn.runtime.discovery import DeviceChoice, open_device
from ocl4dnn.tuning.sweep import HARDWARE, sweep_layer

__all__ = ["check_layer"]


def check_layer(
    layer: Layer,
    reference: Callable[..., Any],
    *bottoms: ArrayLike,
    params: Sequence[ArrayLike] | None = None,
    tolerance: float = 1e-5,
    device: DeviceChoice = None,
) -> list[str]:
    """Run every kernel candidate of a layer on poisoned memory, and raise AssertionError if any differs.

    `reference(*bottoms, *params)` gets float64 arrays and returns the top, or a tuple of tops. `params` are the learned
    blobs: by default the layer's own, or seeded values if it has none yet. The error is relative to the largest
    expected value, and integer tops must be equal. A CPU also runs the candidates that are meant for other hardware.
    Returns the names of the candidates that ran.
    """
    __tracebackhide__ = True
    arrays = [as_floats(bottom, layer.fail) for bottom in bottoms]
    _set_params(layer, arrays, params)
    given = [array.astype(np.float64) for array in (*arrays, *(blob._peek() for blob in layer.blobs))]
    result = reference(*given)
    expected = [np.asarray(top) for top in (result if isinstance(result, tuple | list) else [result])]
    if len(expected) != layer.top_count:
        layer.fail(f"it has {layer.top_count} top(s), but the reference returned {len(expected)}")
    names, faults = [], []
    opened = open_device(device)
    with opened.explained():
        for name, tops in sweep_layer(layer, arrays, opened, list(HARDWARE)):
            names.append(name)
            for index, (actual, wanted) in enumerate(zip(tops, expected, strict=True)):
                difference = elementwise(actual, wanted)
                if difference.error > (tolerance if actual.dtype.kind == wanted.dtype.kind == "f" else 0):
                    faults.append(f"{name}: top {index} {difference}; the error is {difference.error:.2g}")
    if faults:
        raise AssertionError("\n  ".join([f"{layer.where} differs from the reference by over {tolerance:g}:", *faults]))
    return names


def _set_params(layer: Layer, bottoms: Sequence[Array], params: Sequence[ArrayLike] | None) -> None:
    has_own = bool(layer.blobs)
    layer.top_shapes([array.shape for array in bottoms])
    if params is None:
        if has_own:
            return
        random = np.random.default_rng(0)  # fillers often give zeros, which hide faults
        params = [random.uniform(-1, 1, blob.shape) for blob in layer.blobs]
    if [np.shape(values) for values in params] != [blob.shape for blob in layer.blobs]:
        layer.fail(f"params must have the shapes [{', '.join(format_shape(blob.shape) for blob in layer.blobs)}]")
    for blob, values in zip(layer.blobs, params, strict=True):
        blob.data[...] = values
