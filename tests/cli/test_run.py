import os
import re
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from ocl4dnn.cli import main
from ocl4dnn.inspection.labels import read_labels
from ocl4dnn.model import write_weights
from tests.cli.commands import NETS, SHAPES, STAR, fused_into_conv1, layer, ocl4dnn, refusal, write_array, write_net
from tests.conftest import ROOT
from tests.harness import input_layer

SOFTMAX = NETS / "softmax.prototxt"
ROI_HEAD = NETS / "roi_head.prototxt"


def test_the_first_command_names_the_star():
    command = [sys.executable, "-m", "ocl4dnn.run", "nets/shapes.prototxt", "--input", "nets/star.png"]
    out = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert re.search(r"^prob  1x6\n  star +(99|100)\.\d\d%$", out, re.MULTILINE)
    assert re.search(r"^conv1 +Convolution +1x16x28x28 +\w+.* \d+\.\d{3}$", out, re.MULTILINE)
    assert re.search(r"^relu1 +ReLU +1x16x28x28 +fused into conv1$", out, re.MULTILINE)
    assert "shapes.caffemodel" in out and out.isascii() and "\x1b" not in out


def test_json_and_saved_blobs_agree_with_caffe(tmp_path):
    result = ocl4dnn("run", SHAPES, "--input", STAR, "--json", "--blob", "pool1", "--output", tmp_path / "out.npz")
    saved, caffe = np.load(tmp_path / "out.npz"), np.load(NETS / "cases/shapes/expected.npz")
    assert list(saved) == ["prob", "pool1"]
    np.testing.assert_allclose(saved["pool1"], caffe["pool1"], atol=1e-3)
    prob = result.json["outputs"]["prob"]
    assert prob["top"][0][0]["label"] == "star" and prob["values"] == saved["prob"].tolist()
    assert result.json["version"] == 1 and result.json["layers"][1]["fused"] == fused_into_conv1()


def test_picture_options_reach_the_blob(tmp_path):
    Image.new("RGB", (40, 36), (10, 20, 30)).save(tmp_path / "a=b.png")
    options = ["--mean", "1,2,3", "--scale", "1/2", "--channel-order", "rgb", "--keep-size"]
    ocl4dnn("run", SHAPES, "--input", tmp_path / "a=b.png", *options, "--blob", "data", "--output", tmp_path / "x.npy")
    data = np.load(tmp_path / "x.npy")
    assert data.shape == (1, 3, 36, 40) and data[0, :, 0, 0].tolist() == [4.5, 9, 13.5]


def test_inputs_go_by_name_or_in_order(tmp_path):
    case = NETS / "cases/roi_head"
    arrays = np.load(case / "inputs.npz")
    features, rois = (write_array(tmp_path, arrays[name], name) for name in ("features", "rois"))
    unbatched = write_array(tmp_path, arrays["features"][0])
    for inputs in ([case / "inputs.npz"], [features, rois], [rois, f"features={unbatched}"]):
        result = ocl4dnn("run", ROI_HEAD, "--weights", case / "weights.caffemodel", "--json", "--input", *inputs)
        np.testing.assert_allclose(
            result.json["outputs"]["prob"]["values"], np.load(case / "expected.npz")["prob"], 1e-4
        )


def test_seeded_inputs_are_announced_and_follow_the_seed():
    out = ocl4dnn("run", ROI_HEAD).out
    assert "fillers" in out and "rois: no file given, so seeded regions" in out
    first, again, other = (ocl4dnn("run", SOFTMAX, "--json", "--seed", seed).json["outputs"] for seed in (1, 1, 2))
    assert first == again != other


def test_a_first_layer_in_place_is_applied_once(tmp_path):
    net = write_net(tmp_path, input_layer("end", 2), layer("twice", "Power", "end", "end", "power_param { scale: 2 }"))
    result = ocl4dnn("run", net, "--input", write_array(tmp_path, [1, np.inf]), "--json")
    assert result.json["outputs"]["end"]["values"] == [2, "inf"]


