import itertools
import json

import pytest

from ocl4dnn.runtime import discovery
from tests.cli.commands import NETS, SHAPES, fused_into_conv1, layer, ocl4dnn, refusal, write_net
from tests.harness import input_layer

CONV1_FLOPS = 2 * 16 * 28 * 28 * 3 * 5 * 5


def test_info_counts_without_a_device(monkeypatch):
    monkeypatch.setattr(discovery, "claim_process", lambda: pytest.fail("OpenCL was used"))
    info = ocl4dnn("info", SHAPES, "--json").json
    assert info["layers"][1]["flops"] == CONV1_FLOPS and info["layers"][1]["tops"] == {"conv1": [1, 16, 28, 28]}
    assert info["params"] == 16 * 76 + 32 * 145 + 96 * 289 + 6 * 97 and info["complete"]
    assert 4 * 16 * 28 * 28 < info["activation_bytes"] < 100_000
    assert ocl4dnn("info", SHAPES, "--shape", "4x3x32x32", "--json").json["flops"] == 4 * info["flops"]
    assert ocl4dnn("info", SHAPES).row("conv1")[:7] == ["conv1", "Convolution", "1x16x28x28", "1.22", "k", "1.88", "M"]


def test_info_lists_every_fault_and_goes_on(tmp_path):
    net = write_net(
        tmp_path,
        input_layer("x", 1, 2, 4, 4),
        layer("odd", "Mish2", "x", "x", "mish2_param { a: 1 }"),
        layer("fine", "ReLU", "x"),
        layer("warp", "Warp", "fine"),
        layer("after", "ReLU", "warp"),
        layer("axis", "Softmax", "fine", extra="softmax_param { axis: 7 }"),
    )
    result = ocl4dnn("info", net, code=1)
    assert result.row("fine")[2] == "1x2x4x4" and result.row("after")[2] == "?"
    assert all(word in result.out for word in ('"Mish2" is not supported', '"Warp" is not', "axis 7", "at least"))


def test_info_says_whether_weights_fit():
    ocl4dnn("info", SHAPES, "--weights", NETS / "shapes.caffemodel")
    (fault,) = ocl4dnn("info", SHAPES, "--weights", NETS / "cases/roi_head/weights.caffemodel", "--json", code=1).json[
        "faults"
    ]
    assert 'layer "scores"' in fault


def test_shared_params_count_once(tmp_path):
    extra = 'param { name: "w" } inner_product_param { num_output: 3 bias_term: false }'
    net = write_net(tmp_path, input_layer("x", 1, 5), *(layer(name, "InnerProduct", "x", extra=extra) for name in "ab"))
    assert ocl4dnn("info", net, "--json").json["params"] == 15


def test_time_takes_caffes_flags_and_writes_a_trace(tmp_path):
    flags = ["-model", SHAPES, f"-weights={NETS / 'shapes.caffemodel'}", "-iterations", 3, "-phase", "TEST", "-level=0"]
    times = ocl4dnn("time", *flags, "-stage", "", "--trace", tmp_path / "trace.json", "--json").json
    conv1, relu1 = times["layers"][1:3]
    assert times["iterations"] == 3 and conv1["kernels"] and (relu1["fused_into"], relu1["kernels"]) == ("conv1", [])
    side, pooling = (14, 16 * 28 * 28) if "pool1" in fused_into_conv1() else (28, 0)
    assert conv1["flops"] == CONV1_FLOPS + pooling and conv1["bytes"] >= 4 * (3 * 32 * 32 + 16 * side**2 + 16 * 76)
    assert times["device_ms"] == pytest.approx(sum(row["ms"] for row in times["layers"]))
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    assert len(spans) == sum(len(row["kernels"]) for row in times["layers"])
    assert ["conv1", *fused_into_conv1()] in [span["args"]["layers"] for span in spans]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(spans))


def test_time_shows_what_was_fused():
    result = ocl4dnn("time", SHAPES, "--iterations", 1)
    assert result.row("Layer")[-2:] == ["GFLOP/s", "GB/s"] and result.row("+") == ["+", "relu1", "ReLU", "fused"]


def test_time_refuses_what_it_cannot_do():
    assert "name one prototxt" in refusal("time")
    assert "'gpu:99'" in refusal("time", SHAPES, "-gpu", 99)
    assert "1 or more" in refusal("time", SHAPES, "-iterations", 0)
