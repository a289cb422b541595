import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers.forks.yolo import YoloDetectionOutput, Yolov3DetectionOutput
from tests.harness import random, sweep
from tests.layers.forks.reference import suppress

GRIDS = [random(2, 16, 3, 4, low=-2, high=2), random(2, 16, 6, 8, low=-2, high=2)]
SHARED = {"num_classes": 3, "num_box": 2, "confidence_threshold": 0.3, "nms_threshold": 0.4}
V3 = SHARED | {"biases": [8, 12, 20, 10, 40, 30, 25, 60], "mask": [2, 3, 1, 0], "anchors_scale": [32, 16]}


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def reference(anchors, softmax):
    """YOLOv3 lets every class of a box compete."""
    rows = []
    for image in range(2):
        found = []
        for grid, sizes in zip(GRIDS, anchors, strict=True):
            cells = np.array(grid.shape[:1:-1])
            for y, x, anchor in np.ndindex(*grid.shape[2:], 2):
                values = grid[image, 8 * anchor : 8 * anchor + 8, y, x].astype(np.float64)
                centre = np.add([x, y], sigmoid(values[:2])) / cells
                reach = np.exp(values[2:4]) * sizes[anchor] / cells / 2
                classes = np.exp(values[5:]) / np.exp(values[5:]).sum() if softmax else sigmoid(values[5:])
                for label in [classes.argmax()] if softmax else range(3):
                    found.append(
                        (image, label + 1, classes[label] * sigmoid(values[4]), *(centre - reach), *(centre + reach))
                    )
        found = np.array(found)
        rows += list(found[suppress(found[:, 3:], found[:, 2], 0.4, least=0.3)])
    return np.array(rows)[None, None]


def test_version_2():
    sweep(YoloDetectionOutput(**SHARED, biases=[1, 0.5, 2, 3]), GRIDS, reference([[(1, 0.5), (2, 3)]] * 2, True))


def test_version_3():
    anchors = [np.array([(40, 30), (25, 60)]) / 32, np.array([(20, 10), (8, 12)]) / 16]
    sweep(Yolov3DetectionOutput(**V3), GRIDS, reference(anchors, False))


def test_nothing_found():
    rows = Yolov3DetectionOutput(**V3 | {"confidence_threshold": 1})(*GRIDS)
    assert rows.tolist() == [[[[0] + [-1] * 6, [1] + [-1] * 6]]]


@pytest.mark.parametrize(
    ("kind", "fields", "message"),
    [
        (Yolov3DetectionOutput, V3 | {"num_classes": 4}, "need bottoms of 18 channels"),
        (Yolov3DetectionOutput, V3 | {"mask": [0, 1, 2, 4]}, "one of the 4 pairs"),
        (Yolov3DetectionOutput, V3 | {"mask": [0, 1]}, "needs 2 masks"),
        (Yolov3DetectionOutput, V3 | {"mask": [0, 1], "mask_group_num": 1}, "needs as many bottoms"),
        (YoloDetectionOutput, SHARED, "needs two biases for each"),
    ],
)
def test_mistakes(kind, fields, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        kind(**fields)(*GRIDS)