def test_phase_level_and_stage_choose_layers(tmp_path):
    rule = 'include { phase: TRAIN min_level: 2 stage: "a" stage: "b" }'
    net = write_net(tmp_path, input_layer("x", 2), layer("y", "ReLU", "x", extra=rule))
    state = ["--phase", "train", "--level", 2, "--stage", "a,b"]
    assert list(ocl4dnn("run", net, "--json", *state).json["outputs"]) == ["y"]
    assert list(ocl4dnn("run", net, "--json", *state[:-2]).json["outputs"]) == ["x"]


def test_python_layers_need_the_flag(tmp_path, monkeypatch):
    (tmp_path / "seven_layer.py").write_text(
        "import ocl4dnn\n"
        "class Seven(ocl4dnn.Layer):\n"
        "    def setup(self, bottom, top): print('set up')\n"
        "    def reshape(self, bottom, top): top[0].reshape(1)\n"
        "    def forward(self, bottom, top): top[0].data[...] = 7\n"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(ROOT), *filter(None, sys.path)])
    python = layer("y", "Python", "x", extra='python_param { module: "seven_layer" layer: "Seven" }')
    net = write_net(tmp_path, input_layer("x", 2), python)
    assert "give --python-layers" in refusal("run", net)
    result = ocl4dnn("run", net, "--python-layers", "--json")
    assert result.json["outputs"]["y"]["values"] == [7] and "set up" in result.err


def test_a_data_layers_transform_is_not_dropped_in_silence(tmp_path):
    settings = "data_param { batch_size: 1 } transform_param { crop_size: 4 scale: 0.5 mean_value: [1, 2, 3] }"
    command = "run", write_net(tmp_path, layer("x", "Data", "", extra=settings)), "--input", STAR
    assert refusal(*command).endswith("give --mean 1,2,3 --scale 0.5")
    assert refusal(*command, "--mean", "0", "--output", f"{tmp_path}/many/").endswith("give --scale 0.5")
    ocl4dnn(*command, "--mean", "0", "--scale", "1")


def test_each_mistake_is_one_line(tmp_path):
    (tmp_path / "short.labels").write_text("a\nb\n")
    (tmp_path / "broken.npz").write_bytes(b"PK\x03\x04")
    np.savez(tmp_path / "other.npz", dta=[1], more=[2])
    np.save(tmp_path / "words.npy", ["a"])
    write_weights(tmp_path / "other.caffemodel", "", [("other", "", (), (), [[1]])])
    mistakes = {
        ("--input", tmp_path / "none.png"): "none.png: cannot be read",
        ("--input", f"dta={STAR}"): 'no input "dta"; did you mean "data"',
        ("--input", tmp_path / "other.npz"): 'other.npz: .* no input "dta"',
        ("--input", tmp_path / "broken.npz"): "broken.npz: is damaged",
        ("--input", tmp_path / "words.npy"): "real numbers",
        ("--input", write_array(tmp_path, np.zeros((1, 32, 32, 3)))): 'layer "conv1"',
        ("--input", STAR, "--mean", "1,2"): "mean has 2 channels",
        ("--mean", "1"): "--mean applies to pictures",
        ("--scale", "1/0"): "--scale",
        ("--shape", "9x9x"): "not a shape",
        ("--blob", "pol1"): 'did you mean "pool1"',
        ("--labels", tmp_path / "short.labels"): 'names 2 classes, but "prob" has 6',
        ("--labels", STAR): "not a text file",
        ("--weights", tmp_path / "other.caffemodel"): "holds no weights for this layer$",
        ("--output", tmp_path / "no" / "out.npz"): "cannot be written",
        ("--output", tmp_path / "two.npy", "--blob", "pool1", "pool2"): "holds one blob",
        ("--draw", tmp_path / "out.txt"): "--draw writes .png",
        ("--device", "abacus"): "no OpenCL device matches",
        ("--blob", "relu1"): 'that layer.s top is "conv1"',
        (STAR,): "pictures follow --input",
        ("--colour",): "unrecognized arguments",
    }
    for arguments, message in mistakes.items():
        assert re.search(message, refusal("run", SHAPES, *arguments))
    assert "a picture needs an input of" in refusal("run", SOFTMAX, "--input", STAR)
    assert "invalid choice" in refusal("rnu")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_labels_as_people_save_them(tmp_path, encoding):
    path = tmp_path / "names.txt"
    path.write_bytes("n01440764 tench, Tinca \r\n\r\nC# café\r\n\r\n".encode(encoding))
    assert read_labels(str(path)).names == {0: "tench, Tinca", 1: "C# café"}
    path.write_bytes(
        'item {\n name: "/m/1"\n label: 3\n display_name: "cat" }\nitem { name: "dog" label: 0 }'.encode(encoding)
    )
    assert read_labels(str(path)).names == {3: "cat", 0: "dog"}


