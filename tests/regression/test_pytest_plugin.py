import os
import subprocess
import sys

from ocl4dnn.regression.case import is_case
from tests.cli.commands import NETS, SHAPES, STAR
from tests.conftest import ROOT
from tests.regression.cases import altered_weights, append, record


def run_pytest(folder, *options):
    paths = os.pathsep.join([str(ROOT), *sys.path])
    environment = {**os.environ, "PYTHONPATH": paths, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "pytest_ocl4dnn", "-q", "-rf", *options]
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True).stdout


def test_one_faulty_layer_fails_its_own_test_and_the_whole_nets(tmp_path):
    altered_weights(record(tmp_path, SHAPES, "--input", STAR) / "weights.caffemodel")
    (tmp_path / "pytest.ini").write_text("[pytest]\nocl4dnn_cases = true\n")
    out = run_pytest(tmp_path)
    assert "2 failed, 10 passed" in out and "first divergence: conv2" in out
    assert "FAILED case/case.yaml::conv2" in out and "FAILED case/case.yaml::whole net" in out


def test_a_matrix_runs_beside_other_tools_cases(tmp_path):
    record(tmp_path, NETS / "softmax.prototxt")
    for name, text in {"web": "request: {url: /}", "plain": "about: theirs", "odd": "{{ template"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "case.yaml").write_text(text)
    (tmp_path / "pytest.ini").write_text("[pytest]\nocl4dnn_cases = true\nocl4dnn_precisions = fp32 fp16\n")
    out = run_pytest(tmp_path, "--ocl4dnn-device=0", "--ocl4dnn-device=abacus")
    assert "4 failed, 4 passed in" in out and "FAILED case/case.yaml::whole net[abacus-fp16]" in out


def test_a_damaged_case_is_still_ours(tmp_path):
    for options in ([], ["--link"]):
        case = record(tmp_path, NETS / "softmax.prototxt", "--force", *options)
        append(case, "{{")
        (case / "expected.npz").unlink()
        assert is_case(case)


def test_switched_off_it_imports_and_collects_nothing(tmp_path):
    (tmp_path / "case.yaml").write_text("someone else's")
    (tmp_path / "test_theirs.py").write_text(
        "import sys\ndef test(): assert not {'ocl4dnn', 'numpy'} & set(sys.modules)"
    )
    assert "1 passed in" in run_pytest(tmp_path)


def test_every_example_net_has_a_case_from_an_independent_reference():
    for net in NETS.glob("*.prototxt"):
        text = (NETS / "cases" / net.stem / "case.yaml").read_text()
        assert f"../../{net.name}" in text and ('oracle: "Caffe' in text or 'oracle: "OpenCV' in text)
