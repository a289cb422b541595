import html.parser
import json
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import ImageDraw

from ocl4dnn import plan
from ocl4dnn.layers import registry
from tests.cli.commands import NETS, SHAPES, STAR, layer, ocl4dnn, refusal, write_array, write_net
from tests.harness import input_layer
from tests.regression.cases import HALVE_PLUGIN, alter, altered_weights, append, failing, record, verdicts

CAFFES = NETS / "cases/shapes"


@pytest.fixture
def case(tmp_path):
    return record(tmp_path, SHAPES, "--input", STAR)


def test_one_altered_weight_names_its_layer_first_and_alone(tmp_path):
    weights = ["--weights", altered_weights(tmp_path / "altered.caffemodel")]
    out = ocl4dnn("check", CAFFES, *weights, code=1).out
    assert out.endswith("\nfirst divergence: conv2\n")
    *index, expected = re.search(r'"conv2" at \[0, 5, (\d+), (\d+)\]: expected (\S+), got', out).groups()
    assert np.float32(expected) == np.load(CAFFES / "overwritten.npz")["conv2@1"][0, 5, int(index[0]), int(index[1])]
    assert failing(CAFFES, *weights)[:3] == ["conv2", "relu2", "pool2"]
    assert failing(CAFFES, *weights, "--isolate") == ["conv2"]


def test_a_faulty_plugin_is_named_first_and_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(registry, "_classes", dict(registry.registered()))
    (tmp_path / "right_halve.py").write_text(HALVE_PLUGIN.format(expression="x / 2"))
    (tmp_path / "wrong_halve.py").write_text(HALVE_PLUGIN.format(expression="x > 0.9f ? x : x / 2"))
    layers = layer("before", "ReLU", "x"), layer("mine", "Halve", "before", "before"), layer("after", "ReLU", "before")
    case = record(tmp_path, write_net(tmp_path, input_layer("x", 64), *layers), "--plugin", tmp_path / "right_halve.py")
    del registry._classes["Halve"]
    assert failing(case, "--plugin", tmp_path / "wrong_halve.py") == ["mine", "after"]
    assert failing(case, "--plugin", tmp_path / "wrong_halve.py", "--isolate") == ["mine"]


def test_a_fault_in_fusion_alone_is_found(monkeypatch):
    fuse = plan.fuse

    def forgetful(ops, external):
        fused = fuse(ops, external)
        return [replace(op, steps=()) if [o.position for o in op.origins] == [4, 5] else op for op in fused]

    monkeypatch.setattr(plan, "fuse", forgetful)
    out = ocl4dnn("check", CAFFES, code=1).out
    assert "fails in the fused plan, whose kernel also computes conv2" in out and out.endswith("divergence: relu2\n")
    ocl4dnn("check", CAFFES, "--isolate")


def test_case_yaml_sets_tolerances_and_skips(case):
    alter(case, "pool1", lambda values: values * 1.001)
    alter(case, "conv2@1", np.negative, "overwritten.npz")
    assert failing(case) == ["pool1", "conv2"]
    append(case, 'tolerances: {"pool*": 2e-3}\nskip: conv2@1')
    assert [verdicts(case)[name] for name in ("pool1", "conv2", "relu2")] == ["ok", "skipped", "ok"]
    append(case, "exact: [pool1]")
    assert failing(case, "--tolerance", 1) == ["pool1"]


def test_nan_and_shapes_fail(case):
    alter(case, "pool1", lambda values: np.where(values == values.max(), np.nan, values))
    alter(case, "scores", np.ravel)
    (found,) = ocl4dnn("check", case, "--json", "--tolerance", 1e9, code=1).json["cases"]
    assert [found["first_divergence"][key] for key in ("layer", "error", "expected")] == ["pool1", "inf", "nan"]
    assert found["layers"][-2]["comparisons"][0]["note"] == "is 1x6, but 6 was expected"


def test_a_gap_in_the_recording_is_admitted(case):
    (case / "overwritten.npz").unlink()
    altered_weights(case / "weights.caffemodel")
    result = ocl4dnn("check", case, code=1)
    assert result.row("conv2")[-2:] == ["not", "recorded"]
    assert "not compared: conv2\n" in result.out and result.out.endswith("first divergence: relu2\n")


def test_two_live_runs_need_no_recording(case):
    live = [SHAPES, "--input", STAR]
    assert set(verdicts(*live, "--against", 0).values()) == {"ok"}
    assert set(verdicts(*live, "--precision", "fp16").values()) == {"ok"}
    assert failing(*live, "--precision", "fp16", "--tolerance", 1e-5)[0] == "conv1"
    (case / "expected.npz").unlink()
    assert set(verdicts(case, "--against", 0).values()) == {"ok"}


def test_one_bad_case_does_not_hide_the_others(tmp_path):
    good = record(tmp_path / "good", NETS / "softmax.prototxt")
    alter(shutil.copytree(good, tmp_path / "wrong"), "prob", np.flip)
    assert ocl4dnn("check", tmp_path, code=1).out.endswith("1 passed, 1 failed\n")
    (shutil.copytree(good, tmp_path / "broken") / "expected.npz").write_text("")
    result = ocl4dnn("check", tmp_path, code=2)
    assert result.out.endswith("1 passed, 1 failed, 1 could not be checked\n") and "is damaged" in result.err