@pytest.mark.parametrize("command", ["run", "info", "time"])
def test_names_stay_text_and_tables_fit_a_terminal(tmp_path, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    names = ["[red]", "<script>", r"\033[5m", "long/" * 30 + "end"]
    net = write_net(tmp_path, input_layer("x", 2), *(layer(name, "ReLU", "x", "x") for name in names))
    shown = re.sub(r"\x1b\[(0|1|2|36)m", "", ocl4dnn(command, net, terminal=True).out)
    assert max(map(len, shown.splitlines())) <= 80 and re.search("long/.*….*/end", shown)
    piped = ocl4dnn(command, net).out
    assert names[-1] in piped
    for out in (shown, piped):
        assert "[red]" in out and "<script>" in out and r"\x1b[5m" in out and "\x1b" not in out


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run(
        [sys.executable, "-m", "ocl4dnn", "info", SHAPES], cwd=ROOT, stdout=writer, stderr=subprocess.PIPE
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_devices_marks_the_one_that_run_uses():
    (default,) = [device for device in ocl4dnn("devices", "--json").json["devices"] if device["default"]]
    assert ocl4dnn("run", SOFTMAX, "--json").json["device"] == default["name"]
    assert ocl4dnn("devices").row("*")[1] == str(default["index"])


def test_an_input_that_does_not_fit_is_named(tmp_path):
    last = write_array(tmp_path, np.zeros((32, 32, 3)), "last")
    assert re.search(r'last.npy makes "data" 32x32x3, .* declares 1x3x32x32', refusal("run", SHAPES, "--input", last))
    assert "--shape makes" in refusal("run", SHAPES, "--input", last, "--shape", "2x3x32x32")
    np.save(tmp_path / "huge.npy", np.full((2, 5), 1e300))
    assert "too large for float32" in refusal("run", SOFTMAX, "--input", tmp_path / "huge.npy")
    assert "--scale" in refusal("run", SHAPES, "--input", STAR, "--scale", "1e99")
    assert "applies to pictures" in refusal("run", SHAPES, "--keep-size")
    assert "before --input" in refusal("run", "--input", STAR, SHAPES)
    larger = write_array(tmp_path, np.zeros((3, 36, 40)))
    assert ocl4dnn("run", SHAPES, "--input", larger, "--json").json["inputs"]["data"]["shape"] == [1, 3, 36, 40]


def test_one_wrong_output_keeps_the_other_from_being_written(tmp_path):
    for output, drawing in [("a.npz", "no/a.png"), ("a.npz", "a.gif"), ("no/a.npz", "a.png"), ("a.json", "a.png")]:
        refusal("run", SOFTMAX, "--output", tmp_path / output, "--draw", tmp_path / drawing)
        assert not os.listdir(tmp_path)


def test_a_drawing_never_replaces_its_picture(tmp_path):
    (picture := tmp_path / "star.png").write_bytes(STAR.read_bytes())
    assert "would be lost" in refusal("run", SHAPES, "--input", picture, "--draw", picture)
    assert picture.read_bytes() == STAR.read_bytes()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_standard_output_that_is_full_or_closed(monkeypatch):
    with open("/dev/full", "w") as full:
        command = [sys.executable, "-m", "ocl4dnn", "info", SHAPES, "--json"]
        done = subprocess.run(command, cwd=ROOT, stdout=full, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (2, b"ocl4dnn: error: No space left on device\n")
    monkeypatch.setattr(sys, "stdout", None)
    assert main(["info", str(SHAPES)]) == 0
