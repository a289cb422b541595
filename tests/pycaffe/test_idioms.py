"""One script, run under this library and under Caffe itself."""

import os
import subprocess

import numpy as np
import pytest
from PIL import Image

from tests.conftest import ROOT
from tests.harness import assert_close
from tests.models import STAR, run_python

SCRIPT = ROOT / "tests" / "pycaffe" / "idioms.py"


def test_same_results_as_caffe(tmp_path, shared):
    interpreter = os.environ.get("OCL4DNN_TEST_CAFFE")
    if not interpreter:
        pytest.skip("needs OCL4DNN_TEST_CAFFE, the path of a Python that has Caffe 1.0")
    with Image.open(STAR) as star:
        for mode in "RGB", "RGBA", "L", "P":
            star.convert(mode).save(tmp_path / f"{mode}.png")
        exif = Image.Exif()
        exif[0x0112] = 6
        star.crop((0, 0, 40, 24)).save(tmp_path / "turned.jpg", exif=exif, subsampling=0)
    with Image.open(shared / "cases" / "photos" / "astronaut.jpg") as photo:
        photo.save(tmp_path / "astronaut.png")  # JPEG libraries differ in how they enlarge the colour planes
    run_python(SCRIPT, "ocl4dnn", ROOT, tmp_path, shared)
    subprocess.run([interpreter, SCRIPT, "caffe", ROOT, tmp_path, shared], check=True, capture_output=True)
    with np.load(tmp_path / "ocl4dnn.npz") as ours, np.load(tmp_path / "caffe.npz") as theirs:
        assert sorted(ours.files) == sorted(theirs.files)
        assert theirs["refined prob1"][:, 1].max() > 0.99
        for name in theirs.files:
            assert ours[name].dtype == theirs[name].dtype, name
            assert_close(ours[name], theirs[name], 1e-4, name)
