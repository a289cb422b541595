"""Mistakes in how layers are joined."""

import pytest

import ocl4dnn
from tests.harness import input_layer, make_net
from tests.layers.helpers import text_of

FIRST = input_layer("image", 1, 2, 6, 6) + text_of("ReLU", "", ["image"], ["features"], name="first")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (text_of("TanH", "", ["feature"]), r':3: layer "subject".*bottom "feature"; did you mean "features"'),
        (text_of("TanH", "", ["image"], ["features"]), r'top "features" is already written by layer "first"'),
        (text_of("TanH", "", ["a"]) + text_of("TanH", "", ["image"], ["a"], "maker"), r'"a"; layer "maker" comes late'),
        (
            text_of("TanH", 'include { stage: "x" }', ["image"], ["a"], "maker") + text_of("TanH", "", ["a"]),
            r'bottom "a"; layer "maker" is dropped by its include or exclude rules',
        ),
        (text_of("Split", "", ["image"], ["a", "a"]), r'top "a" is already written'),
        (text_of("TanH", "", ["image"], ["a", "b"]), r'"subject".*exactly 1 top blob\(s\), not 2'),
        (text_of("TanH", "", []), r'"subject".*exactly 1 bottom blob\(s\), not 0'),
        (text_of("Relu", "", ["image"]), r'type "Relu" is not supported; did you mean "ReLU"'),
        (text_of("Wobble", name="a") + text_of("Twirl", name="b"), r'"a".*"Wobble".*"b".*"Twirl"'),
        (input_layer("film", 10**5, 3, 4000, 4000), r'"film".*of memory, and the limit'),
        (text_of("Tile", "tile_param { tiles: 2000000000 }", ["image"]), r'"subject".*of memory, and the limit'),
    ],
)
def test_refused(text, message):
    with pytest.raises(ocl4dnn.Error, match=message):
        make_net(FIRST + text)


def test_branches_that_agree_only_at_the_declared_size():
    net = make_net(
        input_layer("x", 1, 1, 8, 8)
        + text_of("Pooling", "pooling_param { kernel_size: 2 stride: 2 }", ["x"], ["up"])
        + text_of("Convolution", "convolution_param { num_output: 1 kernel_size: 2 stride: 2 }", ["x"], ["down"])
        + text_of("Eltwise", "", ["up", "down"], name="join")
    )
    net.blobs["x"].reshape(1, 1, 9, 9)
    with pytest.raises(ocl4dnn.Error, match=r'"join".*1x1x5x5 and 1x1x4x4'):
        net.forward()
