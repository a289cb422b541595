"""Blobs of indices. Two indices agree if they point at values that do, since a tie may fall either way."""

from collections.abc import Callable, Sequence

import numpy as np

from ocl4dnn.executor.wiring import Node
from ocl4dnn.files.archives import Array
from ocl4dnn.regression.differences import Difference, elementwise, gaps, scales, worst_of

RunLayer = Callable[[Sequence[Array]], list[Array]]


def holds_indices(node: Node, top: int) -> bool:
    layer = node.layer
    if layer.type == "ArgMax":
        return not (layer.param.out_max_val and layer.param.HasField("axis"))
    return top == 1 and layer.type in ("Pooling", "ROIPooling")


def indices(node: Node, bottoms: Sequence[Array], actual: Array, expected: Array, run: RunLayer) -> Difference:
    """The error is that between the values pointed at. It is infinite for an index that could not have won."""
    if actual.shape != expected.shape or np.array_equal(actual, expected):
        return elementwise(actual, expected)
    if node.layer.type == "ArgMax":
        ours, theirs = (_ranked_values(node, bottoms[0], array) for array in (actual, expected))
    else:
        windows = _windows(bottoms, run)
        ours, theirs = (_pooled_values(bottoms, array, windows) for array in (actual, expected))
    gap = np.where(actual == expected, 0, np.where(np.isnan(ours + theirs), np.inf, gaps(ours, theirs)))
    return worst_of(gap / scales(theirs, among=bottoms[0]), actual, expected)


def _pick(values: Array, places: Array, axis: int) -> Array:
    """`take_along_axis`, with NaN for what is no index."""
    valid = (places >= 0) & (places < values.shape[axis]) & (places == places.round())
    return np.where(valid, np.take_along_axis(values, np.where(valid, places, 0).astype(int), axis), np.nan)


def _ranked_values(node: Node, scores: Array, top: Array) -> Array:
    if node.layer.param.HasField("axis"):
        return _pick(scores, top, node.layer.param.axis)
    values = top.reshape(len(top), top.shape[1], -1).copy()  # a second row holds values already
    values[:, 0] = _pick(scores.reshape(len(scores), -1), values[:, 0], 1)
    return values.reshape(top.shape)


def _windows(bottoms: Sequence[Array], run: RunLayer) -> list[tuple[Array, Array]]:
    """For each spatial axis, every window's first and last coordinate: the maxima of a ramp down and of one up."""
    shape = bottoms[0].shape
    ramps = [np.broadcast_to(ramp, shape) for ramp in np.indices(shape[2:], np.float32)]
    return [(-run([-ramp, *bottoms[1:]])[0], run([ramp, *bottoms[1:]])[0]) for ramp in ramps]


def _pooled_values(bottoms: Sequence[Array], mask: Array, windows: list[tuple[Array, Array]]) -> Array:
    source = bottoms[0]
    planes = source.reshape(*source.shape[:2], -1)
    valid = (mask >= 0) & (mask < planes.shape[2]) & (mask == mask.round())
    places = np.where(valid, mask, 0).astype(int)
    for coordinate, (first, last) in zip(np.unravel_index(places, source.shape[2:]), windows, strict=True):
        valid &= (first <= coordinate) & (coordinate <= last)
    images = bottoms[1].reshape(-1, 5)[:, 0].astype(int) if len(bottoms) > 1 else np.arange(len(source))
    rows, channels = np.ix_(*map(np.arange, mask.shape))[:2]
    return np.where(valid, planes[images[rows], channels, places], np.nan)
