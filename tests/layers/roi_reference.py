"""The ROI layers by their definitions: positions in float32, values in float64."""

import math

import numpy as np

F = np.float32
LOWEST = float(np.finfo(F).min)


def _round(value):
    return F(math.copysign(math.floor(abs(float(value)) + 0.5), value))


def _cells(low, high, bins, size, scale, sensitive):
    index = np.arange(bins + 1, dtype=F)
    if sensitive:
        start = _round(low) * scale
        edges = index * (max((_round(high) + F(1)) * scale - start, F(0.1)) / F(bins)) + start
        first, end = np.floor(edges), np.ceil(edges)
    else:
        start = _round(low * scale)
        edges = index * (max(_round(high * scale) - start + F(1), F(1)) / F(bins))
        first, end = np.floor(edges) + start, np.ceil(edges) + start
    return [range(int(np.clip(a, 0, size)), int(np.clip(b, 0, size))) for a, b in zip(first, end[1:], strict=False)]


def pool(x, rois, pooled, scale, method, sensitive=False):
    """The values and the mask."""
    channels = x.shape[1] // math.prod(pooled) if sensitive else x.shape[1]
    values, mask = np.zeros((len(rois), channels, *pooled)), np.full((len(rois), channels, *pooled), -1)
    for r, (image, x1, y1, x2, y2) in enumerate(rois.astype(F)):
        for i, rows in enumerate(_cells(y1, y2, pooled[0], x.shape[2], F(scale), sensitive)):
            for j, columns in enumerate(_cells(x1, x2, pooled[1], x.shape[3], F(scale), sensitive)):
                planes = x[int(image), i * pooled[1] + j :: math.prod(pooled)] if sensitive else x[int(image)]
                cells = np.array([row * x.shape[3] + column for row in rows for column in columns])
                if not cells.size:
                    continue
                window = planes.reshape(channels, -1)[:, cells].astype(np.float64)
                if method == "AVE":
                    values[r, :, i, j] = window.mean(axis=1)
                else:
                    window = np.where(window > LOWEST, window, LOWEST)
                    values[r, :, i, j] = window.max(axis=1)
                    mask[r, :, i, j] = np.where(window.max(axis=1) > LOWEST, cells[window.argmax(axis=1)], -1)
    return values, mask


def _tent(position, size):
    return np.maximum(1 - np.abs(np.arange(size) - float(position)), 0)


def _corner_weights(low, high, part, parts, bins, size):
    length, last = (high - low) / F(parts), F(size - 1)
    start, end = low + F(part) * length, high if part == parts - 1 else low + F(part + 1) * length
    positions = [F(j) * (length * last / F(bins - 1)) + start * last for j in range(bins - 1)]
    positions.append(end * last if bins > 1 else F(0.5) * (start + end) * last)
    return np.array([_tent(position, size) * (0 <= position <= last) for position in positions])


def bilinear(x, rois, pooled, scale=1.0, parts=(1, 1)):
    x = x.astype(np.float64).reshape(len(x), *parts, -1, *x.shape[2:])
    values = np.zeros((len(rois), x.shape[3], *pooled))
    for r, roi in enumerate(rois.astype(F)):
        x1, y1, x2, y2 = roi[1:] * F(scale)
        for u, v in np.ndindex(parts):
            rows = _corner_weights(y1, y2, u, parts[0], pooled[0], x.shape[4])
            columns = _corner_weights(x1, x2, v, parts[1], pooled[1], x.shape[5])
            values[r] += rows @ x[int(roi[0]), u, v] @ columns.T / math.prod(parts)
    return values


def _centred_weights(low, high, bins, size, ratio, aligned):
    shift = F(0.5 * aligned)
    length = (high - shift) - (low - shift)
    step = (length if aligned else max(length, F(1))) / F(bins)
    samples = ratio or math.ceil(step)
    weights = np.zeros((bins, size))
    for j in range(bins):
        positions = low - shift + F(j) * step + (np.arange(samples, dtype=F) + F(0.5)) * step / F(samples or 1)
        for position in positions[(positions >= -1) & (positions <= size)]:
            weights[j] += _tent(np.clip(position, 0, size - 1), size) / samples
    return weights


def align(x, rois, pooled, scale, ratio=0, aligned=False):
    values = np.zeros((len(rois), x.shape[1], *pooled))
    for r, roi in enumerate(rois.astype(F)):
        x1, y1, x2, y2 = roi[1:] * F(scale)
        rows = _centred_weights(y1, y2, pooled[0], x.shape[2], ratio, aligned)
        columns = _centred_weights(x1, x2, pooled[1], x.shape[3], ratio, aligned)
        values[r] = rows @ x[int(roi[0])].astype(np.float64) @ columns.T
    return values
