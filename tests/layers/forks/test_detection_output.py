import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers.forks.detection_output import DetectionOutput
from tests.harness import assert_close, input_layer, make_net, random, sweep
from tests.layers.forks.reference import random_boxes, suppress

VARIANCES = np.float32([0.1, 0.1, 0.2, 0.2])


def decode(priors, offsets, coding, pixel=0):
    size = priors[:, 2:] - priors[:, :2] + pixel
    if coding == "CORNER":
        return priors + offsets
    if coding == "CORNER_SIZE":
        return priors + offsets * np.tile(size, 2)
    centre, reach = priors[:, :2] + size * (0.5 + offsets[:, :2]), size * np.exp(offsets[:, 2:]) / 2
    return np.hstack([centre - reach, centre + reach])


def reference(bottom, fields, clip_to=1.0):
    offsets, scores, priors, *extra = (array.astype(np.float64) for array in bottom)
    get, nms = fields.get, fields["nms_param"]
    classes, coding, pixel = fields["num_classes"], get("code_type", "CORNER"), int(not get("normalized_bbox", True))
    variances = 1 if get("variance_encoded_in_target") else priors[0, 1].reshape(-1, 4)
    rows = []
    for image in range(len(scores)):
        own_priors, own_scores = priors[0, 0].reshape(-1, 4), scores[image].reshape(-1, classes)
        if extra and not pixel:
            own_scores = own_scores * (extra[0][image, 1::2, None] >= fields["objectness_score"])
        if len(extra) == 2:
            own_priors = decode(own_priors, extra[1][image].reshape(-1, 4) * variances, coding)
        found = []
        for label in set(range(classes)) - {get("background_label_id", 0)}:
            own = offsets[image].reshape(len(own_priors), -1, 4)[:, 0 if get("share_location", True) else label]
            boxes = decode(own_priors, own * variances, coding, pixel)
            boxes = np.clip(boxes, 0, clip_to) if get("clip") else boxes
            options = (get("confidence_threshold", -np.inf), nms.get("top_k"), nms.get("eta", 1), pixel)
            kept = suppress(boxes, own_scores[:, label], nms["nms_threshold"], *options)
            found += [(image, label, own_scores[index, label], *boxes[index]) for index in kept]
        best = sorted(found, key=lambda row: -row[2])[: get("keep_top_k")]
        rows += sorted(best, key=lambda row: row[1])
    return np.array(rows)[None, None]


def make_bottom(images, priors, classes, sets=1, side=1.0):
    boxes = np.stack([random_boxes(priors, side=side).ravel(), np.tile(VARIANCES, priors)])
    return [random(images, priors * sets * 4), random(images, priors * classes, low=0), boxes[None]]


def check(bottom, hardware=("gpu",), **fields):
    sweep(DetectionOutput(**fields), bottom, reference(bottom, fields), hardware=hardware)


SSD = {"num_classes": 3, "code_type": "CENTER_SIZE", "nms_param": {"nms_threshold": 0.45}}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"confidence_threshold": 0.75, "keep_top_k": 17},
        {"nms_param": {"nms_threshold": 0.3, "top_k": 21}, "background_label_id": -1},
        {"nms_param": {"nms_threshold": 0.9, "eta": 0.97}, "background_label_id": 2},
        {"code_type": "CORNER"},
        {"code_type": "CORNER_SIZE", "variance_encoded_in_target": True, "clip": True},
    ],
)
def test_parameters(changes):
    check(make_bottom(2, 50, 3), **SSD | changes)


def test_boxes_for_each_class():
    check(make_bottom(2, 33, 3, sets=3), **SSD, share_location=False)


@pytest.mark.parametrize("top_k", [1, 128, 300, 2000])
def test_more_candidates_than_one_batch(top_k):
    nms = {"nms_threshold": 0.2, "top_k": top_k}
    check(make_bottom(1, 701, 2), ("gpu", "avx2"), **SSD | {"num_classes": 2, "nms_param": nms})


