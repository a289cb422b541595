import numpy as np
import pytest

import ocl4dnn
from tests.harness import assert_close, input_layer, make_net, random, set_params, sweep
from tests.layers.helpers import assert_refused, layer_of, text_of, whole_numbers


@pytest.mark.parametrize("outputs", [3, 37])
def test_embed(outputs):
    layer = layer_of("Embed", f"embed_param {{ input_dim: 6 num_output: {outputs} }}")
    words = whole_numbers(4, 5, below=6)
    table, bias = set_params(layer, [words])
    sweep(layer, words, table[words.astype(int)] + bias)


def test_batch_reindex():
    x = random(3, 70, 61)
    sweep(layer_of("BatchReindex"), [x, np.float32([2, 0, 2, 1])], x[[2, 0, 2, 1]], tolerance=0)


@pytest.mark.parametrize("index", [-1, 3, 1e30, np.nan])
def test_an_index_out_of_range(index):
    indices = np.float32([0, index])
    with pytest.raises(ocl4dnn.Error, match=r"at position 1\) is out of the range 0 to 2"):
        layer_of("BatchReindex")(random(3, 4), indices)
    with pytest.raises(ocl4dnn.Error, match="out of the range 0 to 2"):
        layer_of("Embed", "embed_param { input_dim: 3 num_output: 2 }")(indices)


def test_filter_in_the_middle_of_a_net():
    net = make_net(
        input_layer("x", 4, 3)
        + input_layer("keep", 4, 1)
        + text_of("AbsVal", "", ["x"], ["size"])
        + text_of("Filter", "", ["x", "size", "keep"], ["kept", "kept_size"])
        + text_of("Eltwise", "", ["kept", "kept_size"], ["sum"])
        + text_of("Reduction", "reduction_param { axis: 1 }", ["sum"])
    )
    x = random(4, 3)
    for keep in np.float32([[1, 0, -2, 0], [0, 0, 0, 0], [1, 1, 1, 0.5]]):
        assert_close(net.forward(x=x, keep=keep[:, None])["out"], (x + np.abs(x))[keep != 0].sum(1))
        assert_close(net.blobs["kept"].data, x[keep != 0])


def test_refused():
    assert_refused("Embed", "embed_param { num_output: 2 }", [(2,)], "input_dim")
    assert_refused("BatchReindex", "", [(2, 3), (2, 1)], "vector of indices")
    assert_refused("Filter", "", [(2, 3), (2, 3)], "one value for each item")
    assert_refused("Filter", "", [(3, 3), (2,)], "among 2 items")
    assert_refused("Filter", "", [(2, 3), (2,)], "a top for each bottom", tops=2)
