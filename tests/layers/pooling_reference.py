"""Pooling and softmax in float64, straight from their definitions."""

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


def softmax(x, axis=1, log=False):
    x = np.asarray(x, np.float64)
    with np.errstate(invalid="ignore"):
        shifted = x - x.max(axis, keepdims=True)
        total = np.exp(shifted).sum(axis, keepdims=True)
        return shifted - np.log(total) if log else np.exp(shifted) / total
