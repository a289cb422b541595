import sys

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.layers import from_prototxt
from ocl4dnn.layers.forks.proposal import Proposal
from tests.harness import assert_close, input_layer, make_net, random, sweep
from tests.layers.forks.reference import suppress

# The sides of Faster R-CNN's anchors at scale 1, for a base size of 16 and ratios 0.5, 1 and 2.
SIDES = [(23, 12), (16, 16), (11, 22)]


def make_bottom(images, anchors, offsets_each=4):
    info = np.float32([[70, 90, 1.5], [60, 50, 0.5]])[:images]
    return [random(images, 2 * anchors, 5, 6, low=0), random(images, offsets_each * anchors, 5, 6), info]


def reference(bottom, sizes, stride=16, min_size=16, pre=6000, post=300, threshold=0.7):
    rows = []
    for image, (scores, offsets, (height, width, scale)) in enumerate(zip(*bottom, strict=True)):
        boxes, ranks = [], []
        for y, x, anchor in np.ndindex(*scores.shape[1:], len(sizes)):
            size, offset = np.array(sizes[anchor]), offsets[4 * anchor : 4 * anchor + 4, y, x].astype(np.float64)
            centre, reach = 8 + stride * np.array([x, y]) + offset[:2] * size, size * np.exp(offset[2:]) / 2
            box = np.clip([*(centre - reach), *(centre + reach)], 0, [width - 1, height - 1] * 2)
            if min(box[2:] - box[:2]) + 1 >= min_size * scale:
                boxes.append(box)
                ranks.append(scores[len(sizes) + anchor, y, x])
        kept = suppress(boxes, np.array(ranks), threshold, top_k=pre, pixel=1, most=post)
        rows += [(image, *boxes[index], ranks[index]) for index in kept]
    return [np.array(rows)[:, :5], np.array(rows)[:, 5:]]


def sizes(*scales):
    return [(width * scale, height * scale) for width, height in SIDES for scale in scales]


def python_layer(module, param_str):
    fields = f'module: "{module}" layer: "ProposalLayer" param_str: "{param_str}"'
    return f'name: "p" type: "Python" bottom: ["s", "d", "i"] top: ["rois", "scores"] python_param {{ {fields} }}'


@pytest.mark.parametrize("images", [1, 2])
@pytest.mark.parametrize(("pre", "post"), [(50, 12), (0, 0)])
def test_proposals(images, pre, post):
    bottom = make_bottom(images, 6)
    layer = Proposal(tops=2, scale=[1, 2], min_size=9, pre_nms_topn=pre, post_nms_topn=post, nms_thresh=0.5)
    sweep(layer, bottom, reference(bottom, sizes(1, 2), 16, 9, pre or None, post or None, 0.5))


def test_no_survivors_give_no_rows():
    assert Proposal(min_size=1000)(*make_bottom(1, 9)).shape == (0, 5)


def test_faster_rcnns_python_layer_is_built_in():
    bottom = make_bottom(1, 9)
    inputs = "".join(input_layer(name, *array.shape) for name, array in zip("sdi", bottom, strict=True))
    layer = python_layer("rpn.proposal_layer", "'feat_stride': 8")
    got = make_net(f"{inputs} layer {{ {layer} }}", python_layers=True).forward(**dict(zip("sdi", bottom, strict=True)))
    for name, want in zip(("rois", "scores"), reference(bottom, sizes(8, 16, 32), stride=8), strict=True):
        assert_close(got[name], want)
    assert "rpn" not in sys.modules


def test_ssh_suppresses_nothing():
    bottom = make_bottom(1, 2)
    layer = from_prototxt(
        python_layer("SSH.layers.proposal_layer", "{'feat_stride': 8,'scales': [1,2], 'ratios':[1,]}")
    )
    want = reference(bottom, [(16, 16), (32, 32)], stride=8, min_size=0, threshold=1)
    assert len(want[0]) == 60
    sweep(layer, bottom, want)


def test_scales_may_be_a_python_tuple():
    tagged = r"'feat_stride': 16 \n'scales': !!python/tuple [4, 8, 16, 32]"
    bottom = make_bottom(1, 12)
    got = from_prototxt(python_layer("rpn.proposal_layer", tagged))(*bottom)
    np.testing.assert_array_equal(got[0], Proposal(scale=[4, 8, 16, 32])(*bottom))


def test_ctpn_moves_every_anchor_vertically():
    scores, offsets, _ = bottom = make_bottom(1, 10, offsets_each=2)
    spans = [(2, 12), (0, 15), (-3, 18), (-8, 23), (-16, 31), (-26, 41), (-40, 55), (-61, 76), (-91, 106), (-133, 148)]
    boxes, ranks = [], []
    for y, x, anchor in np.ndindex(5, 6, 10):
        (upper, lower), (shift, stretch) = spans[anchor], offsets[0, 2 * anchor : 2 * anchor + 2, y, x]
        centre, reach = (
            16 * y + (upper + lower) / 2 + shift * (lower - upper + 1),
            np.exp(stretch) * (lower - upper + 1) / 2,
        )
        boxes.append(np.clip([16 * x, centre - reach, 16 * x + 15, centre + reach], 0, [89, 69, 89, 69]))
        ranks.append([scores[0, 10 + anchor, y, x]])
    layer = from_prototxt(python_layer("layers.text_proposal_layer", "'feat_stride': 16"))
    sweep(layer, bottom, [np.array(boxes), np.array(ranks)], hardware=())


@pytest.mark.parametrize(
    "param_str",
    ["", "[", "'feat_stride': 16, 'x'", "{feat_stride: 16, other: 1}", "{feat_stride: a}", "{feat_stride: -1}",
     "{feat_stride: 16, scales: [[1]]}", "!!python/object/apply:builtins.dict [[[feat_stride, 16]]]", "[" * 900],
    ids=range(9),
)  # fmt: skip
def test_param_str_is_only_data(param_str):
    with pytest.raises(ocl4dnn.Error, match=r'layer "p" \(Python\): .*(feat_stride|scale)'):
        from_prototxt(python_layer("rpn.proposal_layer", param_str))


@pytest.mark.parametrize(
    ("fields", "info", "message"),
    [
        ({"scale": 8}, (1, 3), "3 anchors need 6 channels of scores and 12 of offsets"),
        ({}, (1, 2), "height, width and scale, but is 1x2"),
        ({}, (2, 3), "height, width and scale, but is 2x3"),
        ({"ratio": 0}, (1, 3), "must be positive numbers"),
    ],
)
def test_mistakes(fields, info, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        Proposal(**fields)(*make_bottom(1, 9)[:2], random(*info))
