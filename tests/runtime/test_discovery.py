import os
import subprocess
import sys

import pytest

import ocl4dnn
from ocl4dnn.runtime import discovery
from ocl4dnn.runtime.device import is_gpu
from tests.conftest import ROOT


def test_gpus_come_first():
    kinds = [is_gpu(device) for device in discovery.list_devices()]
    assert kinds == sorted(kinds, reverse=True)


def test_a_device_is_chosen_by_index_kind_name_or_queue():
    device = discovery.open_device(0)
    kind = "GPU" if device.capabilities.is_gpu else "cpu"
    for choice in ("0", kind, f"{kind}:0", device.name.upper(), device.handle, device.new_queue()):
        assert discovery.open_device(choice) is device


def test_an_unknown_choice_lists_the_devices(monkeypatch):
    monkeypatch.setenv("OCL4DNN_DEVICE", "abacus")
    with pytest.raises(ocl4dnn.Error, match=r"matches 'abacus'.*0: "):
        discovery.open_device()
    assert discovery.open_device(0), "an argument goes before the environment"


def test_with_no_device_the_error_says_what_to_install(tmp_path):
    code = "import os, ocl4dnn.runtime.discovery as d; os.environ.pop('OCL_ICD_FILENAMES', 0); d.open_device()"
    environment = {**os.environ, "OCL_ICD_VENDORS": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert "no OpenCL device was found" in result.stderr
    assert "[cpu]" in result.stderr
