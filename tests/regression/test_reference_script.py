import ast
import subprocess
import sys

import pytest

from tests.cli.commands import NETS, SHAPES
from tests.conftest import ROOT
from tests.regression.cases import verdicts

SCRIPT = ROOT / "examples/record_reference.py"


def test_it_parses_as_python_3_6_and_stands_alone():
    tree = ast.parse(SCRIPT.read_text("utf-8"), feature_version=(3, 6))
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.Import | ast.ImportFrom)]
    modules = {getattr(node, "module", None) or node.names[0].name for node in imports}
    assert modules - sys.stdlib_module_names == {"numpy", "caffe", "cv2"}


def test_a_case_from_opencv_passes(tmp_path):
    if not hasattr(pytest.importorskip("cv2").dnn, "readNetFromCaffe"):
        pytest.skip("needs OpenCV 4")
    files = ["--weights", NETS / "shapes.caffemodel", "--input", NETS / "cases/shapes/inputs.npz"]
    subprocess.run([sys.executable, SCRIPT, "opencv", SHAPES, *files, "--out", tmp_path / "case"], check=True)
    assert list(verdicts(tmp_path / "case").values()) == ["ok"] * 11
