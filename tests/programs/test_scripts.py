"""Each script beside this file prints under `ocl4dnn exec` what it prints under the library that it was written for.

The scripts for pycaffe keep to Python 3.6, since Caffe's builds are old. They are given the files of the shapes net.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.harness import input_layer
from tests.models import SHAPES, SSD, STAR, convolution, run_python, write_model

FOLDER = Path(__file__).parent
NUMBER = re.compile(r"(-?\d+\.\d*(?:e[-+]?\d+)?|-?\d+e[-+]\d+)")


def scripts(folder):
    return pytest.mark.parametrize("script", sorted((FOLDER / folder).glob("*.py")), ids=lambda path: path.stem)


def assert_prints_the_same(interpreter, script, folder):
    """Words and whole numbers must be equal, and other numbers close."""
    arguments = [script, *SHAPES, STAR]
    theirs = subprocess.run([interpreter, *arguments], cwd=folder, capture_output=True, text=True, timeout=300)
    assert theirs.returncode == 0 and theirs.stdout, theirs.stderr[-2000:]
    ours = run_python("-m", "ocl4dnn", "exec", *arguments, cwd=folder)
    got, want = (NUMBER.split(done.stdout) for done in (ours, theirs))
    assert "#".join(got[::2]) == "#".join(want[::2])
    np.testing.assert_allclose(np.array(got[1::2], float), np.array(want[1::2], float), rtol=1e-4, atol=1e-5)


@scripts("pycaffe")
def test_as_under_caffe(script, tmp_path):
    interpreter = os.environ.get("OCL4DNN_TEST_CAFFE")
    if not interpreter:
        pytest.skip("needs OCL4DNN_TEST_CAFFE, the path of a Python that has Caffe 1.0 and pydot")
    assert_prints_the_same(interpreter, script, tmp_path)


@scripts("opencv")
def test_as_under_opencv_4(script, tmp_path):
    if not hasattr(pytest.importorskip("cv2").dnn, "readNetFromCaffe"):
        pytest.skip("needs OpenCV 4 to compare with, and this one has no Caffe importer")
    write_model(tmp_path, SSD, "ssd")
    write_model(tmp_path, input_layer("data", 1, 3, 6, 8) + convolution("maps", "data", "maps", 5), "maps")
    assert_prints_the_same(sys.executable, script, tmp_path)
