"""Ties and reordered rows are no alarms, and real faults that look like them still are."""

import math

import numpy as np
import pytest

from ocl4dnn.regression.differences import detections, elementwise, unordered_rows
from tests.cli.commands import layer, write_array, write_net
from tests.harness import input_layer
from tests.regression.cases import alter, append, failing, record, verdicts

PLANE = [[[[7, 1, 7, 2], [3, 7, 0, 5]]]]
ROWS = np.float32([[0, 1, 0.9, 0.1, 0.1, 0.5, 0.5], [0, 2, 0.8, 0.2, 0.3, 0.6, 0.9], [0, 1, 0.05, 0, 0, 1, 1]])


@pytest.fixture
def unpooling(tmp_path):
    pool = layer("pool", "Pooling", "x", "pool mask", "pooling_param { kernel_size: 2 stride: 2 }")
    up = layer("up", "Upsample", "pool mask", extra="upsample_param { scale: 2 }")
    net = write_net(tmp_path, input_layer("x", 1, 1, 2, 4), pool, up)
    return record(tmp_path, net, "--input", write_array(tmp_path, PLANE))


def test_a_tie_may_fall_the_other_way_and_so_may_what_follows(unpooling):
    alter(unpooling, "mask", lambda _: [[[[5, 2]]]])
    alter(unpooling, "up", lambda _: [[[[0, 0, 7, 0], [0, 7, 0, 0]]]])
    assert verdicts(unpooling) == {"pool": "ok (ties)", "up": "ok"}
    append(unpooling, "exact: [mask]")
    assert failing(unpooling)[0] == "pool"


@pytest.mark.parametrize(
    "index", [1, 2, -1, 8, 0.5, np.nan], ids=["smaller", "other_window", "empty", "outside", "part", "nan"]
)
def test_a_wrong_index_is_no_tie(unpooling, index):
    alter(unpooling, "mask", lambda _: [[[[index, 2]]]])
    assert failing(unpooling) == ["pool"]


def test_ties_in_a_region_use_its_image(tmp_path):
    pool = layer("pool", "ROIPooling", "x rois", "pool mask", "roi_pooling_param { pooled_h: 1 pooled_w: 1 }")
    net = write_net(tmp_path, input_layer("x", 2, 1, 2, 4), input_layer("rois", 1, 5), pool)
    np.savez(tmp_path / "in.npz", x=np.concatenate([np.zeros((1, 1, 2, 4)), PLANE]), rois=[[1, 0, 0, 1, 1]])
    case = record(tmp_path, net, "--input", tmp_path / "in.npz")
    for index, verdict in ((5, "ok (ties)"), (4, "FAIL"), (2, "FAIL")):
        alter(case, "mask", lambda _, index=index: [[[[index]]]])
        assert verdicts(case, code=verdict == "FAIL") == {"pool": verdict}


@pytest.mark.parametrize("settings", ["axis: 1", "out_max_val: true"])
def test_argmax_ties(tmp_path, settings):
    net = write_net(tmp_path, input_layer("x", 1, 3), layer("y", "ArgMax", "x", extra=f"argmax_param {{ {settings} }}"))
    case = record(tmp_path, net, "--input", write_array(tmp_path, [[5, 1, 5]]))
    alter(case, "y", lambda top: np.where(top == 2, 0, top))
    assert verdicts(case) == {"y": "ok (ties)"}
    alter(case, "y", lambda top: np.where(top == 0, 1, top))
    assert failing(case) == ["y"]


def test_reordered_detections_pass(tmp_path):
    net = write_net(tmp_path, input_layer("x", 1, 1, 3, 7), layer("y", "ReLU", "x"))
    case = record(tmp_path, net, "--input", write_array(tmp_path, [[ROWS]]))
    alter(case, "y", lambda rows: rows[:, :, 1::-1])
    assert failing(case) == ["y"]
    append(case, "detections: [y]")
    assert verdicts(case) == {"y": "ok (reordered)"}


def test_changed_detections_do_not():
    moved = ROWS[::-1].copy()
    moved[1, 5] += 0.09
    difference = detections(moved, ROWS, 1e-4)
    assert difference.index == (1, 5) and difference.error == pytest.approx(0.1, 1e-3)
    assert detections(ROWS[[0, 0]], ROWS, 1e-4).error > 1
    for rows in (ROWS[:1], ROWS[[0, 1, 1]], ROWS[:0], ROWS * np.nan):
        assert detections(rows, ROWS, 1e-4).error == math.inf


def test_a_score_at_the_threshold_may_be_on_either_side():
    above, below = ROWS.copy(), ROWS.copy()
    above[2, 2], below[2, 2] = 0.100001, 0.099999
    assert detections(above[::-1], below, 1e-4).error < 1e-4


def test_proposals_are_compared_in_any_order():
    assert unordered_rows(ROWS[::-1], ROWS).error == 0
    assert unordered_rows(ROWS[[0, 1, 1]], ROWS).error > 0.1


@pytest.mark.parametrize("outliers", [[np.finfo(np.float32).min] * 9, [1e4], [1e9, -3e8], [1e30, 1e7]], ids=str)
@pytest.mark.parametrize("size", [1, 1e-6])
def test_outliers_hide_no_other_error(outliers, size):
    expected = np.float32([*outliers, 0, size, 2 * size])
    for index, wanted in ((-3, 0.5), (-2, 0.5)):
        actual = expected.copy()
        actual[index] += size
        assert elementwise(actual, expected).error == pytest.approx(wanted)
    assert elementwise(expected * np.float32(1 - 1e-6), expected).error < 2e-6
    assert elementwise(np.float32([*np.divide(outliers, 2), *expected[-3:]]), expected).error == pytest.approx(0.5)


def test_small_values_of_an_ordinary_blob_keep_its_scale():
    for expected in ([1, 1e-12, 0], [255, 1e-5, 0], [5000, 700, 1e-4]):
        assert elementwise(np.add(expected, 1e-6 * expected[0]), np.array(expected)).error == pytest.approx(1e-6)
    assert elementwise(np.float32([1e9, 500]), np.float32([1e9, 0])).error == 500


def test_an_outlier_hides_no_changed_row_and_no_wrong_index(tmp_path):
    rows = ROWS.copy()
    rows[0, 6] = 1e9
    moved = rows[::-1].copy()
    moved[1, 5] += 0.09
    assert detections(moved, rows, 1e-4).error > 0.05 and unordered_rows(moved, rows).error > 0.01
    net = write_net(tmp_path, input_layer("x", 1, 3), layer("y", "ArgMax", "x", extra="argmax_param { axis: 1 }"))
    case = record(tmp_path, net, "--input", write_array(tmp_path, [[5, 1, -1e30]]))
    alter(case, "y", np.ones_like)
    assert failing(case) == ["y"]
