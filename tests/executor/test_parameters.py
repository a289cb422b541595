"""Where learned values come from, and the mistakes in that."""

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.model import write_weights
from tests.harness import input_layer, make_net
from tests.layers.helpers import text_of

INLINE = "blobs { shape { dim: 2 } data: [3, 4] }"


@pytest.fixture
def saved(tmp_path):
    def save(*layers):
        write_weights(tmp_path / "w.caffemodel", "", [(name, "", [], [], blobs) for name, *blobs in layers])
        return tmp_path / "w.caffemodel"

    return save


def scales(*layers):
    """Each layer shows its own scale when it is fed ones."""
    texts = (text_of("Scale", more, ["x"], [f"out{index}"], name) for index, (name, more) in enumerate(layers))
    return input_layer("x", 1, 2) + "".join(texts)


def shown(net):
    return [values.ravel().tolist() for values in net.forward(x=np.ones((1, 2))).values()]


def test_inline_blobs_hold_until_a_file_replaces_them(saved):
    text = scales(("a", INLINE), ("b", INLINE))
    assert shown(make_net(text)) == [[3, 4], [3, 4]]
    assert shown(make_net(text, saved(("b", [5, 6])))) == [[3, 4], [5, 6]]


@pytest.mark.parametrize(
    ("blobs", "message"),
    [
        (INLINE * 2, "needs 1 blob.* the prototxt holds 2"),
        ("blobs { shape { dim: 1 } data: 3 }", "scale of 2, but the prototxt holds 1"),
        ("blobs { shape { dim: 2 } data: 3 }", "holds 1 values"),
    ],
)
def test_inline_blobs_must_fit(blobs, message):
    with pytest.raises(ocl4dnn.Error, match=f'"a".*{message}'):
        make_net(scales(("a", blobs)))


def test_layers_of_one_name_take_their_weights_in_order(saved):
    weights = saved(("a", [1, 2]), ("a", [3, 4]))
    assert shown(make_net(scales(("a", ""), ("a", "")), weights)) == [[1, 2], [3, 4]]
    assert shown(make_net(scales(("a", "")), weights)) == [[3, 4]]
    with pytest.raises(ocl4dnn.Error, match="holds no scale"):
        shown(make_net(scales(("a", ""), ("a", ""), ("a", "")), weights))


def test_a_shared_param_is_stored_once(saved):
    shared = 'param { name: "both" }'
    assert shown(make_net(scales(("a", shared), ("b", shared)), saved(("b", [1, 2])))) == [[1, 2], [1, 2]]


@pytest.mark.parametrize("inputs", [input_layer("x", 1, 2), 'input: "x"\n'], ids=["shaped", "unshaped"])
def test_blobs_for_a_layer_that_learns_nothing(saved, inputs):
    text, weights = inputs + text_of("ReLU", "", ["x"]), saved(("subject", [0.1, 0.2]))
    with pytest.raises(ocl4dnn.Error, match=r'"subject" \(ReLU\): it takes no weights, but .* holds 1 blob'):
        shown(make_net(text, weights))
    assert shown(make_net(text, weights, strict=False)) == [[1, 1]]
    assert shown(make_net(text + text_of("Scale", "", ["x"], ["z"]), weights))[1] == pytest.approx([0.1, 0.2])


@pytest.mark.parametrize("stored", [(1, 1, 3, 1), (3, 1, 1, 1), (1, 3, 1, 1)])
def test_ones_do_not_move_within_a_shape(saved, stored):
    layer = text_of("Convolution", "convolution_param { num_output: 1 kernel_size: [1, 3] }", ["x"])
    with pytest.raises(ocl4dnn.Error, match="needs weights of 1x1x1x3"):
        make_net(input_layer("x", 1, 1, 5, 5) + layer, saved(("subject", np.ones(stored), [0])))


def test_a_renamed_layer(saved):
    with pytest.raises(ocl4dnn.Error, match=r'"scale_new".*holds no scale.*did you mean "scale"'):
        shown(make_net(scales(("scale_new", "")), saved(("scale", [1, 2]))))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(4, 2, 1, 3)], r"needs 2 blob\(s\) \(weights, bias\).* holds 1"),
        ([(5, 2, 1, 3), (5,)], "weights of 4x2x1x3.* holds 5x2x1x3"),
        ([(4, 2, 3, 1), (4,)], "weights of 4x2x1x3.* holds 4x2x3x1"),
    ],
)
def test_weights_that_do_not_fit(shapes, message, saved):
    layer = text_of("Convolution", "convolution_param { num_output: 4 kernel_size: [1, 3] }", ["x"])
    with pytest.raises(ocl4dnn.Error, match=f'"subject".*{message}'):
        make_net(input_layer("x", 1, 2, 5, 5) + layer, saved(("subject", *map(np.ones, shapes))))
