import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers.forks.priors import PriorBox
from ocl4dnn.net import executor_of
from tests.harness import assert_close, input_layer, make_net, random, sweep

GRID, IMAGE = random(2, 1, 2, 3), random(2, 1, 40, 90)


def reference(sizes, step=(30, 20), image=(90, 40), offsets=((0.5, 0.5),), variances=(0.1,) * 4, grid=(2, 3)):
    boxes = [
        [
            ((cell + offset[axis]) * step[axis] + sign * size[axis] / 2) / image[axis]
            for sign in (-1, 1)
            for axis, cell in enumerate((x, y))
        ]
        for y, x in np.ndindex(grid)
        for size in sizes
        for offset in offsets
    ]
    return np.array([np.ravel(boxes), variances * len(boxes)])[None]


@pytest.mark.parametrize(
    ("fields", "want"),
    [
        ({"min_size": 8, "aspect_ratio": [1, 4, 0.25]}, reference([(8, 8), (16, 4), (4, 16)])),
        (
            {"min_size": [4, 9], "max_size": [9, 16], "aspect_ratio": 4, "flip": False, "variance": [1, 2, 3, 4]},
            reference([(4, 4), (6, 6), (8, 2), (9, 9), (12, 12), (18, 4.5)], variances=(1, 2, 3, 4)),
        ),
        ({"min_size": 4.9, "max_size": 9.9}, reference([(4, 4), (6, 6)])),
        ({"min_size": 50, "clip": True, "variance": 0.5}, reference([(50, 50)], variances=(0.5,) * 4).clip(0, 1)),
        ({"min_size": 8, "step": 7, "img_size": 60, "offset": 0}, reference([(8, 8)], (7, 7), (60, 60), [(0, 0)])),
        ({"min_size": 8, "step_h": 5, "step_w": 6, "img_h": 7, "img_w": 9}, reference([(8, 8)], (6, 5), (9, 7))),
        ({"min_size": 8, "normalized_bbox": False}, reference([(8, 8)], image=(1, 1))),
        (
            {"width": [2.5, 7], "height": [3, 1], "offset_w": [0.5, 0.25], "offset_h": [0.5, 1]},
            reference([(2.5, 3), (7, 1)], offsets=[(0.5, 0.5), (0.25, 1)]),
        ),
    ],
)
def test_boxes(fields, want):
    sweep(PriorBox(**fields), [GRID, IMAGE], want, hardware=())


def test_joined_priors_cost_no_launches_and_follow_the_shapes():
    prior = """layer {{ name: "{0}" type: "PriorBox" bottom: ["grid", "image"] top: "{0}"
                        prior_box_param {{ min_size: {1} }} }}"""
    net = make_net(
        input_layer("grid", *GRID.shape)
        + input_layer("image", *IMAGE.shape)
        + prior.format("a", 8)
        + prior.format("b", 12)
        + """layer { name: "joined" type: "Concat" bottom: ["a", "b"] top: "joined" concat_param { axis: 2 } }
             layer { name: "out" type: "Softmax" bottom: "joined" top: "out" }"""
    )
    for rows in (2, 4):
        assert len(executor_of(net).profile({"grid": random(2, 1, rows, 3)})) == 1
        want = np.concatenate([reference([(n, n)], (30, 40 / rows), grid=(rows, 3)) for n in (8, 12)], axis=2)
        assert_close(net.blobs["out"].data, np.exp(want) / np.exp(want).sum(1))
        assert_close(net.blobs["joined"].data, want)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "needs a min_size"),
        ({"min_size": 0.2}, "whole pixels, so 0.2"),
        ({"min_size": 8, "max_size": 8}, "a larger one for each min_size"),
        ({"min_size": 8, "aspect_ratio": 0}, "each aspect_ratio must be a positive number"),
        ({"min_size": 8, "variance": [1, 2]}, "one variance or four"),
        ({"min_size": 8, "step": 1, "step_h": 1, "step_w": 1}, "either step, or step_h and step_w"),
        ({"min_size": 8, "img_size": 0}, "must be positive"),
        ({"min_size": 8, "width": 1, "height": 1}, "either min_size"),
        ({"min_size": 8, "offset_h": 1}, "as many offset_h as offset_w"),
        ({"min_size": [8] * 1000, "aspect_ratio": 2}, "the limit is 1,024"),
    ],
)
def test_mistakes(fields, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        PriorBox(**fields)
