"""Boxes in float64, one at a time."""

import numpy as np


def overlap(a, b, pixel=0):
    width, height = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + pixel
    if width <= 0 or height <= 0:
        return 0.0
    return width * height / (np.prod(a[2:] - a[:2] + pixel) + np.prod(b[2:] - b[:2] + pixel) - width * height)


def suppress(boxes, scores, threshold, least=-np.inf, top_k=None, eta=1.0, pixel=0, most=None):
    """The indices that survive, best first."""
    kept = []
    for index in [i for i in np.argsort(-scores, kind="stable") if scores[i] > least][:top_k]:
        if len(kept) != most and all(overlap(boxes[index], boxes[other], pixel) <= threshold for other in kept):
            kept.append(index)
            threshold *= eta if threshold > 0.5 else 1
    return kept


def random_boxes(count, seed=0, side=1.0):
    random = np.random.default_rng(seed)
    centres, reach = random.uniform(0, 1, (count, 2)), random.uniform(0.05, 0.3, (count, 2))
    return (np.hstack([centres - reach, centres + reach]) * side).astype(np.float32)
