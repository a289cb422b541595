import json
import subprocess
import sys

import numpy as np
import pytest

import ocl4dnn
from ocl4dnn.cli import main
from tests.conftest import ROOT
from tests.export.support import input_axes, onnx, run
from tests.harness import assert_close, input_layer, random
from tests.layers.helpers import text_of

SHAPES = ROOT / "nets" / "shapes.prototxt"


def command(capsys, *arguments):
    code = main([str(argument) for argument in arguments])
    printed = capsys.readouterr()
    return code, printed.out + printed.err


@pytest.fixture
def file(tmp_path, capsys):
    code, text = command(capsys, "export", SHAPES, "--output", tmp_path / "net.onnx", "--blob", "conv1", "--json")
    assert code == 0 and list(json.loads(text)["outputs"]) == ["prob", "conv1"]
    return tmp_path / "net.onnx"


def test_the_file_has_the_blobs_names_and_the_weights(file):
    net, model = ocl4dnn.Net(SHAPES, SHAPES.with_suffix(".caffemodel")), onnx.load(file)
    assert input_axes(model)[0] == "batch"
    assert set(net.blobs) - {"data"} <= {name for node in model.graph.node for name in node.output}
    data = random(3, *net.blobs["data"].shape[1:], low=0, high=255)
    want = net.forward(["conv1"], data=data)
    for name, got in run(model, {"data": data}).items():
        assert_close(got, want[name], 1e-4)


def test_fixed_shapes(tmp_path, capsys):
    assert command(capsys, "export", SHAPES, "--output", tmp_path / "net.onnx", "--fixed")[0] == 0
    assert tuple(input_axes(onnx.load(tmp_path / "net.onnx"))) == ocl4dnn.Net(SHAPES).blobs["data"].shape


def test_a_refusal_leaves_the_old_file(tmp_path, capsys):
    (tmp_path / "net.prototxt").write_text(
        input_layer("x", 1, 2, 8, 8) + text_of("Pooling", "pooling_param { output_size: 3 }", ["x"])
    )
    (tmp_path / "net.onnx").write_text("old")
    code, text = command(capsys, "export", tmp_path / "net.prototxt", "--output", tmp_path / "net.onnx")
    assert code == 2 and 'layer "subject" (Pooling): it cannot be exported' in text
    assert (tmp_path / "net.onnx").read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_a_plugin_is_refused_by_name(tmp_path):
    folder = ROOT / "examples" / "plugin"
    arguments = ["export", folder / "net.prototxt", "--plugin", folder / "extra_layers.py", "--output", tmp_path / "x"]
    done = subprocess.run([sys.executable, "-m", "ocl4dnn", *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 2 and 'layer "snake" (Snake): it cannot be exported' in done.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("ending", [None, "", "_Y"])
def test_a_check_names_the_first_blob_that_a_file_gets_wrong(file, capsys, ending):
    model, net = onnx.load(file), ocl4dnn.Net(SHAPES)
    if ending is not None:  # as another converter names the values
        tops = [(layer.message.top[0], layer.name) for layer in net.layers[1:]]
        names = {}
        for at, (top, layer) in enumerate(tops):
            later, earlier = ([name for name, _ in side].count(top) for side in (tops[at + 1 :], tops[:at]))
            names[f"{top}@{earlier + 1}" if later else top] = layer + ending
        for values in (side for node in model.graph.node for side in (node.input, node.output)):
            values[:] = [names.get(name, name) for name in values]
        for output in model.graph.output:
            output.name = names[output.name]
    onnx.save(model, file)
    code, text = command(capsys, "check", SHAPES, "--against", file)
    assert code == 0 and "not in the file" not in text, text
    second = [node for node in model.graph.node if node.op_type == "Conv"][1]
    (bias,) = (item for item in model.graph.initializer if item.name == second.input[2])
    bias.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(bias) + np.float32(1), bias.name))
    onnx.save(model, file)
    code, text = command(capsys, "check", SHAPES, "--against", file)
    assert code == 1 and f"first divergence: {list(net.params)[1]}" in text


def test_a_file_that_is_no_model(tmp_path, capsys):
    (tmp_path / "net.onnx").write_text("no model")
    code, text = command(capsys, "check", SHAPES, "--against", tmp_path / "net.onnx")
    assert code == 2 and "net.onnx: ONNX Runtime cannot run it" in text
