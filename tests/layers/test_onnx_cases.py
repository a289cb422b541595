"""The node cases that the onnx package holds for pooling, softmax and RoiAlign."""

import importlib
import warnings

import numpy as np
import pytest

from ocl4dnn.layers import Pool, ROIAlign, Softmax, Unpool

onnx = pytest.importorskip("onnx", minversion="1.24")
METHODS = {"MaxPool": "MAX", "AveragePool": "AVE", "LpPool": "LP"}
OPERATORS = [
    *METHODS,
    "GlobalMaxPool",
    "GlobalAveragePool",
    "GlobalLpPool",
    "MaxUnpool",
    "Softmax",
    "LogSoftmax",
    "RoiAlign",
]
DIFFERENT = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    "test_maxpool_with_argmax_2d_precomputed_strides",
    "test_roialign_mode_max",
}
"""docs/calls.md gives the reasons."""


def collect():
    """Importing an operator's module makes its cases. All of them would take seconds."""
    cases = importlib.import_module("onnx.backend.test.case.node")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for operator in OPERATORS:
            importlib.import_module(f"{cases.__name__}.{operator.lower()}")
    nodes = {
        case.name: (case.model.graph.node, (*case.data_sets[0], {"rtol": case.rtol, "atol": case.atol}))
        for case in cases._NodeTestCases
    }
    return {
        name: (node[0], *data)
        for name, (node, data) in nodes.items()
        if len(node) == 1 and node[0].op_type in OPERATORS
    }


def run(node, inputs):
    given = {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}
    kind, x = node.op_type, inputs[0]
    if kind.endswith("Softmax"):
        return Softmax(axis=given.get("axis", -1), log_softmax=kind == "LogSoftmax")(x)
    if kind.startswith("Global"):
        return Pool(pool=METHODS[kind.removeprefix("Global")], global_pooling=True, p=given.get("p"))(x)
    if kind == "RoiAlign":
        return ROIAlign(
            pooled_h=given["output_height"],
            pooled_w=given["output_width"],
            spatial_scale=given["spatial_scale"],
            sampling_ratio=given["sampling_ratio"],
            aligned=given["coordinate_transformation_mode"] == b"half_pixel",
            pool="MAX" if given.get("mode") == b"max" else "AVE",
        )(x, np.column_stack([inputs[2], inputs[1]]))
    pads, mode = given.get("pads", []), given.get("auto_pad", b"").decode()
    window = {"kernel_size": given["kernel_shape"], "stride": given.get("strides"), "mask_index": "BLOB"}
    window |= {"pad": pads[: len(pads) // 2], "pad_end": pads[len(pads) // 2 :], "dilation": given.get("dilations")}
    if kind == "MaxUnpool":
        return Unpool(**window, output_size=inputs[2][2:] if inputs[2:] else None)(x, inputs[1])
    return Pool(
        pool=METHODS[kind],
        p=given.get("p"),
        pad_mode=mode if mode.startswith("SAME") else None,
        round_mode="CEIL_INSIDE" if given.get("ceil_mode") else "FLOOR",
        divisor="PADDED" if given.get("count_include_pad") else "VALID",
        dtype=x.dtype if x.dtype == np.uint8 else None,
        mask=len(node.output) == 2,
        mask_dtype="int64",
        **window,
    )(x)


CASES = collect()


@pytest.mark.parametrize("name", CASES)
def test_case(name):
    node, inputs, expected, tolerances = CASES[name]
    results = run(node, inputs)
    pairs = list(zip(results if isinstance(results, tuple) else [results], expected, strict=True))
    assert [(got.shape, got.dtype) for got, _ in pairs] == [
        (want.shape, np.float32 if want.dtype == float else want.dtype) for _, want in pairs
    ]
    assert all(np.allclose(got, want, **tolerances) for got, want in pairs) == (name not in DIFFERENT)


def test_there_are_cases():
    assert len(CASES) > 60 and CASES.keys() > DIFFERENT
