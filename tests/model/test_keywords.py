"""Layer messages from Python keywords."""

import numpy as np
import pytest

from ocl4dnn import Error
from ocl4dnn.model import layer_message, parse_layer


@pytest.mark.parametrize(
    ("param", "fields", "text"),
    [
        ("pooling_param", {"pool": "L2", "pad": np.int64(1), "stride": None}, "pool: L2 pad: 1"),
        ("pooling_param", {"pool": 1, "global_pooling": np.True_}, "pool: AVE global_pooling: true"),
        ("convolution_param", {"pad": 1, "stride": np.array([2, 3])}, "pad: 1 stride: [2, 3]"),
        ("convolution_param", {"bias_filler": {"value": np.float32(2)}}, "bias_filler { value: 2 }"),
        ("power_param", {"power": 2}, "power: 2"),
        ("reshape_param", {"shape": (0, -1)}, "shape { dim: [0, -1] }"),
        ("input_param", {"shape": (2, 3)}, "shape { dim: [2, 3] }"),
        ("input_param", {"shape": [(2, 3), {"dim": 4}]}, "shape { dim: [2, 3] } shape { dim: 4 }"),
    ],
)
def test_keywords_equal_text(param, fields, text):
    assert layer_message("A", param, fields) == parse_layer(f'type: "A" {param} {{ {text} }}').message()


@pytest.mark.parametrize(
    ("param", "fields", "expected"),
    [
        ("pooling_param", {"kernel_sise": 2}, '^A: pooling_param has no field "kernel_sise".*mean "kernel_size"'),
        ("pooling_param", {"pool": "max"}, 'did you mean "MAX"'),
        ("pooling_param", {"pool": 9}, "one of MAX"),
        ("pooling_param", {"stride": -1}, "stride must be a whole number from 0"),
        ("pooling_param", {"stride": 1.5}, "not 1.5"),
        ("pooling_param", {"stride": True}, "not True"),
        ("pooling_param", {"stride": (2, 2)}, r"not \(2, 2\)"),
        ("pooling_param", {"global_pooling": "false"}, "true or false"),
        ("power_param", {"power": "2"}, "a number"),
        ("convolution_param", {"bias_filler": "xavier"}, "a group of fields"),
        ("convolution_param", {"bias_filler": {"valeu": 1}}, 'did you mean "value"'),
        ("absent_param", {}, 'no field "absent_param"'),
        (None, {"axis": 1}, "takes no parameters"),
    ],
)
def test_refused(param, fields, expected):
    with pytest.raises(Error, match=expected):
        layer_message("A", param, fields)