def test_linked_cases_are_checked_once(case, tmp_path):
    folder = tmp_path / "suite"
    folder.mkdir()
    for name, target in {"a": case, "b": case, "c": folder}.items():
        (folder / name).symlink_to(target)
    assert [found["case"] for found in ocl4dnn("check", folder, "--json").json["cases"]] == [str(folder / "a")]


def test_an_earlier_report_does_not_outlive_a_broken_case(case, tmp_path):
    report = tmp_path / "report.html"
    ocl4dnn("check", case, "--report", report)
    (case / "expected.npz").unlink()
    ocl4dnn("check", case, "--report", report, code=2)
    assert "Could not be checked" in report.read_text() and "no divergence" not in report.read_text()


def test_a_check_of_nothing_is_no_pass(case, tmp_path):
    (tmp_path / "empty").mkdir()
    assert "holds no case" in refusal("check", tmp_path / "empty")
    assert "needs --against" in refusal("check", SHAPES)
    assert "--input applies to a prototxt" in refusal("check", case, "--input", STAR)
    assert "--scale applies to a prototxt" in refusal("check", case, "--scale", "1,2,3")
    assert "--update" in refusal("check", case, "--update", "--precision", "fp16")
    append(case, 'skip: ["*"]')
    assert "nothing is compared" in refusal("check", case)


def test_the_report_is_one_page_on_which_names_stay_text(tmp_path):
    name = "<script>[red]&amp;</title>"
    case = record(tmp_path, write_net(tmp_path, input_layer("x", 2, 3, 4, 5), layer(name, "ReLU", "x")))
    alter(case, name, np.flip)
    assert ocl4dnn("check", case, "--report", tmp_path / "report.html", code=1).out.endswith(f": {name}\n")
    tags, texts = [], []
    page = html.parser.HTMLParser()
    page.handle_starttag, page.handle_data = lambda tag, attributes: tags.append((tag, dict(attributes))), texts.append
    page.feed((tmp_path / "report.html").read_text("utf-8"))
    assert f"first divergence: {name}" in texts and name in texts
    assert {"svg", "circle", "table"} <= dict(tags).keys() and not dict(tags).keys() & {"script", "link"}
    images = [(item["alt"], item["src"][:14]) for tag, item in tags if tag == "img"]
    assert images == [(title, "data:image/png") for title in ("Expected", "Actual", "Difference")]


@pytest.mark.parametrize(
    "name", ["awkward/duplicate_layer_names", "layers/roi/max_mask_ties", "layers/forks/detection_ssd"]
)
def test_outside_cases_pass(shared, name):
    assert ocl4dnn("check", shared / "cases" / name).out.endswith("no divergence\n")


@pytest.mark.parametrize("kind", ["LSTM", "RNN"])
def test_a_recurrent_layer_starts_every_run_from_zeros(tmp_path, kind):
    fill = 'recurrent_param { num_output: 3 weight_filler { type: "gaussian" std: 0.5 } }'
    net = write_net(
        tmp_path, input_layer("x", 4, 2, 5), input_layer("cont", 4, 2), layer("h", kind, "x cont", extra=fill)
    )
    case = record(tmp_path, net, "--input", f"cont={write_array(tmp_path, np.ones((4, 2)))}")
    assert verdicts(case) == {"h": "ok"}
    recorded = np.load(case / "expected.npz")["h"]
    alter(case, "h", np.negative)
    ocl4dnn("check", case, "--update")
    np.testing.assert_array_equal(np.load(case / "expected.npz")["h"], recorded)


def test_a_failure_names_its_kernel_and_what_has_changed(case):
    assert (
        "the precision was fp32, and is fp16" in ocl4dnn("check", case, "--precision=fp16", "--tolerance=0", code=1).out
    )
    recorded = json.loads((case / "provenance.json").read_text())
    kernels = recorded["kernels"]["conv2@1"]
    recorded["setting"]["driver"], recorded["kernels"]["conv2@1"] = "0.9", ["other (one)"]
    (case / "provenance.json").write_text(json.dumps(recorded))
    altered_weights(case / "weights.caffemodel")
    out = ocl4dnn("check", case, code=1).out
    assert re.search(r"conv|winograd|gemm", kernels[-1]) and f" {', '.join(kernels)}\n" in out
    changes = re.findall("changed since the recording: (.{18})", out)
    assert changes == ["the driver was 0.9", "the file of the we", "the layer ran on o"]
    (case / "provenance.json").write_text("[]")
    assert "provenance.json: is damaged" in ocl4dnn("check", case, code=1).out


def test_the_report_begins_with_the_table_and_labels_its_channels(tmp_path, monkeypatch):
    labels = []
    monkeypatch.setattr(ImageDraw.ImageDraw, "text", lambda _, place, text, *rest, **more: labels.append(text))
    weights = altered_weights(tmp_path / "altered.caffemodel")
    ocl4dnn("check", CAFFES, "--weights", weights, "--isolate", "--report", tmp_path / "report.html", code=1)
    page = (tmp_path / "report.html").read_text()
    assert page.index("<table") < page.index("<svg") < page.index("<img") and labels.count("channel 5") == 3
