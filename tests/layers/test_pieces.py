import numpy as np
import pytest

from tests.harness import make_net, random, sweep
from tests.layers.helpers import assert_refused, layer_of, net_of

X = random(2, 6, 4, 5)


@pytest.mark.parametrize(("settings", "axis"), [("", 1), ("axis: -1", 3), ("concat_dim: 0", 0)])
def test_concat_with_an_empty_part(settings, axis):
    sweep(layer_of("Concat", f"concat_param {{ {settings} }}"), np.split(X, [1, 1], axis), X, tolerance=0, hardware=())


@pytest.mark.parametrize(
    ("settings", "want"),
    [
        ("", np.split(X, 3, 1)),
        ("axis: -1 slice_point: [1, 4]", np.split(X, [1, 4], 3)),
        ("slice_dim: 2", np.split(X, 2, 2)),
    ],
)
def test_slice(settings, want):
    sweep(layer_of("Slice", f"slice_param {{ {settings} }}", len(want)), X, want, tolerance=0, hardware=())


@pytest.mark.parametrize(
    ("settings", "want"),
    [("", X[..., :2, :3]), ("offset: 2", X[..., 2:, 2:]), ("axis: -3 offset: [5, 0, 1]", X[:, 5:, :2, 1:4])],
)
def test_crop(settings, want):
    sweep(layer_of("Crop", f"crop_param {{ {settings} }}"), [X, random(9, 1, 2, 3)], want, tolerance=0, hardware=())


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_tile(axis):
    sweep(
        layer_of("Tile", f"tile_param {{ axis: {axis} tiles: 3 }}"),
        X,
        np.concatenate([X] * 3, axis),
        tolerance=0,
        hardware=(),
    )


def test_a_legacy_crop_without_offsets_finds_them():
    text = 'input: "x" input_dim: [1, 1, 4, 4] layers { name: "c" type: CROP bottom: ["x", "x"] top: "y" %s }'
    assert make_net(text % "crop_param { offset: 0 }").layer_dict["c"].type == "Crop"
    assert make_net(text % "").layer_dict["c"].type == "AutoCrop"


def test_split_and_silence():
    sweep(layer_of("Split", tops=2), X, [X, X], tolerance=0, hardware=())
    assert net_of("Silence", "", [(2,), (3,)], tops=0).forward() == {}


@pytest.mark.parametrize(
    ("kind", "settings", "shapes", "tops", "message"),
    [
        ("Concat", "", [(1, 2, 5, 5), (1, 3, 4, 4)], 1, "1x2x5x5 and number 2 is 1x3x4x4"),
        ("Concat", "", [(1, 2), (1, 2, 1)], 1, "number 2 is 1x2x1"),
        ("Concat", "concat_param { axis: 1 concat_dim: 1 }", [(1, 2)], 1, "either axis or concat_dim"),
        ("Slice", "", [(1, 5)], 2, "5 entries.* evenly among 2 tops"),
        ("Slice", "slice_param { slice_point: 2 }", [(1, 5)], 3, "2 slice_point"),
        ("Slice", "slice_param { slice_point: [3, 3] }", [(1, 5)], 3, r"\[3, 3\]"),
        ("Slice", "slice_param { slice_point: 6 }", [(1, 5)], 2, "within the 5 entries"),
        ("Crop", "crop_param { offset: 2 }", [(1, 1, 5, 5), (1, 1, 3, 4)], 1, "cannot be cropped to 1x1x3x4"),
        ("Crop", "crop_param { offset: [0, 0, 0] }", [(1, 1, 5, 5)] * 2, 1, "3 offsets for 2"),
        ("Tile", "", [(1, 2)], 1, "tiles"),
    ],
)
def test_refused(kind, settings, shapes, tops, message):
    assert_refused(kind, settings, shapes, message, tops)
