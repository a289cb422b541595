"""What the ROI layers offer beyond their originals."""

import itertools
import math

import numpy as np
import pytest
from pyopencl.array import to_device

import ocl4dnn
from ocl4dnn.layers import ROIAlign, ROIPool
from ocl4dnn.runtime.discovery import open_device
from tests.harness import assert_close, random, sweep
from tests.layers import roi_reference
from tests.layers.helpers import net_of

X = random(2, 36, 9, 11) - 0.5
ROIS = np.float32([[0, 1.5, 2, 17, 13], [0, -9, -7, 6, 5], [1, 40, 40, 50, 50], [1, 3, 3, 3, 3], [1, 0, 0, 90, 60]])
SIZE = {"pooled_h": 2, "pooled_w": 3, "spatial_scale": 0.5}


def samples_of(low, high, bins, ratio, size):
    """For each bin, each sample's weights on the cells of an axis."""
    step = max(high - low, 1) / bins
    count = ratio or math.ceil(step)
    places = low + step * (np.arange(bins)[:, None] + (np.arange(count) + 0.5) / count)
    weights = np.maximum(1 - abs(places.clip(0, size - 1)[..., None] - np.arange(size)), 0)
    return weights * ((places >= -1) & (places <= size))[..., None]


@pytest.mark.parametrize("ratio", [0, 2])
def test_the_largest_sample(ratio):
    want = []
    for image, *corners in ROIS.astype(float):
        x1, y1, x2, y2 = np.divide(corners, 2)
        rows, columns = samples_of(y1, y2, 2, ratio, 9), samples_of(x1, x2, 3, ratio, 11)
        want.append(np.einsum("chw,aih,bjw->cabij", X[int(image)], rows, columns).max(axis=(3, 4)))
    sweep(ROIAlign(pool="MAX", sampling_ratio=ratio, **SIZE), [X, ROIS], np.array(want))


def test_position_sensitive_alignment_alone_and_in_a_net():
    every = roi_reference.align(X, ROIS, (2, 3), 0.5, 2).reshape(5, 6, 2, 3, 2, 3)
    want = np.einsum("rcijij->rcij", every)
    sweep(ROIAlign(position_sensitive=True, sampling_ratio=2, **SIZE), [X, ROIS], want)
    fields = "pooled_h: 2 pooled_w: 3 spatial_scale: 0.5 sampling_ratio: 2 position_sensitive: true"
    net = net_of("ROIAlign", f"roi_align_param {{ {fields} }}", [X.shape, ROIS.shape])
    assert_close(net.forward(in0=X, in1=ROIS)["out0"], want)


@pytest.mark.parametrize(
    ("cls", "options"), [(ROIPool, {"mask": True}), (ROIPool, {"position_sensitive": True}), (ROIAlign, {})]
)
def test_channels_last_and_a_list_of_boxes_for_each_image(cls, options):
    want, last = cls(**SIZE, **options)(X, ROIS), cls(layout="NHWC", **SIZE, **options)
    got = last(X.transpose(0, 2, 3, 1), [ROIS[:2, 1:], ROIS[2:, 1:].tolist()])
    assert_close(np.moveaxis(np.array(got), -1, -3), np.array(want))
    with pytest.raises(ocl4dnn.Error, match="boxes for 1 image"):
        last(X.transpose(0, 2, 3, 1), [ROIS[:, 1:]])


@pytest.mark.parametrize(("column", "value"), [(0, 2), (0, -1), (0, 0.5), (3, np.nan)])
def test_a_bad_box_can_be_reported_later(column, value):
    queue, layer, bad = open_device().new_queue(), ROIPool(check="later", **SIZE), ROIS.copy()
    bad[3, column] = value
    x, good, bad = (to_device(queue, array) for array in (X, ROIS, bad))
    np.testing.assert_array_equal(layer(x, good).get(), ROIPool(**SIZE)(X, ROIS))
    layer.check()
    layer(x, bad)
    with pytest.raises(ocl4dnn.Error, match="ROI 3 of an earlier call"):
        layer.check()
    layer.check()
    with pytest.raises(ocl4dnn.Error, match="ROI 3 of an earlier call"):
        for boxes in itertools.chain([bad], [good] * 100):
            layer(x, boxes).get()


def test_a_bad_box_of_one_image_is_reported_later():
    """A GPU pools one small image in a single kernel, which then also looks at the boxes."""
    queue, layer = open_device().new_queue(), ROIPool(check="later", **SIZE)
    x, boxes = to_device(queue, X[:1]), np.float32([[0, 0, 0, 3, 3]] * 5)
    layer(x, to_device(queue, boxes))
    layer.check()
    boxes[3, 0] = 1
    layer(x, to_device(queue, boxes))
    with pytest.raises(ocl4dnn.Error, match="ROI 3 of an earlier call"):
        layer.check()