def test_equal_scores_go_by_index_and_then_by_label():
    bottom = make_bottom(1, 600, 3)
    bottom[1] = np.round(bottom[1]) - np.float32(1)
    bottom[1][0, ::7] *= -1  # so that both zeros occur
    check(bottom, **SSD | {"nms_param": {"nms_threshold": 0.2, "top_k": 400}, "keep_top_k": 30})


def test_a_score_at_the_threshold_or_nan_is_dropped():
    bottom = make_bottom(1, 4, 2)
    bottom[1][0] = [0, 0.5, 0, np.nan, 0, 0.75, 0, -np.inf]
    rows = DetectionOutput(num_classes=2, confidence_threshold=0.5)(*bottom)
    assert rows[0, 0, :, :3].tolist() == [[0, 1, 0.75]]


@pytest.mark.parametrize("limit", [{"confidence_threshold": 2}, {"keep_top_k": 0}, {"nms_param": {"top_k": 0}}])
def test_nothing_found_gives_one_row_for_each_image(limit):
    sweep(DetectionOutput(**SSD | limit), make_bottom(2, 9, 3), np.float32([[[[0] + [-1] * 6, [1] + [-1] * 6]]]))


@pytest.mark.parametrize("extra", [1, 2])
def test_refinedet(extra):
    bottom = make_bottom(2, 40, 3) + [random(2, 80, low=0), random(2, 160, seed=5)][:extra]
    check(bottom, **SSD, objectness_score=0.4, confidence_threshold=0.1)


def test_boxes_in_pixels_are_clipped_to_the_image():
    bottom = [*make_bottom(1, 40, 3, side=20), random(1, 1, 17, 21)]
    fields = SSD | {"normalized_bbox": False, "clip": True}
    sweep(DetectionOutput(**fields), bottom, reference(bottom, fields, clip_to=[20, 16, 20, 16]))


def test_priors_may_be_rois():
    offsets, scores, priors = make_bottom(1, 30, 3)
    rois = np.insert(priors[0, 0].reshape(-1, 4) * np.float32([64, 32, 64, 32]), 0, 0, axis=1).reshape(1, 1, -1)
    fields = SSD | {"variance_encoded_in_target": True}
    layer = DetectionOutput(**fields, normalized=False, input_width=64, input_height=32)
    sweep(layer, [offsets, scores, rois], reference([offsets, scores, priors], fields))


def test_later_layers_see_the_rows_that_were_found():
    net = make_net(
        input_layer("loc", 1, 80)
        + input_layer("conf", 1, 40)
        + input_layer("prior", 1, 2, 80)
        + """layer { name: "rows" type: "DetectionOutput" bottom: ["loc", "conf", "prior"] top: "rows"
                     detection_output_param { num_classes: 2 confidence_threshold: 0.5 } }
             layer { name: "out" type: "ReLU" bottom: "rows" top: "out" }"""
    )
    offsets, scores, priors = make_bottom(1, 20, 2)
    fields = {"num_classes": 2, "confidence_threshold": 0.5, "nms_param": {"nms_threshold": 0.3}}
    for factor in (1, 0.6):
        want = reference([offsets, scores * factor, priors], fields)
        assert_close(net.forward(loc=offsets, conf=scores * factor, prior=priors)["out"], np.maximum(want, 0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_classes": 5}, "4 priors need 20 scores for num_classes: 5 in each image, but bottom 2 is 1x12"),
        ({"share_location": False}, "4 priors need 48 box offsets"),
        ({"num_classes": 0}, "needs num_classes"),
        ({"nms_param": {"eta": 0}}, "eta must be above 0"),
        ({"nms_param": {"nms_threshold": -1}}, "nms_threshold must not be negative"),
        ({"nms_param": {"soft_nms": True}}, "soft_nms is not supported"),
        ({"normalized_bbox": False, "clip": True}, "needs the image"),
        ({"normalized": False}, r"the priors must be 1 x 2 x \(5 x boxes\), but are 1x2x16"),
    ],
)
def test_mistakes(changes, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        DetectionOutput(**SSD | changes)(*make_bottom(1, 4, 3))
