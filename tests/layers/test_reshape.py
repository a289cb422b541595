import pytest

from tests.harness import random, sweep
from tests.layers.helpers import assert_refused, layer_of


@pytest.mark.parametrize(
    ("kind", "settings", "before", "after"),
    [
        ("Flatten", "", (2, 3, 4, 5), (2, 60)),
        ("Flatten", "axis: 0 end_axis: -2", (2, 3, 4, 5), (24, 5)),
        ("Reshape", "shape { dim: [0, -1, 2] }", (2, 3, 4), (2, 6, 2)),
        ("Reshape", "shape { dim: [0, 2, 2] } axis: 1 num_axes: 2", (2, 3, 4, 5), (2, 3, 2, 2, 5)),
        ("Reshape", "shape { dim: 1 } axis: -1", (2, 3), (2, 3, 1)),
        ("Reshape", "shape { dim: 1 } num_axes: 0", (2, 3), (1, 2, 3)),
        ("Reshape", "shape { }", (1, 1), ()),
        ("Reshape", "shape { dim: [0, -1] }", (0, 3, 4), (0, 12)),
        ("Reshape", "shape { dim: [-1, 6] }", (0, 3, 4), (0, 6)),
    ],
)
def test_shapes(kind, settings, before, after):
    x = random(*before)
    sweep(layer_of(kind, f"{kind.lower()}_param {{ {settings} }}"), x, x.reshape(after), tolerance=0, hardware=())


@pytest.mark.parametrize(
    ("kind", "settings", "message"),
    [
        ("Flatten", "axis: 2 end_axis: 0", "lies before"),
        ("Reshape", "shape { dim: [0, -1, 5] }", r"24 values.* do not divide into the shape \[2, -1, 5\]"),
        ("Reshape", "shape { dim: [5, 5] }", "do not divide"),
        ("Reshape", "shape { dim: [-1, -1] }", "only one dim"),
        ("Reshape", "shape { dim: [-1, 1, 1, 0] }", "copies an axis"),
        ("Reshape", "shape { dim: -1 } axis: 2 num_axes: 2", "out of range"),
    ],
)
def test_refused(kind, settings, message):
    assert_refused(kind, f"{kind.lower()}_param {{ {settings} }}", [(2, 3, 4)], message)
