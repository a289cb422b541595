"""Pooling and softmax in float64, straight from their definitions."""

import itertools
import math

import numpy as np

FLT_MAX, FLT_MIN = float(np.finfo(np.float32).max), float(np.finfo(np.float32).tiny)


def both(value):
    return tuple(value) if isinstance(value, tuple | list) else (value, value)


def output_size(plane, kernel, stride, pad, floor=False):
    rounded = math.floor if floor else math.ceil
    counts = [rounded((n + 2 * p - k) / s) + 1 for n, k, s, p in zip(plane, kernel, stride, pad, strict=True)]
    if any(pad):
        counts = [c - 1 if (c - 1) * s >= n + p else c for c, n, s, p in zip(counts, plane, stride, pad, strict=True)]
    return counts


def pool(x, method, kernel, stride=1, pad=0, divisor="PADDED", floor=False, mask_index="PLANE"):
    """The result and the mask, for N x C x H x W."""
    x = np.asarray(x, np.float64)
    kernel, stride, pad = both(kernel), both(stride), both(pad)
    images, channels, height, width = x.shape
    counts = output_size((height, width), kernel, stride, pad, floor)
    result = np.zeros((images, channels, *counts))
    mask = np.full(result.shape, -1, np.int32)
    numbers = np.arange(height * width).reshape(height, width)
    for y, z in np.ndindex(*counts):
        top, left = y * stride[0] - pad[0], z * stride[1] - pad[1]
        rows, columns = slice(max(top, 0), top + kernel[0]), slice(max(left, 0), left + kernel[1])
        places = numbers[rows, columns].ravel()
        cells = x[:, :, rows, columns].reshape(images, channels, places.size)
        if method == "MAX":
            rivals = np.dstack([np.full((images, channels), -FLT_MAX), np.where(np.isnan(cells), -np.inf, cells)])
            result[:, :, y, z], mask[:, :, y, z] = rivals.max(2), np.append(-1, places)[rivals.argmax(2)]
        elif method == "STOCHASTIC":
            result[:, :, y, z] = (cells**2).sum(2) / (FLT_MIN + cells.sum(2))
        elif places.size:
            padded = min(kernel[0], height + pad[0] - top) * min(kernel[1], width + pad[1] - left)
            count = {"PADDED": padded, "VALID": places.size, "KERNEL": kernel[0] * kernel[1]}[divisor]
            result[:, :, y, z] = cells.sum(2) / count if method == "AVE" else np.sqrt((cells**2).sum(2) / count)
    if mask_index == "BLOB":
        starts = np.arange(images * channels, dtype=np.int32).reshape(images, channels, 1, 1) * height * width
        mask = np.where(mask < 0, mask, mask + starts)
    return result, mask


def taps_of(plane, options):
    """For each axis and window: the positions of its taps, and the end of the padded axis."""

    def each(name, default):
        return np.broadcast_to(options.get(name, default), len(plane)).tolist()

    if "output_size" in options:
        pairs = zip(plane, each("output_size", 1), strict=True)
        return [[(range(i * size // n, -(-(i + 1) * size // n)), size) for i in range(n)] for size, n in pairs]
    pads = each("pad", 0)
    ends, mode, axes = each("pad_end", pads), options.get("round_mode", "CEIL"), []
    rows = zip(plane, each("kernel_size", plane), each("stride", 1), each("dilation", 1), pads, ends, strict=True)
    for size, kernel, stride, gap, pad, end in rows:
        span = (kernel - 1) * gap + 1
        count = (math.floor if mode == "FLOOR" else math.ceil)((size + pad + end - span) / stride) + 1
        count -= (mode == "CEIL_INSIDE" or any(pads + ends)) and (count - 1) * stride >= size + pad
        if "pad_mode" in options:
            count = math.ceil(size / stride)
            halves = divmod(max((count - 1) * stride + span - size, 0), 2)
            pad, end = (halves[0], sum(halves))[:: 1 if options["pad_mode"] == "SAME_UPPER" else -1]
        axes.append([(range(i * stride - pad, i * stride - pad + span, gap), size + end) for i in range(count)])
    return axes


def by_options(x, options):
    """The tops of `Pool(**options)`, over any number of axes."""
    plane, method = x.shape[2:], options.get("pool", "MAX")
    axes, flat = taps_of(plane, options), x.reshape(*x.shape[:2], -1).astype(float)
    values, masks = [], []
    for windows in itertools.product(*axes):
        inside = [[tap for tap in taps if 0 <= tap < size] for (taps, _), size in zip(windows, plane, strict=True)]
        places = [np.ravel_multi_index(place, plane) for place in itertools.product(*inside)]
        cells, power = flat[..., places], options.get("p", 2)
        padded = math.prod(sum(tap < end for tap in taps) for taps, end in windows)
        counts = {"PADDED": padded, "VALID": len(places), "KERNEL": math.prod(len(taps) for taps, _ in windows)}
        values.append(
            {
                "MAX": cells.max(2, initial=-FLT_MAX),
                "SUM": cells.sum(2),
                "AVE": cells.sum(2) / max(counts[options.get("divisor", "PADDED")], 1),
                "LP": (abs(cells) ** power).sum(2) ** (1 / power),
            }[method]
        )
        masks.append(np.array(places)[cells.argmax(2)] if places else np.full(x.shape[:2], -1))
    y, mask = (np.stack(parts, 2).reshape(*x.shape[:2], *map(len, axes)) for parts in (values, masks))
    if "dtype" in options:
        limits = np.iinfo(options["dtype"])
        y = np.trunc(y + np.copysign(0.5, y)).clip(limits.min, limits.max).astype(options["dtype"])
    return [y, mask.astype(options.get("mask_dtype", "int32"))][: 1 + options.get("mask", False)]


def softmax(x, axis=1, log=False):
    x = np.asarray(x, np.float64)
    with np.errstate(invalid="ignore"):
        shifted = x - x.max(axis, keepdims=True)
        total = np.exp(shifted).sum(axis, keepdims=True)
        return shifted - np.log(total) if log else np.exp(shifted) / total
