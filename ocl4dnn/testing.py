"""Checking one layer, built in or from a plugin, against a NumPy function."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ocl4dnn.engine.arrays import as_floats
from ocl4dnn.engine.lowering import lower_alone
from ocl4dnn.files.archives import Array
from ocl4dnn.layers.base import Layer
from ocl4dnn.ops.tensor import Tensor, format_shape, round_up
from ocl4dnn.regression.differences import elementwise
from ocl4dnn.runtime.device import Device
from ocl4dnn.runtime.discovery import DeviceChoice, open_device
from ocl4dnn.tuning.sweep import HARDWARE, sweep_ops

__all__ = ["check_layer"]

_SURROUNDINGS = (np.nan, np.inf, -np.inf)
"""A weight of zero does not cancel NaN. `fmax`, `fmin` and comparisons pass it over, but not the infinities."""
_LEAST_MARGIN = 4096


def check_layer(
    layer: Layer,
    reference: Callable[..., Any],
    *bottoms: ArrayLike,
    params: Sequence[ArrayLike] | None = None,
    tolerance: float = 1e-5,
    device: DeviceChoice = None,
) -> list[str]:
    """Run every kernel candidate of a layer on poisoned memory, and raise AssertionError if any differs.

    Each bottom lies between values that spoil the result of a kernel which reads past either of its ends.

    `reference(*bottoms, *params)` gets float64 arrays and returns the top, or a tuple of tops. `params` are the learned
    blobs: by default the layer's own, or seeded values if it has none yet. The error is that of `ocl4dnn check`, and
    integer tops must be equal. A CPU also runs the candidates that are meant for other hardware.
    Returns the names of the candidates that ran.
    """
    __tracebackhide__ = True
    arrays = [as_floats(bottom, layer.fail) for bottom in bottoms]
    _set_params(layer, arrays, params)
    given = [array.astype(np.float64) for array in (*arrays, *(blob.peek() for blob in layer.blobs))]
    result = reference(*given)
    expected = [np.asarray(top) for top in (result if isinstance(result, tuple | list) else [result])]
    if len(expected) != layer.top_count:
        layer.fail(f"it has {layer.top_count} top(s), but the reference returned {len(expected)}")
    faults: dict[str, list[str]] = {}
    opened = open_device(device)
    with opened.explained():
        for surrounding in _SURROUNDINGS:
            for name, tops in _sweep_surrounded(layer, arrays, surrounding, opened):
                faults[name] = faults.get(name) or list(_faults(tops, expected, tolerance))
    if lines := [f"{name}: {fault}" for name, own in faults.items() for fault in own]:
        raise AssertionError("\n  ".join([f"{layer.where} differs from the reference by over {tolerance:g}:", *lines]))
    return list(faults)


def _faults(tops: Sequence[Array], expected: Sequence[Array], tolerance: float) -> Iterator[str]:
    for index, (actual, wanted) in enumerate(zip(tops, expected, strict=True)):
        difference = elementwise(actual, wanted)
        if difference.error > (tolerance if actual.dtype.kind == wanted.dtype.kind == "f" else 0):
            is_poison = not np.isfinite(difference.actual or 0)
            hint = ", as from a read outside a bottom or an element that is not written" if is_poison else ""
            yield f"top {index} {difference}; the error is {difference.error:.2g}{hint}"


def _sweep_surrounded(
    layer: Layer, bottoms: Sequence[Array], surrounding: float, device: Device
) -> Iterator[tuple[str, list[Array]]]:
    """Each candidate's name and tops, with every bottom in the middle of a buffer that `surrounding` fills."""
    buffers, sources = {}, []
    for array in bottoms:
        margin = round_up(array.size + 1, _LEAST_MARGIN)
        whole = Tensor.new([array.size + 2 * margin], array.dtype.name)
        buffers[whole] = np.pad(array.ravel(), margin, constant_values=surrounding)
        sources.append(whole.narrow(0, margin, array.size).reshape(*array.shape))
    lowered = lower_alone(layer, sources)
    return sweep_ops(lowered.ops, buffers, [] if layer.ends_on_host else lowered.top, device, list(HARDWARE))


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
